/* AVX-512 with VNNI. */
#if defined(__x86_64__) && !defined(WITHOUT_AVX512)
#include <immintrin.h>
#include <stdint.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")))
#define LANES 16
#define TILE_VECTORS 4
#define BLOCK_TILE_TOKENS 3
#define STEPS 16
#define SOLO_KERNEL 1
/* Zen has four vector pipes, of which two multiply. Five pairs of eight keep all four busy. */
#define WINOGRAD_PAIRS 5

typedef int32_t Sum __attribute__((vector_size(64)));
typedef Sum Operand;

#include "vector.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE float sum_lanes(Floats a) { return _mm512_reduce_add_ps(a); }
INLINE float max_lane(Floats a) { return _mm512_reduce_max_ps(a); }
INLINE __m256i load_32_bytes(const void *from) { return _mm256_loadu_si256(from); }
INLINE Floats load_f16(const void *from) { return _mm512_cvtph_ps(load_32_bytes(from)); }

INLINE Floats load_bf16(const void *from) {
    return (Floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32_bytes(from)), 16);
}

INLINE void store_f16(void *to, Floats a) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

INLINE __m128i load_row(const Rows *rows, size_t row, size_t offset) {
    return _mm_loadu_si128((const void *)(rows->at[row] + offset));
}

INLINE void gather(const Rows *rows, size_t offset, Ints out[4]) {
    __m512i in[4];
    UNROLLED_FOR (size_t r = 0; r < 4; r++) {
        in[r] = _mm512_castsi128_si512(load_row(rows, r, offset));
        in[r] = _mm512_inserti32x4(in[r], load_row(rows, r + 4, offset), 1);
        in[r] = _mm512_inserti32x4(in[r], load_row(rows, r + 8, offset), 2);
        in[r] = _mm512_inserti32x4(in[r], load_row(rows, r + 12, offset), 3);
    }
    __m512i a = _mm512_unpacklo_epi32(in[0], in[1]), b = _mm512_unpacklo_epi32(in[2], in[3]);
    __m512i c = _mm512_unpackhi_epi32(in[0], in[1]), d = _mm512_unpackhi_epi32(in[2], in[3]);
    out[0] = (Ints)_mm512_unpacklo_epi64(a, b);
    out[1] = (Ints)_mm512_unpackhi_epi64(a, b);
    out[2] = (Ints)_mm512_unpacklo_epi64(c, d);
    out[3] = (Ints)_mm512_unpackhi_epi64(c, d);
}

INLINE Floats gather_f16(const Rows *rows, size_t offset) {
    __v8hi low = {0}, high = {0};
    UNROLLED_FOR (size_t r = 0; r < 8; r++) {
        low[r] = (short)read_u16(rows->at[r] + offset);
        high[r] = (short)read_u16(rows->at[r + 8] + offset);
    }
    return _mm512_cvtph_ps(_mm256_set_m128i((__m128i)high, (__m128i)low));
}

/* Of each four values, one step takes the first and third, and the next the other two. */
INLINE void widen(Ints quad, Ints *out) {
    out[0] = (Ints)_mm512_maddubs_epi16(_mm512_set1_epi16(1), (__m512i)quad);
    out[1] = (Ints)_mm512_srai_epi16((__m512i)quad, 8);
}

/* The even steps' pairs come first, then the odd steps'. */
INLINE void narrow(uint8_t *out, const float *values, float factor) {
    const Ints order = {0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15};
    __m512i shorts = _mm512_packs_epi32(_mm512_cvtps_epi32(load(values) * factor),
                                        _mm512_cvtps_epi32(load(values + LANES) * factor));
    shorts = _mm512_shufflehi_epi16(_mm512_shufflelo_epi16(shorts, 0xd8), 0xd8);
    _mm512_storeu_si512(out, _mm512_permutexvar_epi32((__m512i)order, shorts));
}

INLINE Operand load_operand(const uint8_t *block, size_t step) {
    return (Operand)splat(read_f32(block + step % 2 * 32 + step / 2 * 4));
}

/* With the intrinsic, GCC 12 copies the sum to another register and back. */
INLINE Sum multiply_add(Sum sum, Ints weights, Operand activations) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
    return sum;
}

INLINE Ints finish(Sum sum) { return sum; }
INLINE Ints add_shorts(Ints a, Ints b) { return (Ints)_mm512_add_epi16((__m512i)a, (__m512i)b); }

/* x0 * x1 over the pairs of steps that use Winograd's identity, wrapping. */
INLINE int32_t paired_products(const uint8_t *block) {
    __m256i even = load_32_bytes(block), odd = load_32_bytes(block + 32);
    __m256i products = _mm256_maskz_madd_epi16((1 << WINOGRAD_PAIRS) - 1, even, odd);
    return (int32_t)_mm512_reduce_add_epi64(_mm512_cvtepu32_epi64(products));
}

INLINE Ints load_blocks(const uint8_t *const *blocks, size_t offset) {
    __m512i first = _mm512_castsi256_si512(load_32_bytes(blocks[0] + offset));
    return (Ints)_mm512_inserti64x4(first, load_32_bytes(blocks[1] + offset), 1);
}

INLINE Ints load_operands(const uint8_t *block, size_t part) {
    return (Ints)_mm512_broadcast_i64x4(load_32_bytes(block + 32 * part));
}

INLINE Ints sum_blocks(const Ints products[8]) {
    __m512i pairs[4], fours[2];
    UNROLLED_FOR (size_t i = 0; i < 4; i++) {
        __m512i a = (__m512i)products[2 * i], b = (__m512i)products[2 * i + 1];
        pairs[i] = _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    }
    UNROLLED_FOR (size_t i = 0; i < 2; i++) {
        __m512i a = pairs[2 * i], b = pairs[2 * i + 1];
        fours[i] = _mm512_add_epi32(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
    }
    const Ints halves = {0, 8, 1, 9, 2, 10, 3, 11, 16, 24, 17, 25, 18, 26, 19, 27};
    return (Ints)_mm512_permutex2var_epi32(fours[0], (__m512i)halves, fours[1]) +
           (Ints)_mm512_permutex2var_epi32(fours[0], (__m512i)(halves + 4), fours[1]);
}

INLINE Floats drop_four_lanes(Floats a) { return _mm512_shuffle_f32x4(a, a, 0x39); }

#include "vector_kernels.h"

KERNEL void winograd_tile(const PackedBlock *packed, size_t blocks, const Activations *x,
                          size_t stride, float *out) {
    shaped_chunk_tile(packed, blocks, x, stride, out, WINOGRAD_PAIRS);
}

KERNEL void multiply_on_zen(const Matrix *matrix, const Panel *panel, const Input *input,
                            float *out, void *scratch) {
    multiply_with(winograd_tile, matrix, panel, input, out, scratch);
}

const Kernels avx512_kernels = VECTOR_KERNELS("avx512", multiply_integers);
const Kernels avx512_zen_kernels = VECTOR_KERNELS("avx512-zen", multiply_on_zen);
#endif
