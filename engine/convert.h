/* Converts and quantizes weights for export.
 *
 * Every result is defined by IEEE float32 arithmetic alone, so the bytes are the same on any
 * machine and with any compiler, as long as it does not fuse multiplies and adds. */
#ifndef LLAMAKE_CONVERT_H
#define LLAMAKE_CONVERT_H

#include <stddef.h>

enum convert_type {
    CONVERT_F32,
    CONVERT_F16,
    CONVERT_BF16,
    CONVERT_Q8_0,         /* GGUF: blocks of 32, a float16 scale and then int8 values */
    CONVERT_Q4_0,         /* GGUF: blocks of 32, a float16 scale and then 4-bit values */
    CONVERT_GROUP_VALUES, /* llama2.c: the int8 values of each group */
    CONVERT_GROUP_SCALES  /* llama2.c: the float32 scale of each group */
};

enum convert_status { CONVERT_OK, CONVERT_NOT_FINITE, CONVERT_TOO_LARGE, CONVERT_BAD_ARGUMENT };

/* Converts `count` values from F32, F16 or BF16. `group` is 32 for the GGUF block types, a power of
 * two up to 64 for llama2.c's, and 1 otherwise; it must divide `count`. Nothing need be aligned.
 * After a failure, `target` is partly written. */
enum convert_status convert_values(const void *source, enum convert_type source_type, void *target,
                                   enum convert_type target_type, size_t count, size_t group);

#endif
