/* `output` in two halves. The compiler moves no load past a store, so a thread finishes several values before it stores any. */

template <class vec> INLINE vec finished(Args a, idx c, idx t, idx p, Lanes<vec> n, vec computed) {
#ifdef RESULT
    [[maybe_unused]] const float *to = RESULT_ADDRESS;
    return RESULT;
#else
    return computed;
#endif
}

template <class vec> INLINE void store_result(Args a, idx c, idx t, idx p, Lanes<vec> n, vec value) {
#ifdef RESULT_ADDRESS
    store_globally(RESULT_ADDRESS, value, n);
#endif
}

/* A result, or only some valid place if this thread has none. */
template <class vec> struct Result {
    idx c, t, p;
    bool is_own;
    vec computed;
};

/* Stores what find(round) gives in each of so many rounds, a few at a time. */
template <int rounds, class vec, class Find> INLINE void store_results(Args a, Lanes<vec> n, Find find) {
    constexpr int at_once = rounds % 4 == 0 && RESULT_LOADS <= 2 ? 4 : rounds % 2 == 0 && RESULT_LOADS <= 5 ? 2 : 1;
    ROLLED for (unsigned first = 0; first < rounds; first += at_once) {
        Result<vec> held[at_once];
        vec values[at_once];
        UNROLLED for (int i = 0; i < at_once; i++) held[i] = find(first + i), values[i] = finished(a, held[i].c, held[i].t, held[i].p, n, held[i].computed);
        UNROLLED for (int i = 0; i < at_once; i++) if (held[i].is_own) store_result(a, held[i].c, held[i].t, held[i].p, n, values[i]);
    }
}
