/* NEON as every 64-bit Arm processor has it. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define TARGET
#define STEPS 16

typedef int16x8_t Operand;

#include "neon_common.h"

/* Of each four values, one step takes the first and third, and the next the other two. */
INLINE void widen(Ints quad, Ints *out) {
    out[0] = (Ints)vshrq_n_s16(vshlq_n_s16((int16x8_t)quad, 8), 8);
    out[1] = (Ints)vshrq_n_s16((int16x8_t)quad, 8);
}

INLINE Ints arrange(int16x8_t shorts) {
    const uint8x16_t order = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
    return (Ints)vqtbl1q_s8((int8x16_t)shorts, order);
}

INLINE Operand load_operand(const uint8_t *block, size_t step) {
    return (Operand)splat(read_f32(block + 4 * step));
}

/* `low` has two lanes for each of rows 0 and 1, and `high` for rows 2 and 3. */
INLINE Sum multiply_add(Sum sum, Ints weights, Operand activations) {
    int16x8_t shorts = (int16x8_t)weights;
    return (Sum){vmlal_s16(sum.low, vget_low_s16(shorts), vget_low_s16(activations)),
                 vmlal_high_s16(sum.high, shorts, activations)};
}

INLINE Ints finish(Sum sum) { return vpaddq_s32(sum.low, sum.high); }

#include "vector_kernels.h"

const Kernels neon_kernels = VECTOR_KERNELS("neon", multiply_integers);
#endif
