/* What a core holds between calls, and the steps that the forward pass is made of. */
#ifndef LLAMAKE_STATE_H
#define LLAMAKE_STATE_H

#include "kernels.h"
#include "pool.h"

/* One thread's buffers. */
typedef struct {
    void *scratch; /* the kernels' */
    float *row;    /* (the widest activation) */
    float *panel;  /* (2, MAX_BATCH, PANEL_ROWS) */
    float *sums;   /* (QUERY_ROWS, sums_stride) */
} Workspace;

/* A softmax over some of the pages, not yet divided by its total. */
typedef struct {
    float peak, total;
    float sums[]; /* (head_size) */
} Partial;

struct Core {
    const Model *model;
    const Kernels *kernels;
    Pool *pool;
    size_t threads;
    bool read_once; /* see Panel */
    void *memory;   /* holds all that follows */
    Workspace *workspaces;
    float *x;                 /* (MAX_BATCH, dim): the residual stream */
    float *wide;              /* (MAX_BATCH, hidden_dim), or q, k and v of each token in turn */
    float *rotations;         /* (MAX_BATCH, head_size): RoPE's cosines, then its sines */
    float *queries;           /* (n_kv_heads, n_tokens, heads of a group, head_size) */
    uint8_t *partials;        /* (MAX_BATCH, n_heads) of Partial */
    void *inputs[N_PRODUCTS]; /* the next matrices' Input */
};

/* The tokens [first, end) of a batch, on their way through one layer. */
typedef struct {
    const Core *core;
    const Batch *batch;
    size_t layer, first, end;
} Pass;

static inline size_t partial_bytes(const Model *model) {
    return sizeof(Partial) + model->head_size * sizeof(float);
}

static inline size_t qkv_dim(const Model *model) {
    return (model->n_heads + 2 * model->n_kv_heads) * model->head_size;
}

/* Calls step(job, token, workspace) for each token of the pass, on the pool. */
typedef void TokenStep(const void *job, size_t token, const Workspace *workspace);
void for_each_token(const Pass *pass, TokenStep *step, const void *job);

/* linear.c */

typedef enum {
    STORE,  /* the matrices' outputs, one after the other */
    ADD,    /* to what is there */
    SWIGLU, /* of two matrices' outputs */
} Combine;

typedef struct {
    /* The input of each token is read(pass, token, workspace), normalized if `norm` is given. */
    const float *(*read)(const Pass *pass, size_t token, const Workspace *workspace);
    const float *norm;
    const Matrix *matrices[3]; /* of one width: one, three, or two for SWIGLU */
    Combine combine;
} Linear;

/* `out` is the row of the pass's first token. The start of `next` is fetched from memory early. */
void run_linear(const Pass *pass, const Linear *linear, const Linear *next, float *out);

/* attention.c */

void compute_rotations(const Pass *pass);
/* Takes q, k and v from `wide`; leaves the queries in `queries` and the rest in the cache. */
void store_qkv(const Pass *pass);
void attend(const Pass *pass);
/* The result of `attend` for one token: (n_heads, head_size). */
const float *read_attention(const Pass *pass, size_t token, const Workspace *workspace);

#endif
