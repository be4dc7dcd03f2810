/* A warp's product of 16 rows by 8 columns over 8 words of depth. A word is one TF32 value, or a pair of bfloat16.
 *
 * Lane 4g + q holds the left words (g, q), (g + 8, q), (g, q + 4) and (g + 8, q + 4) by row and depth, the right words
 * (q, g) and (q + 4, g) by depth and column, and the sums (g, 2q), (g, 2q + 1), (g + 8, 2q) and (g + 8, 2q + 1).
 * See "Matrix Fragments for mma.m16n8k8" and "for mma.m16n8k16" in the PTX manual. The emulator has its own, in shim.h. */

#if defined __CUDA_ARCH__ && PRECISION != FP32
INLINE unsigned to_tf32(float x) {
    unsigned word;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
    return word;
}

INLINE unsigned to_bf16_pair(float low, float high) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

#define MMA(shape, type)                                                                                                       \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                  \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))

template <bool is_paired> INLINE void mma(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
    if (is_paired) MMA("m16n8k16", "bf16");
    else MMA("m16n8k8", "tf32");
}
#endif
