/* The table behind which each instruction set keeps its arithmetic. */
#ifndef LLAMAKE_KERNELS_H
#define LLAMAKE_KERNELS_H

#include "weights.h"

enum {
    MAX_LANES = 16,     /* floats in the widest vector */
    PANEL_ROWS = 64,    /* most rows in one call of `multiply` */
    QUERY_ROWS = 48,    /* most queries in one call of `attend` */
    KEY_RUN = 64,       /* positions whose keys are stored side by side */
    TOKEN_RUN = 12,     /* every tile's number of tokens divides this */
    FLOAT_CHUNK = 1024, /* columns of a panel that are widened to float32 at a time */
};

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

/* The activations of a batch, laid out as one Product wants them. */
typedef struct {
    size_t n_tokens, columns;
    void *data; /* input_bytes(n_tokens, columns), aligned to a cache line */
} Input;

static inline size_t input_bytes(size_t n_tokens, size_t columns) {
    return (n_tokens + TOKEN_RUN) * round_up(columns, MAX_LANES * MAX_LANES) * sizeof(float);
}

/* What `multiply` and `attend` may use, aligned to a cache line. */
static inline size_t scratch_bytes(size_t columns) {
    return (PANEL_ROWS * (FLOAT_CHUNK + MAX_LANES) + PANEL_ROWS * columns) * sizeof(float);
}

typedef struct {
    const uint8_t *start;
    size_t bytes;
} Span;

/* Up to PANEL_ROWS rows [first, end) of a matrix, and the tokens to multiply them with. */
typedef struct {
    size_t first, end;
    size_t first_token, n_tokens; /* the first is a multiple of TOKEN_RUN */
    Span next;                    /* the weights that will be wanted after these */
    bool once;                    /* the weights are best fetched past the shared cache */
} Panel;

/* One way to multiply a matrix with a batch. */
typedef struct {
    void (*prepare)(const Input *input, size_t token, const float *values);
    /* The panel's row r times its token t goes to out[t * PANEL_ROWS + r]. Junk may fill the other
     * rows, and the tokens up to the next multiple of TOKEN_RUN. */
    void (*multiply)(const Matrix *matrix, const Panel *panel, const Input *input, float *out,
                     void *scratch);
} Product;

typedef enum { FLOAT_PRODUCT, INTEGER_PRODUCT, N_PRODUCTS } ProductKind;

/* Quantized blocks are multiplied as integers; everything else is widened to float32. */
static inline ProductKind product_kind(const Matrix *matrix) {
    WeightType type = matrix->type;
    bool blocks = type == TYPE_Q8_0 || type == TYPE_Q4_0 || type == TYPE_Q6_K;
    bool groups = type == TYPE_Q8_GROUPED && matrix->group_size % BLOCK == 0 &&
                  matrix->columns % matrix->group_size == 0;
    return blocks || groups ? INTEGER_PRODUCT : FLOAT_PRODUCT;
}

/* One head's part of a page of the KV cache, in float16 or float32. */
typedef struct {
    uint8_t *keys;   /* (PAGE_POSITIONS / KEY_RUN, head_size, KEY_RUN) */
    uint8_t *values; /* (PAGE_POSITIONS, head_size); KEY_RUN more items may be read */
    size_t head_size;
    bool half;
} HeadPage;

static inline size_t sums_stride(size_t head_size) { return round_up(head_size, KEY_RUN); }

static inline size_t key_index(const HeadPage *page, size_t slot, size_t i) {
    return (slot / KEY_RUN * page->head_size + i) * KEY_RUN + slot % KEY_RUN;
}

/* A query's view of one page. The kernel fills in the softmax's terms. */
typedef struct {
    size_t first, end; /* the slots that it sees; may be none */
    float peak, total; /* the highest score, and the sum of exp(score - peak) */
} View;

typedef struct {
    const char *name;
    Product products[N_PRODUCTS];
    /* Fills `sums` (QUERY_ROWS, sums_stride) with the values, weighted by exp(score - peak).
     * `queries` is (n_queries, head_size); TOKEN_RUN more rows may be read. */
    void (*attend)(const HeadPage *page, const float *queries, size_t n_queries, View *views,
                   float *sums, void *scratch);
    /* Rounds to nearest; what is too large becomes the largest float16. */
    void (*to_half)(uint16_t *out, const float *values, size_t count);
    void (*rms_norm)(float *out, const float *values, const float *weights, size_t count,
                     float eps);
    /* out = out * own + values * other */
    void (*blend)(float *out, float own, const float *values, float other, size_t count);
    /* out = silu(gate) * up */
    void (*swiglu)(float *out, const float *gate, const float *up, size_t count);
    /* out = exp((values - *peak) * scale), where *peak is their maximum. Returns the sum. */
    float (*exponentiate)(float *out, const float *values, size_t count, float scale, float *peak);
} Kernels;

/* The index-th table that this processor runs, slowest first. NULL past the last. */
const Kernels *find_kernels(size_t index);

/* Whether this processor streams memory faster with non-temporal prefetches. */
bool prefers_non_temporal(void);

#endif
