#include "state.h"

#include <stdlib.h>

enum { ALIGNMENT = 128, CACHE_BYTES_PER_THREAD = 16 << 20 };

static void *carve(uintptr_t *cursor, size_t bytes) {
    void *start = (void *)*cursor;
    *cursor += round_up(bytes, ALIGNMENT);
    return start;
}

static float *carve_floats(uintptr_t *cursor, size_t count) {
    return carve(cursor, count * sizeof(float));
}

/* Lays the buffers out from `cursor` and returns their end. From 0, it only measures them. */
static uintptr_t lay_out(Core *core, uintptr_t cursor) {
    const Model *model = core->model;
    size_t wide = max_size(model->hidden_dim, qkv_dim(model));
    size_t widest = max_size(wide, model->dim);
    core->workspaces = carve(&cursor, core->threads * sizeof(Workspace));
    core->x = carve_floats(&cursor, MAX_BATCH * model->dim);
    core->wide = carve_floats(&cursor, MAX_BATCH * wide);
    core->rotations = carve_floats(&cursor, MAX_BATCH * model->head_size);
    core->queries =
        carve_floats(&cursor, (MAX_BATCH * model->n_heads + TOKEN_RUN) * model->head_size);
    core->partials = carve(&cursor, MAX_BATCH * model->n_heads * partial_bytes(model));
    for (size_t kind = 0; kind < N_PRODUCTS; kind++)
        core->inputs[kind] = carve(&cursor, input_bytes(MAX_BATCH, widest));
    for (size_t thread = 0; thread < core->threads; thread++) {
        Workspace workspace;
        workspace.scratch = carve(&cursor, scratch_bytes(widest));
        workspace.row = carve_floats(&cursor, widest);
        workspace.panel = carve_floats(&cursor, 2 * round_up(MAX_BATCH, TOKEN_RUN) * PANEL_ROWS);
        workspace.sums = carve_floats(&cursor, QUERY_ROWS * sums_stride(model->head_size));
        if (core->workspaces) core->workspaces[thread] = workspace;
    }
    return cursor;
}

/* Whether the weights will have left the caches by the time that the next token needs them. */
static bool outgrows_caches(const Model *model, size_t threads) {
    const Matrix *gate = &model->layers[0].ffn_gate;
    size_t feed_forward_bytes = model->n_layers * 3 * gate->rows * row_bytes(gate);
    return feed_forward_bytes / threads > CACHE_BYTES_PER_THREAD;
}

Core *core_create(const Model *model, size_t instruction_set, size_t threads) {
    Core *core = malloc(sizeof(Core));
    if (!core) return NULL;
    *core = (Core){.model = model, .kernels = find_kernels(instruction_set), .threads = threads};
    core->read_once = prefers_non_temporal() && outgrows_caches(model, threads);
    /* Sized for the largest batch, but the system gives pages only to what gets used. */
    core->memory = calloc(lay_out(core, 0) + ALIGNMENT, 1);
    core->pool = pool_create(threads);
    if (!core->kernels || !core->memory || !core->pool) {
        core_destroy(core);
        return NULL;
    }
    lay_out(core, round_up((uintptr_t)core->memory, ALIGNMENT));
    return core;
}

void core_destroy(Core *core) {
    pool_destroy(core->pool);
    free(core->memory);
    free(core);
}

typedef struct {
    const Pass *pass;
    TokenStep *step;
    const void *job;
} TokenJob;

static void run_tokens(const void *argument, size_t index, size_t thread) {
    const TokenJob *job = argument;
    const Pass *pass = job->pass;
    size_t first = pass->first + index * TOKEN_RUN, end = min_size(first + TOKEN_RUN, pass->end);
    for (size_t token = first; token < end; token++)
        job->step(job->job, token, &pass->core->workspaces[thread]);
}

void for_each_token(const Pass *pass, TokenStep *step, const void *job) {
    size_t runs = ceil_div(pass->end - pass->first, TOKEN_RUN);
    pool_run(pass->core->pool, run_tokens, &(TokenJob){pass, step, job}, runs);
}
