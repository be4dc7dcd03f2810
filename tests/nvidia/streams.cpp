/* The driver's streams, events and graphs. */

#include <deque>
#include <set>
#include <thread>
#include <vector>

#include "stand_in.h"

/* The work that was on a stream at some time. */
struct Mark {
    Stream *stream = nullptr;
    uint64_t count = 0;
};

struct Graph {
    std::vector<Work> works;
    /* Its kernels and products. */
    size_t launches = 0;
    bool is_spoiled = false;
};

struct Stream {
    Context *context;
    int number;
    /* Each piece of work, and what it waits for. */
    std::deque<std::pair<Work, Mark>> pending;
    uint64_t done = 0;
    Graph *capture = nullptr;
    bool is_destroyed = false;

    Mark now() { return {this, done + pending.size()}; }
};

static auto &streams = *new std::vector<Stream *>;
static auto &events = *new std::set<Mark *>;
static auto &graphs = *new std::set<Graph *>, &executables = *new std::set<Graph *>;
static thread_local Stream *captured_here;

static Stream *new_stream() {
    streams.push_back(new Stream{current_context(), (int)streams.size()});
    return streams.back();
}

/* Handles 0 to 2 are the default streams, which wait for no stream that was made as non-blocking. */
static Result find(Stream *&stream) {
    TRY(enter());
    static Stream *legacy;
    if ((uintptr_t)stream <= 2) return stream = legacy = legacy ? legacy : new_stream(), SUCCESS;
    for (const Stream *own : streams)
        if (own == stream && !own->is_destroyed && own->context == current_context()) return SUCCESS;
    return refuse(INVALID_HANDLE, "that is no stream of the current context");
}

template <class Handle> static Result among(const std::set<Handle *> &live, Handle *handle, const char *kind) {
    TRY(enter());
    return live.count(handle) ? SUCCESS : refuse(INVALID_HANDLE, std::string("that is no live ") + kind);
}

static bool has_passed(Mark mark) { return !mark.stream || mark.stream->done >= mark.count; }

/* Says whether the stream's next work could run. */
static bool run_next(Stream *stream) {
    if (stream->pending.empty() || !has_passed(stream->pending.front().second) || !stream->pending.front().first.can_run()) return false;
    if (const Result fault = enter() ? SUCCESS : stream->pending.front().first.run()) fail_context(fault);
    return stream->pending.pop_front(), stream->done++, true;
}

