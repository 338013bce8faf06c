/* How each weight type lies in a file. */
#ifndef LLAMAKE_WEIGHTS_H
#define LLAMAKE_WEIGHTS_H

#include <string.h>

#include "core.h"

enum {
    BLOCK = 32,      /* values that share a scale in Q8_0 and Q4_0 */
    Q8_0_BYTES = 34, /* a float16 scale, then 32 int8 values */
    Q4_0_BYTES = 18, /* a float16 scale, then 16 bytes: value i + 8 low, value i + 16 + 8 high */
    Q6_K_VALUES = 256,
    Q6_K_BYTES = 210, /* 128 bytes of low bits, 64 of high bits, 16 int8 scales, a float16 scale */
};

/* Files promise no alignment. */
static inline uint16_t read_u16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline float read_f32(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline size_t row_bytes(const Matrix *matrix) {
    switch (matrix->type) {
    case TYPE_F32: return matrix->columns * 4;
    case TYPE_F16:
    case TYPE_BF16: return matrix->columns * 2;
    case TYPE_Q8_0: return matrix->columns / BLOCK * Q8_0_BYTES;
    case TYPE_Q4_0: return matrix->columns / BLOCK * Q4_0_BYTES;
    case TYPE_Q6_K: return matrix->columns / Q6_K_VALUES * Q6_K_BYTES;
    default: return matrix->columns;
    }
}

float half_to_float(uint16_t half);
void decode_row(const Matrix *matrix, size_t row, float *restrict out);

#endif
