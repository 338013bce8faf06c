/* Stands in for both libascendcl.so and libcuda.so.1.
 *
 * FAULT_CALL names a function, and FAULT says what it does: abort, hang, exit, or a code to return.
 * Like the real ones, these refuse calls made out of order or with wrong arguments. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int started, has_context;

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static int fault(const char *function) {
    const char *kind = setting("FAULT", "0");
    if (strcmp(function, setting("FAULT_CALL", ""))) return 0;
    printf("noise from %s\n", function);
    fflush(stdout);
    if (!strcmp(kind, "abort")) abort();
    if (!strcmp(kind, "exit")) exit(0);
    while (!strcmp(kind, "hang")) pause();
    return atoi(kind);
}

#define ENTER(allowed, refusal) \
    int code = fault(__func__); \
    if (code) return code; \
    if (!(allowed)) return refusal

static const char *text(const char *value) { return getenv("NULL_STRINGS") ? NULL : value; }
static int devices(void) { return atoi(setting("DEVICES", "1")); }

static int memory(size_t *free_bytes, size_t *total) {
    *free_bytes = 6000000000;
    *total = 8000000000;
    return 0;
}

int aclInit(const char *config) { ENTER(!config && !started++, 100002); return 0; }
int aclFinalize(void) { ENTER(started, 100001); return 0; }
int aclrtGetDeviceCount(uint32_t *count) { ENTER(started, 100001); *count = devices(); return 0; }
int aclrtSetDevice(int32_t index) { ENTER(index < devices(), 107001); has_context = 1; return 0; }
int aclrtResetDevice(int32_t index) { ENTER(index < devices(), 107001); has_context = 0; return 0; }
int aclrtGetRunMode(int *mode) { ENTER(started, 100001); *mode = atoi(setting("MODE", "1")); return 0; }
const char *aclrtGetSocName(void) { return text(setting("CHIP", "Ascend910B3")); }

const char *aclGetRecentErrMsg(void) {
    if (getenv("ABORT_ON_TEXT")) abort();
    return text(has_context ? "EL9999: the real reason" : "EE1001: context pointer null");
}

int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total) {
    ENTER(has_context && kind == 1, 107002);
    return memory(free_bytes, total);
}

#ifndef OLD_RUNTIME
int aclrtMemGetAllocationGranularity(const uint32_t *words, int option, size_t *size) {
    const uint32_t expected[8] = {0, 0, 4, words[3], 1, 0, 0, 0};
    ENTER(has_context && option <= 1 && !memcmp(words, expected, sizeof expected), 100000);
    *size = 2 << 20;
    return 0;
}
#endif

int cuInit(unsigned flags) { ENTER(!flags, 1); started = 1; return devices() ? 0 : 100; }
int cuDeviceGetCount(int *count) { ENTER(started, 3); *count = devices(); return 0; }
int cuDeviceGet(int *device, int index) { ENTER(index < devices(), 101); *device = 40 + index; return 0; }
int cuCtxSetCurrent(void *context) { ENTER(context == &started, 201); has_context = 1; return 0; }
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) { ENTER(has_context, 201); return memory(free_bytes, total); }
int cuGetErrorString(int code, const char **words) { *words = text("in its own words"); return !code; }

int cuDeviceGetName(char *name, int size, int device) {
    ENTER(device >= 40, 101);
    if (text("")) snprintf(name, size, "[red]Card %d", device - 40);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    ENTER(device >= 40, 101);
    *context = &started;
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ENTER(attribute == 102 && device >= 40, 1);
    *value = !getenv("NO_VMM");
    return 0;
}
