/* Chooses kernels at run time, so that one build is safe on every processor of its family. */
#include "tables.h"

#if defined(__x86_64__)
#include <cpuid.h>

static size_t list_vector_kernels(const Kernels **found) {
    size_t count = 0;
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!(f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return count;
    found[count++] = &avx2_kernels;
#if !defined(WITHOUT_AVX512)
    if (!(__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")))
        return count;
    found[count++] = &avx512_kernels;
    if (__builtin_cpu_is("amd")) found[count++] = &avx512_zen_kernels;
#endif
    return count;
}

#elif defined(__aarch64__)
#if defined(__linux__)
#include <sys/auxv.h>
#endif

static size_t list_vector_kernels(const Kernels **found) {
    size_t count = 0;
    found[count++] = &neon_kernels;
#if defined(__ARM_FEATURE_DOTPROD)
    found[count++] = &neon_dot_kernels;
#elif defined(NEON_DOT_KERNELS) && defined(HWCAP_ASIMDDP)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found[count++] = &neon_dot_kernels;
#endif
    return count;
}

#else
static size_t list_vector_kernels(const Kernels **found) {
    (void)found;
    return 0;
}
#endif

/* Asking the processor can take microseconds in a virtual machine, so it is done once, at load. */
static const Kernels *tables[4] = {&plain_kernels};
static size_t n_tables;

__attribute__((constructor)) static void list_kernels(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
#endif
    n_tables = 1 + list_vector_kernels(tables + 1);
}

const Kernels *find_kernels(size_t index) { return index < n_tables ? tables[index] : NULL; }

/* AMD's cores then skip the write to the third-level cache. Others are unmeasured. */
bool prefers_non_temporal(void) {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

const char *core_instruction_set(size_t index) {
    return index < n_tables ? tables[index]->name : NULL;
}
