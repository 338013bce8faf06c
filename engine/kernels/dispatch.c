/* Chooses kernels at run time, so that one build is safe on every processor of its family. */
#include "../kernels.h"

extern const Kernels plain_kernels;

const Kernels *find_kernels(size_t index) { return index ? NULL : &plain_kernels; }

const char *core_instruction_set(size_t index) {
    const Kernels *kernels = find_kernels(index);
    return kernels ? kernels->name : NULL;
}
