/* Every instruction set's table. Those of other processor families are never defined. */
#ifndef LLAMAKE_TABLES_H
#define LLAMAKE_TABLES_H

#include "../kernels.h"

/* Older clangs hide the dot product's intrinsics unless the whole build may use them. */
#if defined(__aarch64__) &&                                                                        \
    (defined(__ARM_FEATURE_DOTPROD) || !defined(__clang__) || __clang_major__ >= 16)
#define NEON_DOT_KERNELS
#endif

extern const Kernels plain_kernels, avx2_kernels, avx512_kernels, avx512_zen_kernels, neon_kernels,
    neon_dot_kernels;

#endif
