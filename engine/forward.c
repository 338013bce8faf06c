/* The forward pass, for every weight type, batch size and instruction set. */
#include "state.h"

static const float *read_residual(const Pass *pass, size_t token, const Workspace *workspace) {
    (void)workspace;
    return pass->core->x + token * pass->core->model->dim;
}

static const float *read_hidden(const Pass *pass, size_t token, const Workspace *workspace) {
    (void)workspace;
    return pass->core->wide + (token - pass->first) * pass->core->model->hidden_dim;
}

static void embed(const void *job, size_t token, const Workspace *workspace) {
    (void)workspace;
    const Pass *pass = job;
    const Model *model = pass->core->model;
    size_t id = (size_t)pass->batch->tokens[token];
    decode_row(&model->token_embd, id, pass->core->x + token * model->dim);
}

/* The product that opens a layer, or after the last layer the one that gives the logits. */
static Linear opening(const Model *model, size_t layer) {
    if (layer == model->n_layers)
        return (Linear){read_residual, model->output_norm, {&model->output}, STORE};
    const Layer *w = &model->layers[layer];
    return (Linear){read_residual, w->attn_norm, {&w->attn_q, &w->attn_k, &w->attn_v}, STORE};
}

static void run_layer(Pass pass) {
    const Model *model = pass.core->model;
    const Layer *w = &model->layers[pass.layer];
    Linear qkv = opening(model, pass.layer), following = opening(model, pass.layer + 1);
    Linear mix = {read_attention, NULL, {&w->attn_output}, ADD};
    Linear widen = {read_residual, w->ffn_norm, {&w->ffn_gate, &w->ffn_up}, SWIGLU};
    Linear narrow = {read_hidden, NULL, {&w->ffn_down}, ADD};

    run_linear(&pass, &qkv, &mix, pass.core->wide);
    store_qkv(&pass);

    /* The last layer's output feeds nothing but the logits. */
    if (pass.layer + 1 == model->n_layers) pass.first = pass.end - pass.batch->n_logits;
    if (pass.first == pass.end) return;
    float *x = pass.core->x + pass.first * model->dim;

    attend(&pass);
    run_linear(&pass, &mix, &widen, x);

    run_linear(&pass, &widen, &narrow, pass.core->wide);
    run_linear(&pass, &narrow, &following, x);
}

void core_forward(Core *core, const Batch *batch, size_t first_layer, size_t end_layer) {
    const Model *model = core->model;
    Pass pass = {core, batch, first_layer, 0, batch->n_tokens};
    pool_revive(core->pool);
    if (first_layer == 0) {
        for_each_token(&pass, embed, &pass);
        compute_rotations(&pass);
    }
    for (; pass.layer < end_layer; pass.layer++) run_layer(pass);
    if (end_layer == model->n_layers && batch->n_logits > 0) {
        pass.first = pass.end - batch->n_logits;
        Linear output = opening(model, model->n_layers), again = opening(model, 0);
        run_linear(&pass, &output, &again, batch->logits);
    }
}
