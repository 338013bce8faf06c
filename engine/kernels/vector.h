/* The vocabulary in which the vector kernels are written once for all instruction sets.
 *
 * An instruction set's file defines TARGET, LANES, TILE_VECTORS, BLOCK_TILE_TOKENS, STEPS and the
 * types Sum and Operand, includes this file, defines the functions declared here, and includes
 * vector_kernels.h. */
#include <math.h>

#include "tables.h"

#ifndef WINOGRAD_PAIRS
#define WINOGRAD_PAIRS 0 /* see block_tile */
#endif

#ifndef SOLO_KERNEL
#define SOLO_KERNEL 0 /* see vector_solo.h, which needs an Operand to be a vector like Ints */
#endif

#define KERNEL static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
#define OUTLINE static __attribute__((noinline)) TARGET /* copies would only slow the build */
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(4 * LANES)));

enum { TILE_ROWS = TILE_VECTORS * LANES, CACHE_LINE = 64 };

/* Where LANES rows of a matrix start, one for each lane. */
typedef struct {
    const uint8_t *at[LANES];
} Rows;

INLINE Floats fused(Floats a, Floats b, Floats c); /* a * b + c, rounded once */
INLINE Floats maximum(Floats a, Floats b);         /* may drop a NaN in `a`, but not in `b` */
INLINE float sum_lanes(Floats a);
INLINE float max_lane(Floats a);
INLINE Floats load_f16(const void *from);
INLINE Floats load_bf16(const void *from);
INLINE void store_f16(void *to, Floats a);

/* Transposes 16 bytes of each row: lane r of out[i] is the i-th four bytes of row r. */
INLINE void gather(const Rows *rows, size_t offset, Ints out[4]);
INLINE Floats gather_f16(const Rows *rows, size_t offset);

/* A block of 32 products takes STEPS calls of multiply_add, and its sum is exact.
 * `widen` turns four int8 weights a lane into the STEPS / 8 vectors that multiply_add takes.
 * `narrow` scales a block of activations and rounds it to 16 bits, in the order that load_operand
 * reads. */
INLINE void widen(Ints quad, Ints *out);
INLINE void narrow(uint8_t *out, const float *values, float factor);
INLINE Operand load_operand(const uint8_t *block, size_t step);
INLINE Sum multiply_add(Sum sum, Ints weights, Operand activations);
INLINE Ints finish(Sum sum);

INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats to_floats(Ints a) { return __builtin_convertvector(a, Floats); }
INLINE Floats minimum(Floats a, Floats b) { return -maximum(-a, -b); }

INLINE Floats load(const void *from) {
    Floats a;
    memcpy(&a, from, sizeof a);
    return a;
}

INLINE void store(void *to, Floats a) { memcpy(to, &a, sizeof a); }

/* Like load and store, but only `count` floats exist, if that is less than LANES. */
INLINE Floats load_some(const float *from, size_t count, float filler) {
    if (__builtin_expect(count >= LANES, 1)) return load(from);
    Floats a = splat(filler);
    memcpy(&a, from, count * sizeof(float));
    return a;
}

INLINE void store_some(float *to, size_t count, Floats a) {
    if (__builtin_expect(count >= LANES, 1)) store(to, a);
    else memcpy(to, &a, count * sizeof(float));
}

/* Lanes past the last row repeat it, so that nothing outside the matrix is read. */
OUTLINE void find_rows(Rows *rows, const uint8_t *data, size_t stride, size_t first, size_t end) {
    for (size_t r = 0; r < LANES; r++) rows->at[r] = data + min_size(first + r, end - 1) * stride;
}
