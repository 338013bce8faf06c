/* Matrix products: prepares each token's input once, then shares out panels of rows. */
#include "state.h"

typedef struct {
    const Pass *pass;
    Linear linear;
    Input inputs[N_PRODUCTS]; /* `data` is NULL for a kind that no matrix needs */
    size_t width;             /* of a token's output */
} Job;

static void prepare_token(const void *argument, size_t token, const Workspace *workspace) {
    const Job *job = argument;
    const Core *core = job->pass->core;
    const float *values = job->linear.read(job->pass, token, workspace);
    if (job->linear.norm) {
        const Model *model = core->model;
        core->kernels->rms_norm(workspace->row, values, job->linear.norm, model->dim, model->norm_eps);
        values = workspace->row;
    }
    for (size_t kind = 0; kind < N_PRODUCTS; kind++)
        if (job->inputs[kind].data)
            core->kernels->products[kind].prepare(&job->inputs[kind], token - job->pass->first, values);
}

static void run_panel(const void *argument, size_t panel, size_t thread) {
    const Job *job = argument;
    const Kernels *kernels = job->pass->core->kernels;
    const Workspace *workspace = &job->pass->core->workspaces[thread];
    const Matrix *const *matrix = job->linear.matrices;
    float *out = job->linear.out;
    for (; panel * PANEL_ROWS >= (*matrix)->rows; matrix++) {
        panel -= ceil_div((*matrix)->rows, PANEL_ROWS);
        out += (*matrix)->rows;
    }
    size_t first_row = panel * PANEL_ROWS, n_rows = min_size(PANEL_ROWS, (*matrix)->rows - first_row);
    size_t n_tokens = job->pass->end - job->pass->first;
    float *results[2] = {workspace->panel, workspace->panel + round_up(n_tokens, TOKEN_RUN) * PANEL_ROWS};

    for (size_t i = 0; i < (job->linear.combine == SWIGLU ? 2 : 1); i++) {
        ProductKind kind = product_kind(matrix[i]);
        kernels->products[kind].multiply(matrix[i], first_row, n_rows, &job->inputs[kind],
                                         results[i], workspace->scratch);
    }
    for (size_t token = 0; token < n_tokens; token++) {
        float *to = out + token * job->width + first_row;
        const float *from = results[0] + token * PANEL_ROWS;
        switch (job->linear.combine) {
        case STORE: memcpy(to, from, n_rows * sizeof(float)); break;
        case ADD: kernels->blend(to, 1, from, 1, n_rows); break;
        case SWIGLU: kernels->swiglu(to, from, results[1] + token * PANEL_ROWS, n_rows); break;
        }
    }
}

void linear(const Pass *pass, Linear linear) {
    Job job = {.pass = pass, .linear = linear};
    size_t panels = 0;
    for (size_t i = 0; i < 3 && linear.matrices[i]; i++) {
        const Matrix *matrix = linear.matrices[i];
        ProductKind kind = product_kind(matrix);
        job.inputs[kind] = (Input){pass->end - pass->first, matrix->columns, pass->core->inputs[kind]};
        if (i > 0 && linear.combine == SWIGLU) break;
        job.width += matrix->rows;
        panels += ceil_div(matrix->rows, PANEL_ROWS);
    }
    for_each_token(pass, prepare_token, &job);
    pool_run(pass->core->pool, run_panel, &job, panels);
}
