/* RoPE, the KV cache and attention.
 *
 * A query meets the cache one page at a time, and the pages' partial softmaxes are merged in
 * order. Pages start at fixed positions, so the result is the same however the work is shared. */
#include <math.h>

#include "state.h"

static size_t cache_item_bytes(const Model *model) { return model->half_cache ? 2 : 4; }

static size_t head_page_bytes(const Model *model) {
    return (2 * PAGE_POSITIONS * model->head_size + KEY_RUN) * cache_item_bytes(model);
}

size_t core_page_bytes(const Model *model) {
    return model->n_layers * model->n_kv_heads * head_page_bytes(model);
}

static HeadPage head_page(const Pass *pass, size_t page, size_t kv_head) {
    const Model *model = pass->core->model;
    size_t index = pass->layer * model->n_kv_heads + kv_head;
    uint8_t *keys = pass->batch->pages[page] + index * head_page_bytes(model);
    uint8_t *values = keys + PAGE_POSITIONS * model->head_size * cache_item_bytes(model);
    return (HeadPage){keys, values, model->head_size, model->half_cache};
}

static size_t group_size(const Model *model) { return model->n_heads / model->n_kv_heads; }

/* A KV head's queries are numbered token * group_size + head within the group. */
static float *query_row(const Pass *pass, size_t kv_head, size_t row) {
    const Model *model = pass->core->model;
    size_t rows = pass->batch->n_tokens * group_size(model);
    return pass->core->queries + (kv_head * rows + row) * model->head_size;
}

/* The angle is rounded to float32, as it was when these models were trained. */
static void compute_rotation(const void *job, size_t token, const Workspace *workspace) {
    (void)workspace;
    const Pass *pass = job;
    size_t pairs = pass->core->model->head_size / 2;
    float *cosines = pass->core->rotations + token * 2 * pairs, *sines = cosines + pairs;
    for (size_t i = 0; i < pairs; i++) {
        float angle =
            (float)(pass->batch->position + token) * pass->core->model->rope_frequencies[i];
        cosines[i] = cosf(angle);
        sines[i] = sinf(angle);
    }
}

void compute_rotations(const Pass *pass) { for_each_token(pass, compute_rotation, pass); }

/* Each pair ends up at (i, i + pairs). Scores do not care, as queries and keys agree. */
static inline void rotate(float *restrict out, const float *restrict head, const float *rotation,
                          size_t pairs, size_t step, size_t partner, float scale) {
    for (size_t i = 0; i < pairs; i++) {
        float a = head[i * step] * scale, b = head[i * step + partner] * scale;
        out[i] = a * rotation[i] - b * rotation[pairs + i];
        out[pairs + i] = a * rotation[pairs + i] + b * rotation[i];
    }
}

static void position_head(const Core *core, size_t token, float *out, float *head,
                          const float *norm, float scale) {
    const Model *model = core->model;
    const float *rotation = core->rotations + token * model->head_size;
    size_t pairs = model->head_size / 2;
    if (norm) core->kernels->rms_norm(head, head, norm, model->head_size, model->norm_eps);
    if (model->rope_interleaved) rotate(out, head, rotation, pairs, 2, 1, scale);
    else rotate(out, head, rotation, pairs, 1, pairs, scale);
}

static void cache_head(const Kernels *kernels, HeadPage page, size_t slot, const float *key,
                       const float *value, uint16_t *spare) {
    size_t first = key_index(&page, slot, 0), size = page.head_size;
    if (page.half) {
        kernels->to_half(spare, key, size);
        for (size_t i = 0; i < size; i++) ((uint16_t *)page.keys)[first + i * KEY_RUN] = spare[i];
        kernels->to_half((uint16_t *)page.values + slot * size, value, size);
    } else {
        for (size_t i = 0; i < size; i++) ((float *)page.keys)[first + i * KEY_RUN] = key[i];
        memcpy((float *)page.values + slot * size, value, size * sizeof(float));
    }
}

static void store_token(const void *job, size_t token, const Workspace *workspace) {
    const Pass *pass = job;
    const Core *core = pass->core;
    const Model *model = core->model;
    const Layer *w = &model->layers[pass->layer];
    size_t size = model->head_size, group = group_size(model);
    size_t position = pass->batch->position + token;
    float *q = core->wide + token * qkv_dim(model), *k = q + w->attn_q.rows,
          *v = k + w->attn_k.rows;

    if (w->attn_q_bias) core->kernels->blend(q, 1, w->attn_q_bias, 1, w->attn_q.rows);
    if (w->attn_k_bias) core->kernels->blend(k, 1, w->attn_k_bias, 1, w->attn_k.rows);
    if (w->attn_v_bias) core->kernels->blend(v, 1, w->attn_v_bias, 1, w->attn_v.rows);
    float scale = 1 / sqrtf((float)size);
    for (size_t kv_head = 0; kv_head < model->n_kv_heads; kv_head++, k += size, v += size) {
        float *query = query_row(pass, kv_head, token * group);
        for (size_t i = 0; i < group; i++, q += size, query += size)
            position_head(core, token, query, q, w->attn_q_norm, scale);
        position_head(core, token, workspace->row, k, w->attn_k_norm, 1);
        cache_head(core->kernels, head_page(pass, position / PAGE_POSITIONS, kv_head),
                   position % PAGE_POSITIONS, workspace->row, v, workspace->scratch);
    }
}

