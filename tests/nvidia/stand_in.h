/* What the stand-ins for NVIDIA's libraries share. They refuse what NVIDIA's manuals forbid, and do a stream's work only
 * once something waits for it, so that a missing wait gives a wrong result. A process that was refused anything fails.
 *
 * These variables steer them:
 *   STAND_IN_SEED      the order of blocks and threads. If it is odd, other streams run as early as they may, and else as late
 *   STAND_IN_TRACE     a file that gets a line for each launch, product, graph, upload, sum and wait
 *   STAND_IN_FAULT     a mistake to plant, as if the caller had made it: see each use of `is_planted`
 *   STAND_IN_DRIVER, STAND_IN_NVRTC    releases, as the driver writes them: 12090 is 12.9
 *   STAND_IN_GPUS, STAND_IN_CAPABILITY, STAND_IN_MEGABYTES    the cards */

#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>

enum Result {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700,
    MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_WRONG_THREAD = 908,
};

/* Gives a call's failure to its caller. */
#define TRY(call) if (const Result failure = call) return failure
/* One call at a time is served. */
#define SERIAL const std::lock_guard<std::recursive_mutex> serial(stand_in_mutex())

inline long setting(const char *name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }
inline bool is_planted(const char *fault) { return getenv("STAND_IN_FAULT") && !strcmp(getenv("STAND_IN_FAULT"), fault); }

struct Context { int device; };
struct Stream;

/* A piece of a stream's work. It may have to be tried again, if it waits for another process. */
struct Work {
    std::function<Result()> run;
    std::function<bool()> can_run = [] { return true; };
};

std::recursive_mutex &stand_in_mutex();
/* Says why on standard error, and gives `result`. */
Result refuse(Result result, const std::string &reason);
void trace(const std::string &line);

/* For each call that needs a current context. A kernel's fault fails all later calls. */
Result enter();
Context *current_context();
void fail_context(Result fault);

/* For the calls that a capture on this thread forbids, which they also spoil. */
Result outside_capture(const char *call);
bool is_capturing(Stream *stream);
/* Puts work on a stream, or into the graph that it is capturing. `line` is for the trace. */
Result enqueue(Stream *stream, const std::string &line, Work work);
Result drain(Stream *stream);

/* That so many bytes lie in one live allocation on the device, from a multiple of `alignment` on. */
Result on_device(const char *what, uint64_t address, size_t bytes, size_t alignment);
/* Whether any allocation, live or freed, could be there. */
bool is_device_address(uint64_t address);

extern "C" Result cuMemAlloc_v2(uint64_t *address, size_t bytes), cuMemFree_v2(uint64_t address);
