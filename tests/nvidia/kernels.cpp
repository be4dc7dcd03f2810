/* The driver's modules and launches. A cubin is what the stand-in for NVRTC makes: a library for the emulator. */

#include <algorithm>
#include <dlfcn.h>
#include <map>
#include <numeric>
#include <random>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#include "stand_in.h"

#include "host.h"

extern "C" const char *run_block(const Entry *entry, const void *parameters, const Block *block);

/* The context that each was loaded in. */
static auto &functions = *new std::multimap<const Entry *, Context *>;

/* Nothing tells which of a kernel's parameters are pointers, but only pointers fall within the device's addresses. */
static Result check_pointers(const std::vector<uint64_t> &words) {
    for (const uint64_t word : words)
        if (is_device_address(word)) TRY(on_device("a kernel's pointer", word, 0, 4));
    return SUCCESS;
}

static Result run(const Entry *entry, const std::vector<uint64_t> &words, unsigned blocks_x, unsigned blocks_y) {
    static std::mt19937 random(setting("STAND_IN_SEED", 0));
    TRY(check_pointers(words));
    std::vector<uint64_t> order((uint64_t)blocks_x * blocks_y);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    for (const uint64_t index : order) {
        const Block block = {entry->parameter_bytes, entry->threads, unsigned(index % blocks_x), unsigned(index / blocks_x), blocks_x, blocks_y, (unsigned)random()};
        if (const char *fault = run_block(entry, words.data(), &block)) return refuse(LAUNCH_FAILED, fault);
    }
    return SUCCESS;
}

extern "C" {

Result cuModuleLoadData(void **module, const char *image) {
    SERIAL;
    TRY(enter());
    TRY(outside_capture("cuModuleLoadData"));
    int release, capability, start = 0;
    size_t bytes;
    if (sscanf(image, "stand-in cubin %d sm_%d %zu:%n", &release, &capability, &bytes, &start) != 3 || is_planted("bad-image"))
        return refuse(INVALID_IMAGE, "that is no cubin of the stand-in for NVRTC");
    if (release / 1000 > setting("STAND_IN_DRIVER", 13000) / 1000) return refuse(INVALID_IMAGE, "the cubin is of a later major release");
    if (capability != setting("STAND_IN_CAPABILITY", 90)) return refuse(INVALID_IMAGE, "the cubin is for another architecture");
    /* The loader tells libraries apart by their paths, so each has a new one. */
    static int loaded;
    std::string path = "/proc/self/fd/";
    for (int bits = ++loaded; bits; bits /= 2) path += bits % 2 ? "./" : ".//";
    const int file = memfd_create("cubin", MFD_CLOEXEC);
    *module = write(file, image + start, bytes) == (ssize_t)bytes ? dlopen((path + std::to_string(file)).c_str(), RTLD_NOW) : nullptr;
    close(file);
    return *module ? SUCCESS : refuse(INVALID_IMAGE, "the cubin cannot be loaded");
}

Result cuModuleGetFunction(const Entry **function, void *module, const char *name) {
    SERIAL;
    TRY(enter());
    if (!(*function = (const Entry *)dlsym(module, (std::string(name) + "_entry").c_str()))) return refuse(NOT_FOUND, "there is no such kernel");
    return functions.insert({*function, current_context()}), SUCCESS;
}

/* The limits are those of the CUDA C++ Programming Guide's table of compute capabilities. */
Result cuLaunchKernel(const Entry *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                      unsigned threads_z, unsigned shared_bytes, Stream *stream, void **parameters, void **extra) {
    SERIAL;
    TRY(enter());
    if (is_planted("large-grid")) blocks_y += 65535;
    const auto found = functions.find(function);
    if (found == functions.end() || found->second != current_context()) return refuse(INVALID_HANDLE, "that is no kernel of the current context");
    if (blocks_x - 1 >= 0x7fffffff || blocks_y - 1 >= 65535 || blocks_z - 1 >= 65535) return refuse(INVALID_VALUE, "the grid is empty or too large");
    if (threads_x != function->threads || threads_x > 1024) return refuse(INVALID_VALUE, "the block is not of the kernel's size");
    if (function->parameter_bytes > 4096) return refuse(INVALID_VALUE, "the parameters are over 4 KB");
    if (blocks_z * threads_y * threads_z != 1 || shared_bytes || extra) return refuse(INVALID_VALUE, "such launches are not stood in for");
    const std::vector<uint64_t> words((uint64_t *)parameters[0], (uint64_t *)parameters[0] + function->parameter_bytes / 8);
    TRY(check_pointers(words));
    return enqueue(stream, "launch", {[=] { return run(function, words, blocks_x, blocks_y); }});
}

}
