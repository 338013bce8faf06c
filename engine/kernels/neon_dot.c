/* NEON with the int8 dot product. An activation is split into two signed bytes, 256 high + low. */
#include "tables.h"

#if defined(NEON_DOT_KERNELS)
#include <arm_neon.h>

#if defined(__ARM_FEATURE_DOTPROD)
#define TARGET
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#define STEPS 8

typedef int8x8_t Operand; /* four low bytes, then four high bytes */

#include "neon_common.h"

INLINE void widen(Ints quad, Ints *out) { out[0] = quad; }

/* A low byte that reads as negative has borrowed from the high one, which is paid back here. */
INLINE Ints arrange(int16x8_t shorts) {
    const uint8x16_t order = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    int16x8_t repaid = vaddq_s16(shorts, vshlq_n_s16(vandq_s16(shorts, vdupq_n_s16(0x80)), 1));
    return (Ints)vqtbl1q_s8((int8x16_t)repaid, order);
}

INLINE Operand load_operand(const uint8_t *block, size_t step) {
    return (Operand)vld1_u8(block + 8 * step);
}

INLINE Sum multiply_add(Sum sum, Ints weights, Operand activations) {
    return (Sum){vdotq_lane_s32(sum.low, (int8x16_t)weights, activations, 0),
                 vdotq_lane_s32(sum.high, (int8x16_t)weights, activations, 1)};
}

INLINE Ints finish(Sum sum) { return vmlaq_n_s32(sum.low, sum.high, 256); }

#include "vector_kernels.h"

const Kernels neon_dot_kernels = VECTOR_KERNELS("neon-dot", multiply_integers);
#endif
