/* What NEON does alike with and without the dot product. */
#include <arm_neon.h>

#define LANES 4
#define TILE_VECTORS 4
#define BLOCK_TILE_TOKENS 3

typedef struct {
    int32x4_t low, high;
} Sum;

#include "vector.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats maximum(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE float sum_lanes(Floats a) { return vaddvq_f32(a); }
INLINE float max_lane(Floats a) { return vmaxvq_f32(a); }
INLINE Floats load_f16(const void *from) { return vcvt_f32_f16((float16x4_t)vld1_u8(from)); }
INLINE Floats load_bf16(const void *from) {
    return (Floats)vshll_n_u16((uint16x4_t)vld1_u8(from), 16);
}
INLINE void store_f16(void *to, Floats a) { vst1_u8(to, (uint8x8_t)vcvt_f16_f32(a)); }

INLINE void gather(const Rows *rows, size_t offset, Ints out[4]) {
    int32x4_t in[4];
    UNROLLED_FOR (size_t r = 0; r < 4; r++) in[r] = (int32x4_t)vld1q_u8(rows->at[r] + offset);
    int64x2_t a = (int64x2_t)vzip1q_s32(in[0], in[1]), b = (int64x2_t)vzip1q_s32(in[2], in[3]);
    int64x2_t c = (int64x2_t)vzip2q_s32(in[0], in[1]), d = (int64x2_t)vzip2q_s32(in[2], in[3]);
    out[0] = (Ints)vzip1q_s64(a, b);
    out[1] = (Ints)vzip2q_s64(a, b);
    out[2] = (Ints)vzip1q_s64(c, d);
    out[3] = (Ints)vzip2q_s64(c, d);
}

INLINE Floats gather_f16(const Rows *rows, size_t offset) {
    uint16x4_t halves = {0};
    UNROLLED_FOR (size_t r = 0; r < LANES; r++) halves[r] = read_u16(rows->at[r] + offset);
    return vcvt_f32_f16((float16x4_t)halves);
}

INLINE Ints arrange(int16x8_t shorts); /* as load_operand reads them */

INLINE void narrow(uint8_t *out, const float *values, float factor) {
    UNROLLED_FOR (size_t i = 0; i < BLOCK; i += 2 * LANES) {
        int32x4_t first = vcvtnq_s32_f32(load(values + i) * factor);
        int32x4_t second = vcvtnq_s32_f32(load(values + i + LANES) * factor);
        store(out + 2 * i, (Floats)arrange(vqmovn_high_s32(vqmovn_s32(first), second)));
    }
}
