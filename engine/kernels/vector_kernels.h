/* The kernels that all vector instruction sets share. See vector.h. */
#include "vector_prefetch.h"

#include "vector_elementwise.h"
#include "vector_tile.h"

#include "vector_attention.h"
#include "vector_float.h"
#include "vector_integer.h"

#define VECTOR_KERNELS(table_name, integer_multiply)                                               \
    {                                                                                              \
        .name = table_name,                                                                        \
        .products = {{prepare_floats, multiply_floats}, {prepare_integers, integer_multiply}},     \
        .attend = attend,                                                                          \
        .to_half = to_half,                                                                        \
        .rms_norm = rms_norm,                                                                      \
        .blend = blend,                                                                            \
        .swiglu = swiglu,                                                                          \
        .exponentiate = exponentiate,                                                              \
    }
