/* Prints how many bytes a second the given number of threads can read from memory: the best of
 * several ways of reading, each taken at its median. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 1 << 30, LINE = 64, PASSES = 7, MAX_THREADS = 1024 };

/* Reading one word moves its whole line, at no cost in arithmetic on any instruction set. */
typedef struct {
    uint64_t word, rest[LINE / sizeof(uint64_t) - 1];
} Line;

typedef struct {
    size_t streams, lookahead; /* in lines; 0 for no prefetch */
    bool non_temporal;
} Way;

static const Way WAYS[] = {{1, 0, false}, {1, 32, false}, {1, 64, true}, {1, 128, true},
                           {4, 0, false}, {4, 32, false}, {4, 32, true}};

typedef struct {
    const Line *start;
    size_t lines;
    Way way;
    uint64_t sum;
    pthread_t handle;
} Reader;

/* Streams are a little less than a power of two apart, or they would share cache sets. */
static size_t stream_lines(const Reader *reader) {
    return reader->lines / reader->way.streams - 197;
}

static void *read_lines(void *argument) {
    Reader *reader = argument;
    const Way way = reader->way;
    size_t length = stream_lines(reader);
    uint64_t sum = 0;
    for (size_t stream = 0, i = 0; i < length; stream = 0, i++)
        for (const Line *at = reader->start + i; stream < way.streams; stream++, at += length) {
            if (way.non_temporal) __builtin_prefetch(at + way.lookahead, 0, 0);
            else if (way.lookahead) __builtin_prefetch(at + way.lookahead);
            sum ^= at->word;
        }
    reader->sum = sum;
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double one_pass(const Line *memory, size_t threads, Way way) {
    static Reader readers[MAX_THREADS];
    size_t lines = BYTES / LINE / threads;
    double started = now();
    for (size_t t = 0; t < threads; t++) {
        readers[t] = (Reader){.start = memory + t * lines, lines, way};
        if (t > 0 && pthread_create(&readers[t].handle, NULL, read_lines, &readers[t])) exit(1);
    }
    read_lines(&readers[0]);
    for (size_t t = 1; t < threads; t++) pthread_join(readers[t].handle, NULL);
    return (double)(threads * way.streams * stream_lines(readers) * LINE) / (now() - started);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    Line *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (threads < 1 || threads > MAX_THREADS || memory == MAP_FAILED) return 1;
#ifdef MADV_HUGEPAGE
    madvise(memory, BYTES, MADV_HUGEPAGE);
#endif
    memset(memory, 1, BYTES);
    double best = 0;
    for (size_t way = 0; way < sizeof WAYS / sizeof *WAYS; way++) {
        double rates[PASSES];
        for (size_t i = 0; i < PASSES; i++) rates[i] = one_pass(memory, threads, WAYS[way]);
        qsort(rates, PASSES, sizeof *rates, ascending);
        if (rates[PASSES / 2] > best) best = rates[PASSES / 2];
    }
    printf("%.0f\n", best);
}
