#include "compare.h"

#include <math.h>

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
