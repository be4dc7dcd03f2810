/* Runs one block of a CUDA kernel on the host, with a fibre for each thread.
 *
 * A warp runs until all its threads wait at a barrier, before the next warp starts, and odd blocks take their warps
 * in reverse. So a missing barrier gives wrong values, where a GPU would usually hide it. */

#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "shim.h"

/* The odd size spreads the stacks over the cache. */
enum { MOST_THREADS = 1024, STACK_BYTES = (128 << 10) + 320 };

struct Fibre {
    jmp_buf at;
    State state;
};

struct Machine {
    Host host;
    const Entry *entry;
    const void *parameters;
    jmp_buf scheduler;
    unsigned started;
    Fibre fibres[MOST_THREADS];
};

static __thread Machine *machine;

/* Hands over to the warp's next lane, or after the last to the scheduler. swapcontext would make a system call. */
__attribute__((noinline)) static void pause_at(Host *host, State state) {
    Machine *const own = (Machine *)host;
    Fibre *const fibre = own->fibres + host->thread;
    fibre->state = state;
    if (!_setjmp(fibre->at)) _longjmp(++host->thread % 32 ? fibre[1].at : own->scheduler, 1);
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
    machine->host.thread = first, machine->host.turn++;
    if (!_setjmp(machine->scheduler)) _longjmp(machine->fibres[first].at, 1);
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
        for (unsigned first = 0; first < threads; first += 32) {
            const State state = run_warp(machine->host.block_x % 2 ? threads - 32 - first : first);
            if (state == READY) return "only some threads of a warp reach a shuffle or a barrier";
            waiting += 32 * (state == AT_BARRIER);
        }
    }
    return nullptr;
}

/* Gives what went wrong, if anything. */
extern "C" const char *run_block(const Entry *entry, const void *parameters, const unsigned launch[5]) {
    const unsigned bytes = launch[0], threads = launch[1];
    if (bytes != entry->parameter_bytes) return "the launch's parameters are not the kernel's";
    if (threads != entry->threads || threads % 32 || threads > MOST_THREADS) return "the launch's threads are not the kernel's";
    if (!machine && !(machine = (Machine *)calloc(1, sizeof(Machine)))) return "there is no memory for threads";
    while (machine->started < threads)
        if (!start_fibre()) return "there is no memory for threads";
    machine->host = {0, launch[2], launch[3], launch[4], pause_at};
    machine->entry = entry, machine->parameters = parameters;
    const char *fault = schedule(threads);
    /* Its fibres are stuck within the kernel. */
    if (fault) machine = nullptr;
    return fault;
}
