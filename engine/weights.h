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

float half_to_float(uint16_t half);
size_t row_bytes(const Matrix *matrix);
void decode_row(const Matrix *matrix, size_t row, float *restrict out);

#endif
