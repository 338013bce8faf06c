/* The inference core's public interface.
 *
 * The caller owns the weights and the KV cache, and has checked every size and token id.
 * A token's logits depend on neither the number of threads nor the batch it arrives in. */
#ifndef LLAMAKE_CORE_H
#define LLAMAKE_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TYPE_F32,
    TYPE_F16,
    TYPE_BF16,
    TYPE_Q8_0,
    TYPE_Q4_0,
    TYPE_Q6_K,
    TYPE_Q8_GROUPED /* llama2.c's version 2: int8 values, with float32 scales kept apart */
} WeightType;

typedef struct {
    WeightType type;
    size_t rows, columns; /* outputs, inputs */
    const uint8_t *data;
    const uint8_t *scales; /* TYPE_Q8_GROUPED only: one for each `group_size` values */
    size_t group_size;
} Matrix;

typedef struct {
    Matrix attn_q, attn_k, attn_v, attn_output, ffn_gate, ffn_up, ffn_down;
    const float *attn_norm, *ffn_norm;                    /* (dim) */
    const float *attn_q_bias, *attn_k_bias, *attn_v_bias; /* (rows of the matrix), or NULL */
    const float *attn_q_norm, *attn_k_norm;               /* (head_size), or NULL */
} Layer;

typedef struct {
    size_t dim, hidden_dim, n_layers, n_heads, n_kv_heads, head_size, vocab_size;
    size_t sliding_window; /* positions that a token sees, itself included; 0 for all */
    float norm_eps;
    bool rope_interleaved;         /* pairs are (0, 1), not (0, head_size / 2) */
    const float *rope_frequencies; /* (head_size / 2) radians per position */
    bool half_cache;               /* keys and values are kept as float16 */
    Matrix token_embd, output;
    const float *output_norm; /* (dim) */
    const Layer *layers;
} Model;

enum { MAX_BATCH = 512, PAGE_POSITIONS = 256, PAGE_ALIGNMENT = 64 };

typedef struct {
    const int32_t *tokens;
    size_t n_tokens;       /* 1 to MAX_BATCH */
    size_t position;       /* of the first token */
    uint8_t *const *pages; /* the KV cache, zeroed when new, reaching to the last token */
    size_t n_logits;       /* how many of the last tokens need logits */
    float *logits;         /* (n_logits, vocab_size) */
} Batch;

typedef struct Core Core;

/* The instruction sets that this processor runs, slowest first. NULL past the last. */
const char *core_instruction_set(size_t index);

/* NULL if memory is short. `model` must outlive the core. */
Core *core_create(const Model *model, size_t instruction_set, size_t threads);
void core_destroy(Core *core);

/* The size of a page: PAGE_POSITIONS keys and values of every layer. */
size_t core_page_bytes(const Model *model);

/* Takes a batch through layers [first_layer, end_layer). Consecutive calls cover all layers; a
 * caller splits a long pass so that it can be interrupted. One call at a time for each core. */
void core_forward(Core *core, const Batch *batch, size_t first_layer, size_t end_layer);

/* Draws from the likeliest tokens that together hold `top_p` of softmax(logits / temperature).
 * `weights` is scratch for `count` floats. The same seed gives the same token.
 * Returns `count` if a logit is NaN or the largest is infinite. */
size_t core_sample(size_t instruction_set, const float *logits, float *weights, size_t count,
                   float temperature, float top_p, uint64_t seed);

#endif
