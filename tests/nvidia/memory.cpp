/* The driver's memory and copies. No address is given out twice, and each allocation ends before a page that may not be touched. */

#include <map>
#include <memory>
#include <sys/mman.h>
#include <vector>

#include "stand_in.h"

static const size_t ARENA_BYTES = 1ul << 40, PAGE_BYTES = 64 << 10, ALIGNMENT = 256;
static const int UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

static const uint64_t arena = (uint64_t)mmap(nullptr, ARENA_BYTES, PROT_NONE, UNBACKED, -1, 0);
static uint64_t unused = arena;
static size_t live_bytes;
/* Lengths, by their addresses. */
typedef std::map<uint64_t, size_t> Allocations;
static Allocations &device = *new Allocations, &pinned = *new Allocations;

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

static bool holds(const Allocations &all, uint64_t address, size_t bytes) {
    auto found = all.upper_bound(address);
    return found != all.begin() && (--found, address + bytes <= found->first + found->second);
}

bool is_device_address(uint64_t address) { return address - arena < ARENA_BYTES; }

Result on_device(const char *what, uint64_t address, size_t bytes, size_t alignment) {
    if (address % alignment) return refuse(MISALIGNED_ADDRESS, std::string(what) + " is misaligned");
    return holds(device, address, bytes) ? SUCCESS : refuse(ILLEGAL_ADDRESS, std::string(what) + " is not within a live allocation");
}

/* Pageable memory is read before the call returns, and written too. Pinned memory is touched only when the copy runs. */
static Result copy(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    TRY(enter());
    const auto is_pageable = [=](uint64_t side) { return !is_device_address(side) && !holds(pinned, side, bytes); };
    const auto check = [=] {
        for (const uint64_t side : {to, from})
            if (is_device_address(side)) TRY(on_device("a copy", side, bytes, 1));
        return SUCCESS;
    };
    TRY(check());
    if (is_capturing(stream) && (is_pageable(to) || is_pageable(from))) return refuse(CAPTURE_UNSUPPORTED, "a graph cannot copy pageable memory");
    const auto staged = std::make_shared<std::vector<char>>((char *)from, (char *)from + bytes * is_pageable(from));
    const std::string line = is_device_address(from) ? "" : is_pageable(from) ? "pageable-upload" : "upload";
    TRY(enqueue(stream, line, {[=] {
        TRY(check());
        return memcpy((void *)to, staged->empty() ? (void *)from : staged->data(), bytes), SUCCESS;
    }}));
    return is_pageable(to) ? drain(stream) : SUCCESS;
}

static Result sides(uint64_t to, bool is_to_device, uint64_t from, bool is_from_device) {
    const bool are_right = is_device_address(to) == is_to_device && is_device_address(from) == is_from_device;
    return are_right ? SUCCESS : refuse(INVALID_VALUE, "a copy has a side of the wrong kind");
}

extern "C" {

/* New memory is NaN, so that reading what was never written shows. */
Result cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    SERIAL;
    TRY(enter());
    TRY(outside_capture("cuMemAlloc"));
    if (!bytes) return refuse(INVALID_VALUE, "an allocation must have a byte");
    if (bytes > (size_t)(setting("STAND_IN_MEGABYTES", 16 << 10) << 20) - live_bytes) return OUT_OF_MEMORY;
    const size_t shift = is_planted("misaligned") ? 2 : 0, mapped = round_up(bytes + shift, PAGE_BYTES);
    if (mprotect((void *)unused, mapped, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    *address = unused + mapped - round_up(bytes + shift, ALIGNMENT) + shift;
    unused += mapped + PAGE_BYTES, live_bytes += device[*address] = bytes;
    return memset((void *)*address, 0xff, bytes), SUCCESS;
}

/* The manual does not promise that it waits for work which uses the memory, so it does not. */
Result cuMemFree_v2(uint64_t address) {
    SERIAL;
    TRY(enter());
    TRY(outside_capture("cuMemFree"));
    const auto found = device.find(address);
    if (found == device.end()) return refuse(INVALID_VALUE, "what is freed is no live allocation");
    const uint64_t first = address - (address - arena) % PAGE_BYTES;
    mmap((void *)first, address + found->second - first, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
    return live_bytes -= found->second, device.erase(found), SUCCESS;
}

Result cuMemHostAlloc(void **address, size_t bytes, unsigned) {
    SERIAL;
    TRY(enter());
    TRY(outside_capture("cuMemHostAlloc"));
    *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, UNBACKED, -1, 0);
    return *address == MAP_FAILED ? OUT_OF_MEMORY : (pinned[(uint64_t)*address] = bytes, SUCCESS);
}

Result cuMemFreeHost(void *address) {
    SERIAL;
    TRY(enter());
    const auto found = pinned.find((uint64_t)address);
    if (found == pinned.end()) return refuse(INVALID_VALUE, "what is freed is no pinned memory");
    return munmap(address, found->second), pinned.erase(found), SUCCESS;
}

Result cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    SERIAL;
    return copy(to, from, bytes, stream);
}

Result cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    TRY(sides(to, true, from, false));
    return cuMemcpyAsync(to, from, bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    TRY(sides(to, false, from, true));
    return cuMemcpyAsync(to, from, bytes, stream);
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream *stream) {
    TRY(sides(to, true, from, true));
    return cuMemcpyAsync(to, from, bytes, stream);
}

Result cuMemsetD8Async(uint64_t to, unsigned char byte, size_t bytes, Stream *stream) {
    SERIAL;
    TRY(enter());
    TRY(on_device("what is cleared", to, bytes, 1));
    TRY(enqueue(stream, "clear", {[=] {
        TRY(on_device("what is cleared", to, bytes, 1));
        return memset((void *)to, byte, bytes), SUCCESS;
    }}));
    return is_planted("early-free") && device.count(to) ? cuMemFree_v2(to) : SUCCESS;
}

}
