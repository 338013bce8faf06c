#include "weights.h"

static float from_bits(uint32_t bits) { return read_f32((const uint8_t *)&bits); }

float half_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00) return from_bits(sign | 0x7f800000 | rest << 13);
    if (rest >= 0x0400) return from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
    return (float)rest * (sign ? -0x1p-24f : 0x1p-24f);
}

static void decode_q8_0(const uint8_t *restrict block, float *restrict out) {
    float scale = half_to_float(read_u16(block));
    for (size_t i = 0; i < BLOCK; i++) out[i] = scale * (int8_t)block[2 + i];
}

static void decode_q4_0(const uint8_t *restrict block, float *restrict out) {
    float scale = half_to_float(read_u16(block));
    for (size_t i = 0; i < BLOCK / 2; i++) {
        out[i] = scale * ((block[2 + i] & 15) - 8);
        out[i + BLOCK / 2] = scale * ((block[2 + i] >> 4) - 8);
    }
}

/* Sixteen runs of 16 values, each with a scale of its own. */
static void decode_q6_k(const uint8_t *restrict block, float *restrict out) {
    float block_scale = half_to_float(read_u16(block + 208));
    for (size_t run = 0; run < 16; run++) {
        const uint8_t *low = block + run / 8 * 64 + run % 4 * 16;
        const uint8_t *high = block + 128 + run / 8 * 32 + run % 2 * 16;
        int low_shift = run % 8 / 4 * 4, high_shift = run % 8 / 2 * 2;
        float scale = block_scale * (int8_t)block[192 + run];
        for (size_t i = 0; i < 16; i++) {
            int value = (low[i] >> low_shift & 15) | (high[i] >> high_shift & 3) << 4;
            out[run * 16 + i] = scale * (value - 32);
        }
    }
}

/* Groups run through the whole matrix, so one may span two rows. */
static void decode_grouped(const Matrix *matrix, size_t start, float *restrict out) {
    const int8_t *values = (const int8_t *)matrix->data + start;
    for (size_t i = 0, group = start / matrix->group_size; i < matrix->columns; group++) {
        float scale = read_f32(matrix->scales + 4 * group);
        size_t end = (group + 1) * matrix->group_size - start;
        for (; i < end && i < matrix->columns; i++) out[i] = scale * values[i];
    }
}

void decode_row(const Matrix *matrix, size_t row, float *restrict out) {
    const uint8_t *in = matrix->data + row * row_bytes(matrix);
    size_t n = matrix->columns;
    switch (matrix->type) {
    case TYPE_F32: memcpy(out, in, n * sizeof(float)); break;
    case TYPE_F16:
        for (size_t i = 0; i < n; i++) out[i] = half_to_float(read_u16(in + 2 * i));
        break;
    case TYPE_BF16:
        for (size_t i = 0; i < n; i++) out[i] = from_bits((uint32_t)read_u16(in + 2 * i) << 16);
        break;
    case TYPE_Q8_0:
        for (size_t i = 0; i < n; i += BLOCK, in += Q8_0_BYTES) decode_q8_0(in, out + i);
        break;
    case TYPE_Q4_0:
        for (size_t i = 0; i < n; i += BLOCK, in += Q4_0_BYTES) decode_q4_0(in, out + i);
        break;
    case TYPE_Q6_K:
        for (size_t i = 0; i < n; i += Q6_K_VALUES, in += Q6_K_BYTES) decode_q6_k(in, out + i);
        break;
    case TYPE_Q8_GROUPED: decode_grouped(matrix, row * n, out); break;
    }
}
