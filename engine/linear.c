/* Matrix products: prepares each token's input once, then shares out panels of rows.
 *
 * Each thread gets an equal, consecutive share of the panels. A panel on the border of two shares
 * is cut: between tokens if there are many, else between rows. A large batch is first split into
 * groups of tokens, each with panels of its own, so that activations stay in one core's cache. */
#include "state.h"

enum {
    SLICES = PANEL_ROWS / MAX_LANES, /* into which a panel can be cut */
    MANY_TOKENS = SLICES * TOKEN_RUN,
    GROUP_TOKENS = 128, /* enough that unpacking the weights once more costs little */
};

typedef struct {
    const Pass *pass;
    const Linear *linear, *next;
    float *out;
    Input inputs[N_PRODUCTS]; /* `data` is NULL for a kind that no matrix needs */
    size_t n_tokens, groups, threads;
    size_t share_panels; /* the most that one share touches; each is a task */
} Job;

/* With SWIGLU, the second matrix goes along with the first and adds no outputs. */
static size_t count_matrices(const Linear *linear) { return linear->matrices[2] ? 3 : 1; }

static size_t count_panels(const Linear *linear) {
    size_t panels = 0;
    for (size_t i = 0; i < count_matrices(linear); i++)
        panels += ceil_div(linear->matrices[i]->rows, PANEL_ROWS);
    return panels;
}

static size_t slice_token(const Job *job, size_t group, size_t slice) {
    size_t runs = ceil_div(job->n_tokens, TOKEN_RUN);
    size_t run = runs * (group * SLICES + slice) / (job->groups * SLICES);
    return min_size(run * TOKEN_RUN, job->n_tokens);
}

/* The step-th panel of a thread's share, and the index of its matrix. It may have no rows. */
static Panel find_panel(const Job *job, const Linear *linear, size_t share, size_t step,
                        size_t *matrix) {
    size_t panels = count_panels(linear), all = job->groups * panels * SLICES;
    size_t share_first = all * share / job->threads, share_end = all * (share + 1) / job->threads;
    size_t index = share_first / SLICES + step, start = index * SLICES, group = index / panels;
    *matrix = 0;
    if (start >= share_end) return (Panel){0};
    size_t first = max_size(share_first, start) - start, end = min_size(share_end - start, SLICES);
    for (index %= panels; index * PANEL_ROWS >= linear->matrices[*matrix]->rows; ++*matrix)
        index -= ceil_div(linear->matrices[*matrix]->rows, PANEL_ROWS);

    Panel panel = {.first = index * PANEL_ROWS,
                   .end = (index + 1) * PANEL_ROWS,
                   .n_tokens = job->n_tokens,
                   .once = job->pass->core->read_once};
    if (job->n_tokens >= MANY_TOKENS) {
        panel.first_token = slice_token(job, group, first);
        panel.n_tokens = slice_token(job, group, end) - panel.first_token;
    } else {
        panel.end = panel.first + end * MAX_LANES;
        panel.first += first * MAX_LANES;
    }
    panel.end = min_size(panel.end, linear->matrices[*matrix]->rows);
    return panel;
}

static Span find_weights(const Matrix *matrix, const Panel *panel) {
    size_t first = min_size(panel->first, panel->end), stride = row_bytes(matrix);
    return (Span){matrix->data + first * stride, (panel->end - first) * stride};
}

/* What a thread reads after the step-th panel of its share, in this product or the next. */
static Span find_next(const Job *job, size_t share, size_t step) {
    const Linear *linear = job->linear;
    size_t matrix;
    Panel panel = find_panel(job, linear, share, step + 1, &matrix);
    if (panel.end == 0) panel = find_panel(job, linear = job->next, share, 0, &matrix);
    return find_weights(linear->matrices[matrix], &panel);
}

