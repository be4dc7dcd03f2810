/* NCCL's sums between processes on one machine, through files in a folder that the unique id names. */

#include <fstream>
#include <memory>
#include <thread>
#include <unistd.h>
#include <vector>

#include "stand_in.h"

enum Status { DONE = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum { SUM = 0, FLOAT32 = 7 };

struct Id { char folder[128]; };

struct Communicator {
    std::string folder;
    int ranks, rank;
    Context *context;
    /* That of the next exchange. */
    int serial = 0;

    std::string path(int exchange, int of) const { return folder + "/" + std::to_string(exchange) + "." + std::to_string(of); }

    void post(int exchange, const void *values, size_t bytes) const {
        std::ofstream(path(exchange, rank) + ".new").write((const char *)values, bytes);
        rename((path(exchange, rank) + ".new").c_str(), path(exchange, rank).c_str());
    }

    bool have_all_posted(int exchange) const {
        for (int other = 0; other < ranks; other++)
            if (access(path(exchange, other).c_str(), F_OK)) return false;
        return true;
    }

    std::string posted(int exchange, int of) const {
        std::ifstream file(path(exchange, of));
        return {std::istreambuf_iterator<char>(file), {}};
    }
};

extern "C" {

Status ncclGetUniqueId(Id *id) {
    snprintf(id->folder, sizeof id->folder, "%s/stand-in-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return mkdtemp(id->folder) ? DONE : SYSTEM_ERROR;
}

Status ncclCommInitRank(Communicator **communicator, int ranks, Id id, int rank) {
    SERIAL;
    if (enter()) return CUDA_ERROR;
    if (rank < 0 || rank >= ranks || access(id.folder, F_OK)) return refuse(INVALID_VALUE, "a rank or the unique id is wrong"), INVALID_ARGUMENT;
    Communicator *own = *communicator = new Communicator{id.folder, ranks, rank, current_context(), 1};
    own->post(0, &own->context->device, sizeof(int));
    while (!own->have_all_posted(0)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    for (int other = 0; other < ranks; other++)
        if (other != rank && own->posted(0, other) == own->posted(0, rank)) return refuse(INVALID_VALUE, "two ranks have the same GPU"), INVALID_USAGE;
    return DONE;
}

/* It reads the values when the stream reaches it, and writes their sums once every rank's stream has. */
Status ncclAllReduce(const float *from, float *to, size_t count, int type, int operation, Communicator *own, Stream *stream) {
    SERIAL;
    if (type != FLOAT32 || operation != SUM) return refuse(INVALID_VALUE, "only sums of floats are stood in for"), INVALID_ARGUMENT;
    const auto check = [=] {
        TRY(on_device("what is summed", (uint64_t)from, 4 * count, 4));
        return on_device("a sum", (uint64_t)to, 4 * count, 4);
    };
    if (enter() || check()) return INVALID_ARGUMENT;
    const int exchange = own->serial++;
    const auto post = [=] {
        TRY(check());
        return own->post(exchange, from, 4 * count), SUCCESS;
    };
    const auto add = [=] {
        TRY(check());
        std::fill(to, to + count, 0.0f);
        for (int rank = 0; rank < own->ranks; rank++) {
            const std::string bytes = own->posted(exchange, rank);
            if (bytes.size() != 4 * count) return refuse(INVALID_VALUE, "the ranks sum different numbers of values");
            for (size_t i = 0; i < count; i++) to[i] += ((const float *)bytes.data())[i];
        }
        /* Every rank has read the exchange before this one. */
        return unlink(own->path(exchange - 1, own->rank).c_str()), SUCCESS;
    };
    return enqueue(stream, "sum", {post}) || enqueue(stream, "", {add, [=] { return own->have_all_posted(exchange); }}) ? CUDA_ERROR : DONE;
}

const char *ncclGetErrorString(Status status) { return status == INVALID_USAGE ? "invalid usage" : "invalid argument"; }

}
