#include "compare.h"

#include <math.h>
#include <string.h>

/* The loader picks a version for the processor. Only glibc's is known to be able to. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define VERSIONED __attribute__((target_clones("avx2", "default")))
#else
#define VERSIONED
#endif
#define INLINE static inline __attribute__((always_inline))

enum { BLOCK = 32 }; /* weights that share one float16 scale, which comes before them */

INLINE uint32_t load16(const uint8_t *data) {
    uint16_t bits;
    memcpy(&bits, data, sizeof bits);
    return bits;
}

INLINE float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Multiplying corrects the exponent's bias, for subnormal values too. */
INLINE float from_half(uint32_t half) {
    uint32_t not_finite = (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return from_bits((half & 0x8000) << 16 | (half & 0x7fff) << 13 | not_finite) * 0x1p112f;
}

VERSIONED void widen_f16(float *restrict out, const uint8_t *restrict data, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = from_half(load16(data + 2 * i));
}

VERSIONED void widen_bf16(float *restrict out, const uint8_t *restrict data, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = from_bits(load16(data + 2 * i) << 16);
}

VERSIONED void widen_q8_0(float *restrict out, const uint8_t *restrict data, int64_t count) {
    for (; count > 0; count -= BLOCK, out += BLOCK, data += 2 + BLOCK) {
        float scale = from_half(load16(data));
#pragma omp simd
        for (int i = 0; i < BLOCK; i++) out[i] = scale * (int8_t)data[2 + i];
    }
}

VERSIONED void widen_q4_0(float *restrict out, const uint8_t *restrict data, int64_t count) {
    for (; count > 0; count -= BLOCK, out += BLOCK, data += 2 + BLOCK / 2) {
        float scale = from_half(load16(data));
#pragma omp simd
        for (int i = 0; i < BLOCK / 2; i++) {
            out[i] = scale * (float)((data[2 + i] & 15) - 8);
            out[i + BLOCK / 2] = scale * (float)((data[2 + i] >> 4) - 8);
        }
    }
}

/* Magnitudes are ordered as their bits are, and a maximum of integers vectorizes. */
INLINE float largest_magnitude(const float *weights, int64_t count) {
    int32_t peak = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, weights + i, sizeof bits);
        peak = peak > (bits & INT32_MAX) ? peak : bits & INT32_MAX;
    }
    return from_bits((uint32_t)peak);
}

/* Sums for each place in a block, so that nothing is added across a vector until the end. */
typedef struct {
    float error_squares[BLOCK], source_squares[BLOCK];
    int32_t outside[BLOCK];
} Sums;

INLINE void add_weights(Sums *sums, const float *source, const float *stored, int64_t count,
                        const Bound *bound, float peak) {
    float shared = bound->absolute + (bound->of_peak > 0 ? bound->of_peak * peak : 0);
    float reach = bound->reach * peak, of_weight = bound->of_weight;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float magnitude = fabsf(source[i]), error = fabsf(stored[i] - source[i]);
        float clipped = magnitude - (magnitude < reach ? magnitude : reach);
        sums->outside[i] += !(error <= shared + of_weight * magnitude + clipped);
        sums->error_squares[i] += error * error;
        sums->source_squares[i] += magnitude * magnitude;
    }
}

INLINE void add_groups(Sums *sums, const float *source, const float *stored, int64_t groups,
                       int64_t size, const Bound *bound) {
    for (int64_t g = 0; g < groups; g++, source += size, stored += size) {
        float peak = bound->of_peak > 0 ? largest_magnitude(source, size) : INFINITY;
        int64_t done = 0;
        for (; done + BLOCK <= size; done += BLOCK)
            add_weights(sums, source + done, stored + done, BLOCK, bound, peak);
        add_weights(sums, source + done, stored + done, size - done, bound, peak);
    }
}

VERSIONED void add_deviation(Deviation *total, const float *source, const float *stored,
                             int64_t groups, int64_t group_size, const Bound *bound) {
    const Bound limit = *bound;
    Sums sums = {0};
    if (group_size == BLOCK) add_groups(&sums, source, stored, groups, BLOCK, &limit);
    else add_groups(&sums, source, stored, groups, group_size, &limit);
    for (int i = 0; i < BLOCK; i++) {
        total->error_squares += sums.error_squares[i];
        total->source_squares += sums.source_squares[i];
        total->outside += sums.outside[i];
    }
}
