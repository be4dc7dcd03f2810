/* GATHER(value) makes a `vec` of the n cells from p on, where `value` is that of one `cell`. */

#ifdef __cplusplus
template <class Read> INLINE float gathered(Read read, idx p, Lanes<float>) { return read(p); }
template <class Read> INLINE Quad gathered(Read read, idx p, Lanes<Quad>) { EACH_LANE(read(p + i)); }
#define GATHER(value) gathered([&](unsigned cell) { return value; }, p, n)
#else
#define GATHER(value)                                                          \
    ({                                                                         \
        vec gathered = {0};                                                    \
        for (unsigned cell = p; cell < p + n; cell++) gathered[cell - p] = value; \
        gathered;                                                              \
    })
#endif