void store_qkv(const Pass *pass) { for_each_token(pass, store_token, pass); }

static size_t first_visible(const Pass *pass, size_t token) {
    size_t end = pass->batch->position + token + 1, window = pass->core->model->sliding_window;
    return window && window < end ? end - window : 0;
}

static size_t first_page(const Pass *pass, size_t token) {
    return first_visible(pass, token) / PAGE_POSITIONS;
}

static size_t end_page(const Pass *pass, size_t token) {
    return (pass->batch->position + token) / PAGE_POSITIONS + 1;
}

static size_t slot_within(size_t page, size_t position) {
    size_t start = page * PAGE_POSITIONS;
    return position < start ? 0 : min_size(position - start, PAGE_POSITIONS);
}

/* A few tokens make too few tasks, so each page becomes a task with partials of its own. */
static size_t count_splits(const Pass *pass) {
    size_t n_tokens = pass->end - pass->first;
    size_t pages = end_page(pass, pass->end - 1) - first_page(pass, pass->first);
    return n_tokens <= 2 * TOKEN_RUN && n_tokens * pages <= MAX_BATCH ? pages : 1;
}

static Partial *partial_at(const Pass *pass, size_t split, size_t kv_head, size_t row) {
    const Model *model = pass->core->model;
    size_t group = group_size(model), rows = (pass->end - pass->first) * group;
    size_t index = (split * model->n_kv_heads + kv_head) * rows + row - pass->first * group;
    return (Partial *)(pass->core->partials + index * partial_bytes(model));
}

/* A total of 0 marks a partial that has seen nothing. */
static void merge(const Core *core, Partial *into, float peak, float total, const float *sums) {
    size_t size = core->model->head_size;
    if (total == 0) return;
    if (into->total == 0) {
        into->peak = peak;
        into->total = total;
        memcpy(into->sums, sums, size * sizeof(float));
        return;
    }
    bool higher = peak > into->peak;
    float ratio = expf(-fabsf(peak - into->peak)), own = higher ? ratio : 1,
          other = higher ? 1 : ratio;
    core->kernels->blend(into->sums, own, sums, other, size);
    into->total = into->total * own + total * other;
    if (higher) into->peak = peak;
}

static size_t count_row_runs(const Pass *pass) {
    return ceil_div((pass->end - pass->first) * group_size(pass->core->model), QUERY_ROWS);
}

static void attend_rows(const void *job, size_t index, size_t thread) {
    const Pass *pass = job;
    const Core *core = pass->core;
    const Workspace *workspace = &core->workspaces[thread];
    size_t group = group_size(core->model), splits = count_splits(pass),
           heads = core->model->n_kv_heads;
    size_t kv_head = index % heads, split = index / heads % splits;
    size_t first_row = pass->first * group + index / heads / splits * QUERY_ROWS;
    size_t n_rows = min_size(QUERY_ROWS, pass->end * group - first_row);
    size_t page = first_page(pass, splits > 1 ? pass->first : first_row / group) + split;
    size_t end = splits > 1 ? page + 1 : end_page(pass, (first_row + n_rows - 1) / group);

    View views[QUERY_ROWS];
    Partial *partials[QUERY_ROWS];
    for (size_t r = 0; r < n_rows; r++) {
        partials[r] = partial_at(pass, split, kv_head, first_row + r);
        partials[r]->total = 0;
    }
    for (; page < end; page++) {
        for (size_t r = 0; r < n_rows; r++) {
            size_t token = (first_row + r) / group;
            views[r].first = slot_within(page, first_visible(pass, token));
            views[r].end = slot_within(page, pass->batch->position + token + 1);
        }
        HeadPage head = head_page(pass, page, kv_head);
        core->kernels->attend(&head, query_row(pass, kv_head, first_row), n_rows, views,
                              workspace->sums, workspace->scratch);
        for (size_t r = 0; r < n_rows; r++)
            merge(core, partials[r], views[r].peak, views[r].total,
                  workspace->sums + r * sums_stride(head.head_size));
    }
}

void attend(const Pass *pass) {
    size_t tasks = pass->core->model->n_kv_heads * count_splits(pass) * count_row_runs(pass);
    pool_run(pass->core->pool, attend_rows, pass, tasks);
}

const float *read_attention(const Pass *pass, size_t token, const Workspace *workspace) {
    const Model *model = pass->core->model;
    size_t group = group_size(model), splits = count_splits(pass);
    for (size_t head = 0; head < model->n_heads; head++) {
        size_t kv_head = head / group, row = token * group + head % group;
        Partial *all = partial_at(pass, 0, kv_head, row);
        for (size_t split = 1; split < splits; split++) {
            const Partial *next = partial_at(pass, split, kv_head, row);
            merge(pass->core, all, next->peak, next->total, next->sums);
        }
        float *out = workspace->row + head * model->head_size, scale = 1 / all->total;
        for (size_t i = 0; i < model->head_size; i++) out[i] = all->sums[i] * scale;
    }
    return workspace->row;
}
