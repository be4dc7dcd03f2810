/* Runs one block of a CUDA kernel on the host, with a fibre for each thread.
 *
 * A warp runs until all its threads wait at a barrier, before the next warp starts, and odd blocks take their warps
 * in reverse. So a missing barrier gives wrong values, where a GPU would usually hide it. */

#define _XOPEN_SOURCE 700
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include "shim.h"

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
/* The odd size spreads the stacks over the cache. */
enum { MOST_THREADS = 1024, STACK_BYTES = (128 << 10) + 320 };

struct Fibre {
    jmp_buf at;
    State state;
    int from_lane;
    unsigned long long offered, received;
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

/* swapcontext would make a system call at each switch. */
__attribute__((noinline)) static void hand_over(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static Fibre &pause_at(State state) {
    Fibre &own = machine->fibres[machine->host.thread];
    own.state = state;
    hand_over(own.at, machine->scheduler);
    return own;
}

static void barrier() { pause_at(AT_BARRIER); }

static unsigned long long shuffle(unsigned long long bits, int from_lane) {
    Fibre &own = machine->fibres[machine->host.thread];
    own.offered = bits, own.from_lane = from_lane;
    return pause_at(AT_SHUFFLE).received;
}

static void serve() {
    for (;;) {
        pause_at(DONE);
        machine->entry->enter(machine->parameters, &machine->host);
    }
}

__attribute__((noinline)) static bool start_fibre() {
    ucontext_t context;
    if (getcontext(&context) || !(context.uc_stack.ss_sp = malloc(STACK_BYTES))) return false;
    context.uc_stack.ss_size = STACK_BYTES, context.uc_link = nullptr;
    makecontext(&context, serve, 0);
    machine->host.thread = machine->started++;
    if (!_setjmp(machine->scheduler)) setcontext(&context);
    return true;
}

static bool run_warp(unsigned first) {
    for (Fibre *lanes = machine->fibres + first;;) {
        int shuffling = 0;
        for (int lane = 0; lane < 32; lane++) {
            machine->host.thread = first + lane;
            if (lanes[lane].state == READY) hand_over(machine->scheduler, lanes[lane].at);
            shuffling += lanes[lane].state == AT_SHUFFLE;
        }
        if (shuffling < 32) return shuffling == 0;
        for (int lane = 0; lane < 32; lane++) lanes[lane].received = lanes[lanes[lane].from_lane].offered, lanes[lane].state = READY;
    }
}

static const char *schedule(unsigned threads) {
    for (unsigned waiting = threads; waiting;) {
        if (waiting < threads) return "only some threads of a block reach a barrier";
        for (unsigned thread = 0; thread < threads; thread++) machine->fibres[thread].state = READY;
        for (unsigned first = 0; first < threads; first += 32)
            if (!run_warp(machine->host.block_x % 2 ? threads - 32 - first : first)) return "only some threads of a warp reach a shuffle";
        waiting = 0;
        for (unsigned thread = 0; thread < threads; thread++) waiting += machine->fibres[thread].state == AT_BARRIER;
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
    machine->host = {0, launch[2], launch[3], launch[4], barrier, shuffle};
    machine->entry = entry, machine->parameters = parameters;
    const char *fault = schedule(threads);
    /* Its fibres are stuck within the kernel. */
    if (fault) machine = nullptr;
    return fault;
}
