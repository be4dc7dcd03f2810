/* The driver's devices, contexts and errors. */

#include <cstdio>
#include <unistd.h>

#include "stand_in.h"

enum { MOST_GPUS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

static Context contexts[MOST_GPUS];
static thread_local Context *current;
static bool is_initialised, has_refused;
static Result sticky;
static std::string &last_reason = *new std::string;

std::recursive_mutex &stand_in_mutex() {
    static auto &mutex = *new std::recursive_mutex;
    return mutex;
}

Result refuse(Result result, const std::string &reason) {
    SERIAL;
    /* A caller may ignore an error, as when it frees something. */
    if (!has_refused) on_exit([](int status, void *) { if (!status) _exit(1); }, nullptr);
    has_refused = true;
    fprintf(stderr, "the stand-in refuses: %s\n", (last_reason = reason).c_str());
    return result;
}

void trace(const std::string &line) {
    static FILE *const file = getenv("STAND_IN_TRACE") ? fopen(getenv("STAND_IN_TRACE"), "a") : nullptr;
    if (file && !line.empty()) fprintf(file, "%s\n", line.c_str()), fflush(file);
}

Result enter() { return current ? sticky : refuse(INVALID_CONTEXT, "no context is current on this thread"); }
Context *current_context() { return current; }
void fail_context(Result fault) { sticky = fault; }

static Result has_device(int device) {
    if (!is_initialised) return refuse(NOT_INITIALIZED, "cuInit has not been called");
    return device >= 0 && device < setting("STAND_IN_GPUS", 2) ? SUCCESS : refuse(INVALID_DEVICE, "there is no such device");
}

extern "C" {

Result cuInit(unsigned flags) {
    if (flags) return refuse(INVALID_VALUE, "cuInit's flags must be 0");
    return (is_initialised = setting("STAND_IN_GPUS", 2)) ? SUCCESS : NO_DEVICE;
}

Result cuDriverGetVersion(int *version) { return *version = setting("STAND_IN_DRIVER", 13000), SUCCESS; }
Result cuDeviceGetCount(int *count) { return *count = setting("STAND_IN_GPUS", 2), has_device(0); }
Result cuDeviceGet(int *device, int number) { return has_device(*device = number); }
Result cuDeviceGetName(char *name, int length, int device) { return snprintf(name, length, "stand-in GPU"), has_device(device); }
Result cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = setting("STAND_IN_MEGABYTES", 16 << 10) << 20, has_device(device); }

Result cuDeviceGetAttribute(int *value, int attribute, int device) {
    const int capability = setting("STAND_IN_CAPABILITY", 90);
    if (attribute != CAPABILITY_MAJOR && attribute != CAPABILITY_MINOR) return refuse(INVALID_VALUE, "it does not know this attribute");
    return *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10, has_device(device);
}

Result cuDevicePrimaryCtxRetain(Context **context, int device) {
    TRY(has_device(device));
    return contexts[device].device = device, *context = contexts + device, SUCCESS;
}

Result cuCtxSetCurrent(Context *context) {
    if (context && (context < contexts || context >= contexts + MOST_GPUS)) return refuse(INVALID_CONTEXT, "that is no context");
    if (!is_planted("no-context")) current = context;
    return SUCCESS;
}

Result cuGetErrorString(Result result, const char **text) {
    return *text = result == OUT_OF_MEMORY ? "out of memory" : last_reason.c_str(), SUCCESS;
}

}
