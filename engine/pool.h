/* A persistent pool of threads that runs numbered tasks. */
#ifndef LLAMAKE_POOL_H
#define LLAMAKE_POOL_H

#include <stddef.h>

typedef struct Pool Pool;
typedef void Task(const void *job, size_t index, size_t thread);

/* `threads` counts the caller, who is thread 0. NULL if memory is short. */
Pool *pool_create(size_t threads);
void pool_destroy(Pool *pool);

/* Runs task(job, index, thread) for each index below `count`, and returns when all are done.
 * Each thread starts on its own run of consecutive indices. */
void pool_run(Pool *pool, Task *task, const void *job, size_t count);

/* In the child of a fork, starts threads in place of the parent's. Elsewhere does nothing. */
void pool_revive(Pool *pool);

#endif
