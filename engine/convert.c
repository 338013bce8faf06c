/* Branch-free loops over a tile that stays in the first-level cache, written for the compiler to
 * vectorize: one source serves every instruction set, and gives the same bytes on each. */
#include "convert.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define KEEP_LOOP _Pragma("GCC unroll 1") /* unrolled first, a short loop would stay scalar */

enum { TILE = 1024, BLOCK = 32, Q8_0_BYTES = 2 + BLOCK, Q4_0_BYTES = 2 + BLOCK / 2 };

static const uint32_t SIGN = 0x80000000u, INFINITE = 0x7f800000u;
static const float F16_OVERFLOW = 65520.0f; /* the least value that rounds to infinity */

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `a` if the condition holds, else `b`. Compilers do not vectorize ?: around float arithmetic. */
INLINE uint32_t choose(int condition, uint32_t a, uint32_t b) {
    uint32_t mask = -(uint32_t)condition;
    return (a & mask) | (b & ~mask);
}

INLINE uint32_t load_16(const uint8_t *bytes) {
    uint16_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

INLINE void store_16(uint8_t *bytes, uint16_t value) { memcpy(bytes, &value, sizeof value); }

INLINE float from_f16(uint32_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t normal = ((uint32_t)magnitude << 13) + ((127 - 15) << 23);
    uint32_t finite = choose(magnitude < 0x400, bits_of((float)magnitude * 0x1p-24f), normal);
    return float_of(choose(magnitude >= 0x7c00, INFINITE, finite) | (half & 0x8000) << 16);
}

/* Rounds to nearest even. The value must be under F16_OVERFLOW. */
INLINE uint16_t to_f16(float value) {
    uint32_t magnitude = bits_of(value) & ~SIGN;
    uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Floats from 0.5 to 1 are spaced as float16's subnormals are, so this addition rounds. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    uint32_t rounded = choose(magnitude < bits_of(0x1p-14f), subnormal, normal);
    return (uint16_t)(rounded | (bits_of(value) & SIGN) >> 16);
}

INLINE uint16_t to_bf16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Magnitudes order as their bits do, with infinity and NaN on top. */
INLINE int32_t larger_magnitude(int32_t largest, float value) {
    int32_t magnitude = (int32_t)(bits_of(value) & ~SIGN);
    return magnitude > largest ? magnitude : largest;
}

INLINE float largest_magnitude(const float *x, size_t n) {
    int32_t largest = 0;
    KEEP_LOOP
    for (size_t i = 0; i < n; i++) largest = larger_magnitude(largest, x[i]);
    return float_of((uint32_t)largest);
}

/* Fills `x`, and returns its largest magnitude. */
INLINE float widen(const uint8_t *restrict source, enum convert_type type, float *restrict x,
                   size_t n) {
    int32_t largest = 0;
    if (type == CONVERT_F32)
        return largest_magnitude(memcpy(x, source, 4 * n), n);
    if (type == CONVERT_F16)
        for (size_t i = 0; i < n; i++)
            largest = larger_magnitude(largest, x[i] = from_f16(load_16(source + 2 * i)));
    else
        for (size_t i = 0; i < n; i++)
            largest = larger_magnitude(largest, x[i] = float_of(load_16(source + 2 * i) << 16));
    return float_of((uint32_t)largest);
}

INLINE int overflows(enum convert_type type, float peak) {
    switch (type) {
    case CONVERT_F16: return peak >= F16_OVERFLOW;
    case CONVERT_BF16: return to_bf16(peak) == INFINITE >> 16;
    case CONVERT_Q8_0: return peak / 127 >= F16_OVERFLOW;
    case CONVERT_Q4_0: return peak / 8 >= F16_OVERFLOW;
    default: return 0;
    }
}

/* 1 / scale, or 0 where that is infinite. Such a block's float16 scale is 0 anyway. */
INLINE float inverse_of(float scale) {
    uint32_t inverse = bits_of(1 / scale);
    return float_of(choose((inverse & ~SIGN) == INFINITE, 0, inverse));
}

INLINE void quantize_q8_0(const float *restrict x, uint8_t *restrict out, size_t blocks) {
    float scale[TILE / BLOCK], inverse[TILE / BLOCK];
    uint16_t half[TILE / BLOCK];
    for (size_t b = 0; b < blocks; b++) scale[b] = largest_magnitude(x + b * BLOCK, BLOCK);
    for (size_t b = 0; b < blocks; b++) {
        half[b] = to_f16(scale[b] / 127);
        inverse[b] = inverse_of(scale[b] / 127);
    }
    for (size_t b = 0; b < blocks; b++, x += BLOCK, out += Q8_0_BYTES) {
        store_16(out, half[b]);
        for (int i = 0; i < BLOCK; i++) {
            float scaled = x[i] * inverse[b];
            /* Rounds halves away from zero. With 0.5 itself, the float below it would round up. */
            out[2 + i] = (uint8_t)(int32_t)(scaled + copysignf(0x1.fffffep-2f, scaled));
        }
    }
}

/* The first value of the largest magnitude, with its sign. */
INLINE float extreme_value(const float *x) {
    uint32_t peak = bits_of(largest_magnitude(x, BLOCK)), first = BLOCK;
    KEEP_LOOP
    for (uint32_t i = 0; i < BLOCK; i++) {
        uint32_t index = choose((bits_of(x[i]) & ~SIGN) == peak, i, BLOCK);
        first = index < first ? index : first;
    }
    return x[first];
}

INLINE void quantize_q4_0(const float *restrict x, uint8_t *restrict out, size_t blocks) {
    float extreme[TILE / BLOCK], inverse[TILE / BLOCK], offset[TILE / BLOCK];
    uint16_t half[TILE / BLOCK];
    uint8_t levels[TILE];
    for (size_t b = 0; b < blocks; b++) extreme[b] = extreme_value(x + b * BLOCK);
    for (size_t b = 0; b < blocks; b++) {
        float scale = extreme[b] / -8;
        half[b] = to_f16(scale);
        inverse[b] = inverse_of(scale);
        /* Where the inverse overflows, the gguf package gives 0 and not the middle level. */
        offset[b] = float_of(choose((scale != 0) & (inverse[b] == 0), 0, bits_of(8.5f)));
    }
    for (size_t b = 0; b < blocks; b++) {
        KEEP_LOOP
        for (size_t i = 0; i < BLOCK; i++) {
            int32_t level = (int32_t)(x[b * BLOCK + i] * inverse[b] + offset[b]);
            levels[b * BLOCK + i] = (uint8_t)(level < 15 ? level : 15);
        }
    }
    for (size_t b = 0; b < blocks; b++, out += Q4_0_BYTES) {
        const uint8_t *low = levels + b * BLOCK, *high = low + BLOCK / 2;
        store_16(out, half[b]);
        KEEP_LOOP
        for (size_t i = 0; i < BLOCK / 2; i++) out[2 + i] = (uint8_t)(low[i] | high[i] << 4);
    }
}

INLINE void quantize_groups(const float *restrict x, uint8_t *restrict out, size_t n, size_t group,
                            int scales_only) {
    const float rounder = 0x1.8p23f; /* adding it leaves no fraction, and rounds halves to even */
    for (size_t start = 0; start < n; start += group) {
        float scale = largest_magnitude(x + start, group) / 127;
        float divisor = scale == 0 ? 1 : scale;
        if (scales_only)
            memcpy(out + start / group * sizeof scale, &scale, sizeof scale);
        else
            for (size_t i = start; i < start + group; i++)
                out[i] = (uint8_t)bits_of(x[i] / divisor + rounder);
    }
}

/* Writes one tile, and returns how many bytes that took. */
INLINE size_t narrow(const float *restrict x, enum convert_type type, uint8_t *restrict out,
                     size_t n, size_t group) {
    switch (type) {
    case CONVERT_F32: memcpy(out, x, 4 * n); return 4 * n;
    case CONVERT_F16:
        for (size_t i = 0; i < n; i++) store_16(out + 2 * i, to_f16(x[i]));
        return 2 * n;
    case CONVERT_BF16:
        for (size_t i = 0; i < n; i++) store_16(out + 2 * i, to_bf16(x[i]));
        return 2 * n;
    case CONVERT_Q8_0: quantize_q8_0(x, out, n / BLOCK); return n / BLOCK * Q8_0_BYTES;
    case CONVERT_Q4_0: quantize_q4_0(x, out, n / BLOCK); return n / BLOCK * Q4_0_BYTES;
    default:
        quantize_groups(x, out, n, group, type == CONVERT_GROUP_SCALES);
        return type == CONVERT_GROUP_SCALES ? n / group * sizeof(float) : n;
    }
}

INLINE enum convert_status convert_tiles(const uint8_t *source, enum convert_type source_type,
                                         uint8_t *target, enum convert_type target_type,
                                         size_t count, size_t group) {
    _Alignas(64) float tile[TILE];
    size_t width = source_type == CONVERT_F32 ? 4 : 2;
    for (size_t done = 0; done < count; done += TILE) {
        size_t n = count - done < TILE ? count - done : TILE;
        float peak = widen(source + done * width, source_type, tile, n);
        if (!isfinite(peak)) return CONVERT_NOT_FINITE;
        if (overflows(target_type, peak)) return CONVERT_TOO_LARGE;
        target += narrow(tile, target_type, target, n, group);
    }
    return CONVERT_OK;
}

#if defined(__x86_64__) && !defined(CONVERT_BASELINE_ONLY)
#define HAS_AVX2_VERSION
__attribute__((target("avx2"))) static enum convert_status
convert_avx2(const void *source, enum convert_type source_type, void *target,
             enum convert_type target_type, size_t count, size_t group) {
    return convert_tiles(source, source_type, target, target_type, count, group);
}
#endif

enum convert_status convert_values(const void *source, enum convert_type source_type, void *target,
                                   enum convert_type target_type, size_t count, size_t group) {
    int blocked = target_type == CONVERT_Q8_0 || target_type == CONVERT_Q4_0;
    if (source_type > CONVERT_BF16 || target_type > CONVERT_GROUP_SCALES || group == 0 ||
        TILE % group || count % group || (blocked && group != BLOCK))
        return CONVERT_BAD_ARGUMENT;
#ifdef HAS_AVX2_VERSION
    if (__builtin_cpu_supports("avx2"))
        return convert_avx2(source, source_type, target, target_type, count, group);
#endif
    return convert_tiles(source, source_type, target, target_type, count, group);
}
