/* AVX2 with FMA and F16C. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <stdint.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_VECTORS 2
#define BLOCK_TILE_TOKENS 4
#define STEPS 16
#define SOLO_KERNEL 1
#define NIBBLE_KERNEL
#define FLOAT_STREAMS 4
#define SOLO_LOOKAHEAD 2048

typedef int32_t Sum __attribute__((vector_size(32)));
typedef Sum Operand;

#include "vector.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }

INLINE float sum_lanes(Floats a) {
    __m128 four = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float max_lane(Floats a) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE __m128i load_16_bytes(const void *from) { return _mm_loadu_si128(from); }
INLINE Floats load_f16(const void *from) { return _mm256_cvtph_ps(load_16_bytes(from)); }

INLINE Floats load_bf16(const void *from) {
    return (Floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16_bytes(from)), 16);
}

INLINE void store_f16(void *to, Floats a) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

INLINE __m256i load_two_rows(const Rows *rows, size_t r, size_t offset) {
    return _mm256_set_m128i(load_16_bytes(rows->at[r + 4] + offset),
                            load_16_bytes(rows->at[r] + offset));
}

INLINE void gather(const Rows *rows, size_t offset, Ints out[4]) {
    __m256i in[4];
    UNROLLED_FOR (size_t r = 0; r < 4; r++) in[r] = load_two_rows(rows, r, offset);
    __m256i a = _mm256_unpacklo_epi32(in[0], in[1]), b = _mm256_unpacklo_epi32(in[2], in[3]);
    __m256i c = _mm256_unpackhi_epi32(in[0], in[1]), d = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = (Ints)_mm256_unpacklo_epi64(a, b);
    out[1] = (Ints)_mm256_unpackhi_epi64(a, b);
    out[2] = (Ints)_mm256_unpacklo_epi64(c, d);
    out[3] = (Ints)_mm256_unpackhi_epi64(c, d);
}

INLINE Floats gather_f16(const Rows *rows, size_t offset) {
    __v8hi halves = {0};
    UNROLLED_FOR (size_t r = 0; r < LANES; r++) halves[r] = (short)read_u16(rows->at[r] + offset);
    return _mm256_cvtph_ps((__m128i)halves);
}

/* Of each four values, one step takes the first and third, and the next the other two. */
INLINE void widen(Ints quad, Ints *out) {
    out[0] = (Ints)_mm256_maddubs_epi16(_mm256_set1_epi16(1), (__m256i)quad);
    out[1] = (Ints)_mm256_srai_epi16((__m256i)quad, 8);
}

/* The even steps' pairs come first, then the odd steps'. */
INLINE void narrow(uint8_t *out, const float *values, float factor) {
    const Ints order = {0, 4, 2, 6, 1, 5, 3, 7};
    UNROLLED_FOR (size_t half = 0; half < 2; half++, values += 2 * LANES, out += 16) {
        __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(load(values) * factor),
                                            _mm256_cvtps_epi32(load(values + LANES) * factor));
        shorts = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(shorts, 0xd8), 0xd8);
        shorts = _mm256_permutevar8x32_epi32(shorts, (__m256i)order);
        _mm_storeu_si128((void *)out, _mm256_castsi256_si128(shorts));
        _mm_storeu_si128((void *)(out + 32), _mm256_extracti128_si256(shorts, 1));
    }
}

INLINE Operand load_operand(const uint8_t *block, size_t step) {
    return (Operand)splat(read_f32(block + step % 2 * 32 + step / 2 * 4));
}

/* The empty asm stops GCC from putting off the additions until the products fill the stack. */
INLINE Sum multiply_add(Sum sum, Ints weights, Operand activations) {
    sum += (Sum)_mm256_madd_epi16((__m256i)weights, (__m256i)activations);
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE Ints finish(Sum sum) { return sum; }

INLINE Ints load_blocks(const uint8_t *const *blocks, size_t offset) {
    return (Ints)load(*blocks + offset);
}

INLINE Ints load_operands(const uint8_t *block, size_t part) {
    return (Ints)load(block + 32 * part);
}

/* On Zen, this is faster than three horizontal additions. */
INLINE __m256i sum_fours(const __m256i *in) {
    __m256i pairs[2];
    UNROLLED_FOR (size_t i = 0; i < 2; i++) {
        __m256i a = in[2 * i], b = in[2 * i + 1];
        pairs[i] = _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    }
    __m256i a = pairs[0], b = pairs[1];
    return _mm256_add_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

INLINE Ints sum_blocks(const Ints products[8]) {
    __m256i a = sum_fours((const __m256i *)products), b = sum_fours((const __m256i *)products + 4);
    return (Ints)_mm256_blend_epi32(a, b, 0xf0) + (Ints)_mm256_permute2x128_si256(a, b, 0x21);
}

INLINE Floats drop_four_lanes(Floats a) { return _mm256_permute2f128_ps(a, a, 1); }

#include "vector_kernels.h"

const Kernels avx2_kernels = VECTOR_KERNELS("avx2", multiply_integers);
#endif