static void reach(Mark mark) {
    while (!has_passed(mark)) {
        if (setting("STAND_IN_SEED", 0) % 2)
            for (Stream *other : streams)
                while (other != mark.stream && run_next(other)) {}
        if (has_passed(mark)) return;
        reach(mark.stream->pending.front().second);
        if (!has_passed(mark) && !run_next(mark.stream)) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

static Result wait_for(Mark mark) {
    if (!has_passed(mark)) trace("wait");
    return reach(mark), enter();
}

Result outside_capture(const char *call) {
    if (!captured_here) return SUCCESS;
    captured_here->capture->is_spoiled = true;
    return refuse(CAPTURE_UNSUPPORTED, std::string(call) + " is not permitted during a capture");
}

bool is_capturing(Stream *stream) { return !find(stream) && stream->capture; }

Result enqueue(Stream *stream, const std::string &line, Work work) {
    TRY(find(stream));
    if (Graph *graph = stream->capture) {
        uint64_t address;
        if (is_planted("allocation-in-capture")) TRY(cuMemAlloc_v2(&address, 4));
        if (graph->is_spoiled) return refuse(CAPTURE_INVALIDATED, "the capture has been spoiled");
        graph->launches += line == "launch" || line == "product";
        return graph->works.push_back(work), SUCCESS;
    }
    if (!line.empty()) trace(line + " on " + std::to_string(stream->number));
    return stream->pending.push_back({work, Mark()}), SUCCESS;
}

Result drain(Stream *stream) {
    TRY(find(stream));
    if (stream->capture) return stream->capture->is_spoiled = true, refuse(CAPTURE_UNSUPPORTED, "a capturing stream cannot be waited for");
    TRY(outside_capture("waiting"));
    return wait_for(stream->now());
}

extern "C" {

Result cuStreamCreate(Stream **stream, unsigned flags) {
    SERIAL;
    TRY(enter());
    if (flags != 1) return refuse(INVALID_VALUE, "only non-blocking streams are stood in for");
    return *stream = new_stream(), SUCCESS;
}

Result cuStreamDestroy_v2(Stream *stream) {
    SERIAL;
    TRY(find(stream));
    return stream->is_destroyed = true, SUCCESS;
}

Result cuStreamSynchronize(Stream *stream) {
    SERIAL;
    return drain(stream);
}

Result cuEventCreate(Mark **event, unsigned) {
    SERIAL;
    TRY(enter());
    return events.insert(*event = new Mark), SUCCESS;
}

Result cuEventDestroy_v2(Mark *event) {
    SERIAL;
    TRY(among(events, event, "event"));
    return events.erase(event), delete event, SUCCESS;
}

Result cuEventRecord(Mark *event, Stream *stream) {
    SERIAL;
    TRY(among(events, event, "event"));
    TRY(find(stream));
    if (stream->capture) return refuse(CAPTURE_UNSUPPORTED, "events within graphs are not stood in for");
    return *event = stream->now(), SUCCESS;
}

Result cuEventSynchronize(Mark *event) {
    SERIAL;
    TRY(among(events, event, "event"));
    TRY(outside_capture("waiting"));
    return is_planted("no-wait-for-event") ? SUCCESS : wait_for(*event);
}

Result cuStreamWaitEvent(Stream *stream, Mark *event, unsigned) {
    SERIAL;
    TRY(among(events, event, "event"));
    TRY(find(stream));
    if (stream->capture) return refuse(CAPTURE_UNSUPPORTED, "a capture cannot wait for work outside it");
    /* The first stream that a context makes is its queue. */
    if (is_planted(stream->number ? "no-wait-for-queue" : "no-wait-in-queue")) return SUCCESS;
    return stream->pending.push_back({{[] { return SUCCESS; }}, *event}), SUCCESS;
}

Result cuStreamBeginCapture_v2(Stream *stream, int) {
    SERIAL;
    if ((uintptr_t)stream <= 1) return refuse(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
    TRY(find(stream));
    if (stream->capture || captured_here) return refuse(ILLEGAL_STATE, "a capture has begun already");
    return stream->capture = new Graph, captured_here = stream, SUCCESS;
}

Result cuStreamEndCapture(Stream *stream, Graph **graph) {
    SERIAL;
    TRY(find(stream));
    if (stream != captured_here) return refuse(CAPTURE_WRONG_THREAD, "this thread has not begun that capture");
    *graph = stream->capture, stream->capture = nullptr, captured_here = nullptr;
    return (*graph)->is_spoiled ? CAPTURE_INVALIDATED : (graphs.insert(*graph), SUCCESS);
}

Result cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long) {
    SERIAL;
    TRY(among(graphs, graph, "graph"));
    trace("capture");
    return executables.insert(*executable = new Graph(*graph)), SUCCESS;
}

Result cuGraphDestroy(Graph *graph) {
    SERIAL;
    TRY(among(graphs, graph, "graph"));
    return graphs.erase(graph), delete graph, SUCCESS;
}

Result cuGraphExecDestroy(Graph *executable) {
    SERIAL;
    TRY(among(executables, executable, "executable graph"));
    return executables.erase(executable), delete executable, SUCCESS;
}

Result cuGraphLaunch(Graph *executable, Stream *stream) {
    SERIAL;
    TRY(among(executables, executable, "executable graph"));
    if (is_capturing(stream)) return refuse(CAPTURE_UNSUPPORTED, "a graph cannot be launched into a capture");
    TRY(enqueue(stream, "graph of " + std::to_string(executable->launches), {[] { return SUCCESS; }}));
    for (const Work &work : executable->works) TRY(enqueue(stream, "", work));
    return SUCCESS;
}

}
