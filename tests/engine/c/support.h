/* Random inputs and comparisons for the C tests. Every buffer has its exact size, for ASan. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(name, ...)                                                                            \
    for (size_t name##s[] = {__VA_ARGS__}, name##_i = 0, name;                                     \
         name##_i < COUNT(name##s) && (name = name##s[name##_i], true); name##_i++)

static char context[200];
#define DESCRIBE(...) snprintf(context, sizeof context, __VA_ARGS__)
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, context, #condition);           \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static void *allocations[4096];
static size_t n_allocations;

static inline void *allocate(size_t bytes) {
    CHECK(n_allocations < COUNT(allocations));
    void **memory = &allocations[n_allocations++];
    CHECK(posix_memalign(memory, 64, bytes) == 0);
    return memset(*memory, 0, bytes);
}

static inline void release_all(void) {
    while (n_allocations) free(allocations[--n_allocations]);
}

static inline uint32_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static inline float uniform(float limit) { return limit * ((float)random_bits() * 0x1p-31f - 1); }

static inline float *random_floats(size_t count, float limit) {
    float *values = allocate(count * sizeof(float));
    for (size_t i = 0; i < count; i++) values[i] = uniform(limit);
    return values;
}

static inline void put_half(uint8_t *to, float value) {
    uint16_t half;
    find_kernels(0)->to_half(&half, &value, 1);
    memcpy(to, &half, 2);
}

/* Weights lie within `limit`. The data is misaligned, as it may be in a file. */
static inline Matrix random_matrix(WeightType type, size_t rows, size_t columns, size_t group,
                                   float limit) {
    Matrix matrix = {type, rows, columns, NULL, NULL, group};
    size_t bytes = rows * row_bytes(&matrix);
    uint8_t *data = (uint8_t *)allocate(bytes + 1) + 1;
    for (size_t i = 0; i < bytes; i++) data[i] = (uint8_t)random_bits();
    for (size_t i = 0; i < bytes;) {
        float value = uniform(limit);
        switch (type) {
        case TYPE_F32: memcpy(data + i, &value, 4), i += 4; break;
        case TYPE_F16: put_half(data + i, value), i += 2; break;
        case TYPE_BF16: memcpy(data + i, (uint8_t *)&value + 2, 2), i += 2; break;
        case TYPE_Q8_0: put_half(data + i, value / 128), i += Q8_0_BYTES; break;
        case TYPE_Q4_0: put_half(data + i, value / 8), i += Q4_0_BYTES; break;
        case TYPE_Q6_K: put_half(data + i + 208, value / 4096), i += Q6_K_BYTES; break;
        case TYPE_Q8_GROUPED:
            matrix.scales = (uint8_t *)random_floats(ceil_div(bytes, group), limit / 128);
            i = bytes;
        }
    }
    matrix.data = data;
    return matrix;
}

static inline bool close_to(const float *actual, const float *expected, size_t count, float bound) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(actual[i] - expected[i]) <= bound)) {
            fprintf(stderr, "at %zu: %g instead of %g\n", i, actual[i], expected[i]);
            return false;
        }
    return true;
}

static inline bool identical(const float *a, const float *b, size_t count) {
    return memcmp(a, b, count * sizeof(float)) == 0;
}
