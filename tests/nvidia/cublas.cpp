/* cuBLAS's handles and its single-precision product. */

#include <algorithm>
#include <set>

#include "stand_in.h"

enum Status { DONE = 0, NO_HANDLE = 1, BAD_VALUE = 7, NOT_EXECUTED = 13 };
enum { PLAIN, TRANSPOSED };
enum { DEFAULT_MATH = 0, TF32_MATH = 3 };

struct Handle {
    Context *context;
    Stream *stream = nullptr;
    uint64_t workspace = 0;
    bool rounds = false;
};

static auto &handles = *new std::set<Handle *>;

static bool is_usable(Handle *handle) {
    return !enter() && ((handles.count(handle) && handle->context == current_context()) || !refuse(INVALID_HANDLE, "that is no cuBLAS handle of the current context"));
}

/* A column-major matrix of so many rows and columns, once it is turned. */
struct Matrix {
    float *values;
    int turn, rows, columns, leading;

    float &at(size_t row, size_t column) const { return turn == PLAIN ? values[column * leading + row] : values[row * leading + column]; }

    Result check() const {
        if (leading < std::max(1, turn == PLAIN ? rows : columns)) return refuse(INVALID_VALUE, "a leading dimension is shorter than its matrix");
        return on_device("a matrix", (uint64_t)values, 4 * (&at(rows - 1, columns - 1) + 1 - values), 4);
    }
};

static float to_tf32(float x) { return __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu); }

extern "C" {

Status cublasGetProperty(int property, int *value) { return *value = property ? 99 : 13, DONE; }

Status cublasCreate_v2(Handle **handle) {
    SERIAL;
    if (enter() || outside_capture("cublasCreate")) return NO_HANDLE;
    return handles.insert(*handle = new Handle{current_context()}), DONE;
}

Status cublasDestroy_v2(Handle *handle) {
    SERIAL;
    return is_usable(handle) ? (handles.erase(handle), delete handle, DONE) : NO_HANDLE;
}

/* The manual: it "unconditionally resets the cuBLAS library workspace back to the default workspace pool". */
Status cublasSetStream_v2(Handle *handle, Stream *stream) {
    SERIAL;
    return is_usable(handle) ? (handle->stream = stream, handle->workspace = 0, DONE) : NO_HANDLE;
}

Status cublasSetWorkspace_v2(Handle *handle, uint64_t workspace, size_t bytes) {
    SERIAL;
    if (!is_usable(handle)) return NO_HANDLE;
    return on_device("cuBLAS's workspace", workspace, bytes, 256) ? BAD_VALUE : (handle->workspace = workspace, DONE);
}

Status cublasSetMathMode(Handle *handle, int mode) {
    SERIAL;
    if (!is_usable(handle)) return NO_HANDLE;
    return mode == DEFAULT_MATH || mode == TF32_MATH ? (handle->rounds = mode, DONE) : BAD_VALUE;
}

Status cublasSgemm_v2(Handle *handle, int turn_a, int turn_b, int m, int n, int k, const float *alpha, float *of_a, int leading_a, float *of_b,
                      int leading_b, const float *beta, float *of_c, int leading_c) {
    SERIAL;
    if (!is_usable(handle)) return NO_HANDLE;
    if (std::min({m, n, k}) < 1) return refuse(INVALID_VALUE, "a product is empty"), BAD_VALUE;
    const Matrix a = {of_a, turn_a, m, k, leading_a - is_planted("short-leading")}, b = {of_b, turn_b, k, n, leading_b}, c = {of_c, PLAIN, m, n, leading_c};
    if (a.check() || b.check() || c.check()) return BAD_VALUE;
    if (!handle->workspace && is_capturing(handle->stream) && outside_capture("allocating cuBLAS's workspace")) return NOT_EXECUTED;
    const auto multiply = [=, alpha = *alpha, beta = *beta, rounds = handle->rounds] {
        for (const Matrix &matrix : {a, b, c}) TRY(matrix.check());
        for (int column = 0; column < n; column++)
            for (int row = 0; row < m; row++) {
                double sum = 0;
                for (int i = 0; i < k; i++) sum += rounds ? to_tf32(a.at(row, i)) * to_tf32(b.at(i, column)) : a.at(row, i) * b.at(i, column);
                c.at(row, column) = alpha * sum + (beta ? beta * c.at(row, column) : 0);
            }
        return SUCCESS;
    };
    return enqueue(handle->stream, "product", {multiply}) ? NOT_EXECUTED : DONE;
}

}
