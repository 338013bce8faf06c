#include "compare.h"

#include <math.h>
#include <string.h>

enum { BLOCK = 32 }; /* weights that share one float16 scale, which comes before them */

static inline uint32_t load16(const uint8_t *data) {
    uint16_t bits;
    memcpy(&bits, data, sizeof bits);
    return bits;
}

static inline float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Multiplying corrects the exponent's bias, for subnormal values too. */
static inline float from_half(uint32_t half) {
    uint32_t not_finite = (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return from_bits((half & 0x8000) << 16 | (half & 0x7fff) << 13 | not_finite) * 0x1p112f;
}

void widen_f16(float *restrict out, const uint8_t *restrict data, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = from_half(load16(data + 2 * i));
}

void widen_bf16(float *restrict out, const uint8_t *restrict data, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = from_bits(load16(data + 2 * i) << 16);
}

void widen_q8_0(float *restrict out, const uint8_t *restrict data, int64_t count) {
    for (; count > 0; count -= BLOCK, out += BLOCK, data += 2 + BLOCK) {
        float scale = from_half(load16(data));
#pragma omp simd
        for (int i = 0; i < BLOCK; i++) out[i] = scale * (int8_t)data[2 + i];
    }
}

void widen_q4_0(float *restrict out, const uint8_t *restrict data, int64_t count) {
    for (; count > 0; count -= BLOCK, out += BLOCK, data += 2 + BLOCK / 2) {
        float scale = from_half(load16(data));
#pragma omp simd
        for (int i = 0; i < BLOCK / 2; i++) {
            out[i] = scale * (float)((data[2 + i] & 15) - 8);
            out[i + BLOCK / 2] = scale * (float)((data[2 + i] >> 4) - 8);
        }
    }
}

static float largest_magnitude(const float *weights, int64_t count) {
    float peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < count; i++) {
        float magnitude = fabsf(weights[i]);
        peak = peak > magnitude ? peak : magnitude;
    }
    return peak;
}

void add_deviation(Deviation *total, const float *source, const float *stored, int64_t groups,
                   int64_t group_size, const Bound *bound) {
    const Bound limit = *bound;
    for (int64_t g = 0; g < groups; g++, source += group_size, stored += group_size) {
        float peak = limit.of_peak > 0 ? largest_magnitude(source, group_size) : INFINITY;
        float shared = limit.absolute + (limit.of_peak > 0 ? limit.of_peak * peak : 0);
        float reach = limit.reach * peak;
        float error_squares = 0, source_squares = 0;
        int32_t outside = 0;
#pragma omp simd reduction(+ : error_squares, source_squares, outside)
        for (int64_t i = 0; i < group_size; i++) {
            float magnitude = fabsf(source[i]), error = fabsf(stored[i] - source[i]);
            float clipped = magnitude - (magnitude < reach ? magnitude : reach);
            outside += !(error <= shared + limit.of_weight * magnitude + clipped);
            error_squares += error * error;
            source_squares += magnitude * magnitude;
        }
        total->error_squares += error_squares;
        total->source_squares += source_squares;
        total->outside += outside;
    }
}