static void multiply(const Job *job, const Matrix *matrix, const Panel *panel, float *out,
                     const Workspace *workspace) {
    ProductKind kind = product_kind(matrix);
    job->pass->core->kernels->products[kind].multiply(matrix, panel, &job->inputs[kind], out,
                                                      workspace->scratch);
}

static void combine(const Job *job, size_t matrix, const Panel *panel, const float *first,
                    const float *second) {
    const Kernels *kernels = job->pass->core->kernels;
    const Linear *linear = job->linear;
    size_t width = 0, column = panel->first, count = panel->end - panel->first;
    for (size_t i = 0; i < count_matrices(linear); i++) {
        width += linear->matrices[i]->rows;
        if (i < matrix) column += linear->matrices[i]->rows;
    }
    float *out = job->out + panel->first_token * width + column;
    for (size_t t = 0; t < panel->n_tokens; t++, first += PANEL_ROWS, second += PANEL_ROWS) {
        /* Short pieces so far apart are beyond the processor's own prefetching. */
        if (t + TOKEN_RUN < panel->n_tokens)
            for (size_t i = 0; i < count; i += MAX_LANES)
                __builtin_prefetch(out + (t + TOKEN_RUN) * width + i, 1);
        switch (linear->combine) {
        case STORE: memcpy(out + t * width, first, count * sizeof(float)); break;
        case ADD: kernels->blend(out + t * width, 1, first, 1, count); break;
        case SWIGLU: kernels->swiglu(out + t * width, first, second, count); break;
        }
    }
}

static void run_panel(const void *argument, size_t task, size_t thread) {
    const Job *job = argument;
    const Workspace *workspace = &job->pass->core->workspaces[thread];
    size_t share = task / job->share_panels, step = task % job->share_panels, index;
    Panel panel = find_panel(job, job->linear, share, step, &index);
    if (panel.first >= panel.end || panel.n_tokens == 0) return;

    const Matrix *const *matrices = job->linear->matrices;
    Span next = find_next(job, share, step);
    bool gated = job->linear->combine == SWIGLU;
    float *first = workspace->panel,
          *second = first + round_up(panel.n_tokens, TOKEN_RUN) * PANEL_ROWS;
    panel.next = gated ? find_weights(matrices[1], &panel) : next;
    multiply(job, matrices[index], &panel, first, workspace);
    panel.next = next;
    if (gated) multiply(job, matrices[1], &panel, second, workspace);
    combine(job, index, &panel, first, second);
}

static void prepare_token(const void *argument, size_t token, const Workspace *workspace) {
    const Job *job = argument;
    const Kernels *kernels = job->pass->core->kernels;
    const Model *model = job->pass->core->model;
    const float *values = job->linear->read(job->pass, token, workspace);
    if (job->linear->norm) {
        kernels->rms_norm(workspace->row, values, job->linear->norm, model->dim, model->norm_eps);
        values = workspace->row;
    }
    for (size_t kind = 0; kind < N_PRODUCTS; kind++)
        if (job->inputs[kind].data)
            kernels->products[kind].prepare(&job->inputs[kind], token - job->pass->first, values);
}

void run_linear(const Pass *pass, const Linear *linear, const Linear *next, float *out) {
    size_t n_tokens = pass->end - pass->first, threads = pass->core->threads;
    Job job = {.pass = pass,
               .linear = linear,
               .next = next,
               .out = out,
               .n_tokens = n_tokens,
               .threads = threads};
    job.groups = max_size(1, min_size(threads, n_tokens / GROUP_TOKENS));
    job.share_panels = ceil_div(job.groups * count_panels(linear), threads) + 1;
    for (size_t i = 0; i < 3 && linear->matrices[i]; i++) {
        ProductKind kind = product_kind(linear->matrices[i]);
        job.inputs[kind] =
            (Input){n_tokens, linear->matrices[i]->columns, pass->core->inputs[kind]};
    }
    for_each_token(pass, prepare_token, &job);
    pool_run(pass->core->pool, run_panel, &job, threads * job.share_panels);
}
