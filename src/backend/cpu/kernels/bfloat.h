/* Products in bfloat16. A word holds two factors that are neighbours along a sum, and one instruction adds both
 * their products to a float. */

/* The values of `front` and then of `back`, rounded to the nearest, two to a word. */
INLINE vec rounded(vec front, vec back) {
    vec words;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words) : "v"(front), "v"(back));
    return words;
}

/* Word i has lane i of both. */
INLINE vec paired(vec first, vec second) {
    vec zipped[2];
    interleave(zipped, (vec[]){first, second}, 2);
    return rounded(zipped[0], zipped[1]);
}

/* It writes whole vectors, with zeros after the last value. */
INLINE void round_run(float *words, const float *from, idx length) {
    const idx whole = length & -(2 * LANES), rest = length - whole;
    for (idx i = 0; i < whole; i += 2 * LANES)
        store(words + i / 2, rounded(load(from + i, LANES), load(from + i + LANES, LANES)), LANES);
    if (rest) store(words + whole / 2, rounded(load(from + whole, MIN(rest, LANES)), load(from + whole + LANES, MAX(rest - LANES, 0))), LANES);
}

INLINE vec add_products(vec sum, vec words, vec others) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(words), "v"(others));
    return sum;
}

/* `splat` is arithmetic, which a word that looks like a NaN would not survive. */
INLINE vec each_lane(const float *word) {
    int bits;
    __builtin_memcpy(&bits, word, sizeof bits);
    return (vec)(bits - (ivec){0});
}
