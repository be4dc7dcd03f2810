/* Runs one block of a CUDA kernel on the host, with a fibre for each thread.
 *
 * A warp runs until all its threads wait at a barrier, before the next warp starts. Warps and lanes take their turns
 * in a new random order each time. So a missing barrier gives wrong values, where a GPU would usually hide it. */

#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "shim.h"

/* The odd size spreads the stacks over the cache. */
enum { MOST_THREADS = 1024, STACK_BYTES = (128 << 10) + 320, SHARED_BYTES = 48 << 10, PAGE_BYTES = 64 << 10 };

struct Fibre {
    jmp_buf at;
    State state;
};

struct Machine {
    Host host;
    const Entry *entry;
    const void *parameters;
    jmp_buf scheduler;
    unsigned started, lanes_left, lane_step;
    unsigned long long random;
    Fibre fibres[MOST_THREADS];
};

static __thread Machine *machine;

static unsigned random_below(unsigned end) {
    machine->random = machine->random * 6364136223846793005ull + 1442695040888963407ull;
    return (machine->random >> 33) % end;
}

/* Hands over to the warp's next lane, or after the last to the scheduler. swapcontext would make a system call. */
__attribute__((noinline)) static void pause_at(Host *host, State state) {
    Machine *const own = (Machine *)host;
    Fibre *const fibre = own->fibres + host->thread;
    fibre->state = state;
    host->thread = host->thread / 32 * 32 + (host->thread + own->lane_step) % 32;
    if (!_setjmp(fibre->at)) _longjmp(--own->lanes_left ? own->fibres[host->thread].at : own->scheduler, 1);
}

static void serve() {
    Machine *const own = machine;
    if (!_setjmp(own->fibres[own->started++].at)) _longjmp(own->scheduler, 1);
    for (;; pause_at(&own->host, DONE)) own->entry->enter(own->parameters, &own->host);
}

__attribute__((noinline)) static bool start_fibre() {
    ucontext_t context;
    if (getcontext(&context) || !(context.uc_stack.ss_sp = malloc(STACK_BYTES))) return false;
    context.uc_stack.ss_size = STACK_BYTES, context.uc_link = nullptr;
    makecontext(&context, serve, 0);
    if (!_setjmp(machine->scheduler)) setcontext(&context);
    return true;
}

__attribute__((noinline)) static void run_lanes(unsigned first) {
    machine->host.thread = first + random_below(32), machine->host.turn++;
    machine->lanes_left = 32, machine->lane_step = random_below(32) | 1;
    if (!_setjmp(machine->scheduler)) _longjmp(machine->fibres[machine->host.thread].at, 1);
}

/* Where all its lanes have stopped, or READY if they differ. */
static State run_warp(unsigned first) {
    for (const Fibre *lanes = machine->fibres + first;;) {
        run_lanes(first);
        for (int lane = 1; lane < 32; lane++)
            if (lanes[lane].state != lanes[0].state) return READY;
        if (lanes[0].state != AT_SHUFFLE) return lanes[0].state;
    }
}

static const char *schedule(unsigned threads) {
    for (unsigned waiting = threads; waiting;) {
        if (waiting < threads) return "only some warps of a block reach a barrier";
        waiting = 0;
        unsigned unserved[MOST_THREADS / 32];
        for (unsigned warp = 0; warp < threads / 32; warp++) unserved[warp] = warp;
        for (unsigned left = threads / 32; left; left--) {
            unsigned &drawn = unserved[random_below(left)];
            const State state = run_warp(32 * drawn);
            drawn = unserved[left - 1];
            if (state == READY) return "only some threads of a warp reach a shuffle or a barrier";
            waiting += 32 * (state == AT_BARRIER);
        }
    }
    return nullptr;
}

static Machine *new_machine() {
    Machine *const own = (Machine *)calloc(1, sizeof(Machine));
    char *const pages = (char *)aligned_alloc(PAGE_BYTES, 2 * PAGE_BYTES);
    if (!own || !pages || mprotect(pages + PAGE_BYTES, PAGE_BYTES, PROT_NONE)) return nullptr;
    own->host.shared_end = (float *)(pages + PAGE_BYTES), own->host.pause = pause_at;
    return own;
}

/* Gives what went wrong, if anything. */
extern "C" const char *run_block(const Entry *entry, const void *parameters, const Block *block) {
    const unsigned threads = block->threads;
    if (block->parameter_bytes != entry->parameter_bytes) return "the launch's parameters are not the kernel's";
    if (threads != entry->threads || threads % 32 || threads > MOST_THREADS) return "the launch's threads are not the kernel's";
    if (!machine && !(machine = new_machine())) return "there is no memory for threads";
    while (machine->started < threads)
        if (!start_fibre()) return "there is no memory for threads";
    Host &host = machine->host;
    host.block_x = block->x, host.block_y = block->y, host.blocks_x = block->blocks_x, host.blocks_y = block->blocks_y;
    /* Shared memory starts as NaN, so that reading what was never written shows. */
    memset((char *)host.shared_end - SHARED_BYTES, 0xff, SHARED_BYTES);
    machine->random = ((unsigned long long)block->seed << 32) + block->y * block->blocks_x + block->x;
    machine->entry = entry, machine->parameters = parameters;
    const char *fault = schedule(threads);
    /* Its fibres are stuck within the kernel. */
    if (fault) machine = nullptr;
    return fault;
}
