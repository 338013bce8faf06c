/* Measures how far a stored tensor lies from its source. It shares no code with the quantizer. */
#ifndef LLAMAKE_COMPARE_H
#define LLAMAKE_COMPARE_H

#include <stdint.h>

/* Each turns `count` stored weights, whole blocks of them, into floats. */
void widen_f16(float *out, const uint8_t *data, int64_t count);
void widen_bf16(float *out, const uint8_t *data, int64_t count);
void widen_q8_0(float *out, const uint8_t *data, int64_t count);
void widen_q4_0(float *out, const uint8_t *data, int64_t count);

/* A weight w, in a group whose largest magnitude is `peak`, may be off by
   absolute + of_weight * |w| + of_peak * peak, plus whatever |w| has over reach * peak. */
typedef struct {
    float absolute, of_weight, of_peak, reach;
} Bound;

typedef struct {
    double error_squares, source_squares;
    int64_t outside; /* weights beyond the bound, NaNs included */
} Deviation;

/* Adds `groups` groups of `group_size` weights to `total`. */
void add_deviation(Deviation *total, const float *source, const float *stored, int64_t groups,
                   int64_t group_size, const Bound *bound);

#endif
