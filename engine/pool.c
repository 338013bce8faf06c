/* A job ends when its tasks are done, not when every thread has reported. A thread that the
 * system has set aside therefore delays nobody unless it holds a task: the others take its share.
 */
#define _POSIX_C_SOURCE 200809L
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CACHE_LINE = 128,
    SPINS = 200,   /* a few microseconds: the usual gap between two jobs */
    YIELDS = 2000, /* about a millisecond: the caller's work between two tokens */
};

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t share; /* unclaimed tasks: end << 32 | first */
    Pool *pool;
    pthread_t handle;
} Thread;

struct Pool {
    _Alignas(CACHE_LINE) atomic_size_t generation; /* counts jobs */
    Task *task;
    const void *job;
    atomic_bool stopping;
    _Alignas(CACHE_LINE) atomic_size_t unfinished;
    _Alignas(CACHE_LINE) atomic_size_t sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    pid_t process;
    size_t wanted, started;
    Thread threads[];
};

/* Spins at first, then offers the processor to whoever we may be waiting for. */
static void relax(size_t attempt) {
    if (attempt >= SPINS) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Owners take from the front and others from the back, so that an owner reads memory in order. */
static bool claim(Thread *owner, bool from_front, size_t *index) {
    uint64_t share = atomic_load(&owner->share), rest;
    do {
        uint32_t first = (uint32_t)share, end = (uint32_t)(share >> 32);
        if (first == end) return false;
        *index = from_front ? first : end - 1;
        rest = from_front ? share + 1 : share - ((uint64_t)1 << 32);
    } while (!atomic_compare_exchange_weak(&owner->share, &share, rest));
    return true;
}

/* The job's fields are read only after a claim: until that task is done, they cannot change. */
static void work(Pool *pool, size_t thread) {
    size_t done = 0, index;
    for (size_t i = 0; i < pool->wanted; i++) {
        Thread *owner = &pool->threads[(thread + i) % pool->wanted];
        for (; claim(owner, i == 0, &index); done++) pool->task(pool->job, index, thread);
    }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(Pool *pool, size_t seen) {
    for (size_t attempt = 0; attempt < SPINS + YIELDS; attempt++) {
        if (atomic_load(&pool->generation) != seen) return;
        relax(attempt);
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->generation) == seen) pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void announce_job(Pool *pool) {
    atomic_fetch_add(&pool->generation, 1);
    if (atomic_load(&pool->sleepers) == 0) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *serve(void *argument) {
    Thread *self = argument;
    Pool *pool = self->pool;
    for (;;) {
        size_t seen = atomic_load(&pool->generation);
        if (atomic_load(&pool->stopping)) return NULL;
        work(pool, (size_t)(self - pool->threads));
        await_job(pool, seen);
    }
}

/* If the system refuses a thread, the pool runs with those it has. */
static void start(Pool *pool, size_t threads) {
    memset(pool, 0, sizeof(Pool) + threads * sizeof(Thread));
    pool->process = getpid();
    pool->wanted = threads;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    sigset_t all, previous; /* signals such as Ctrl-C are for the caller's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pool->started = 1; pool->started < threads; pool->started++) {
        Thread *thread = &pool->threads[pool->started];
        thread->pool = pool;
        if (pthread_create(&thread->handle, NULL, serve, thread) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

Pool *pool_create(size_t threads) {
    Pool *pool = aligned_alloc(CACHE_LINE, sizeof(Pool) + threads * sizeof(Thread));
    if (pool) start(pool, threads);
    return pool;
}

void pool_revive(Pool *pool) {
    if (pool->process != getpid()) start(pool, pool->wanted);
}

void pool_destroy(Pool *pool) {
    if (pool && pool->process == getpid()) {
        atomic_store(&pool->stopping, true);
        announce_job(pool);
        for (size_t i = 1; i < pool->started; i++) pthread_join(pool->threads[i].handle, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    free(pool);
}

void pool_run(Pool *pool, Task *task, const void *job, size_t count) {
    if (count <= 1 || pool->started == 1) {
        for (size_t index = 0; index < count; index++) task(job, index, 0);
        return;
    }
    pool->task = task;
    pool->job = job;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    for (size_t i = 0; i < pool->started; i++) {
        uint64_t first = count * i / pool->started, end = count * (i + 1) / pool->started;
        atomic_store_explicit(&pool->threads[i].share, end << 32 | first, memory_order_release);
    }
    announce_job(pool);
    work(pool, 0);
    for (size_t attempt = 0; atomic_load(&pool->unfinished) != 0; attempt++) relax(attempt);
}
