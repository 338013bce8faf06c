/* The float32 tile behind batched products, attention scores and their weighted sums. */

enum { TILE_TOKENS = 6, SHORT_TILE_TOKENS = 3 };

/* out[t][i] (+)= the sum over k < depth, in order, of a[t][k] * b[k][i], for i < TILE_ROWS. */
typedef struct {
    float *out;
    const float *a;
    const uint8_t *b;
    size_t out_stride, a_stride; /* in floats */
    size_t b_stride;             /* in bytes */
    size_t depth;
    bool half; /* b is float16 */
    bool accumulate;
} Tile;

INLINE void shaped_tile(const Tile *tile, size_t tokens, bool half) {
    Floats sums[TILE_TOKENS][TILE_VECTORS] = {0};
    const uint8_t *row = tile->b;
    for (size_t k = 0; k < tile->depth; k++, row += tile->b_stride) {
        Floats b[TILE_VECTORS];
        UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
            b[v] = half ? load_f16(row + v * LANES * 2) : load(row + v * LANES * 4);
        /* Few queries mean decoding, which waits for the KV cache to come from memory. */
        if (tokens == SHORT_TILE_TOKENS) prefetch(row, 4096, TILE_ROWS * (half ? 2 : 4));
        UNROLLED_FOR (size_t t = 0; t < tokens; t++) {
            Floats a = splat(tile->a[t * tile->a_stride + k]);
            UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                sums[t][v] = fused(a, b[v], sums[t][v]);
        }
    }
    float *out = tile->out;
    size_t stride = tile->out_stride;
    if (tile->accumulate) {
        UNROLLED_FOR (size_t t = 0; t < tokens; t++)
            UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                sums[t][v] += load(out + t * stride + v * LANES);
    }
    UNROLLED_FOR (size_t t = 0; t < tokens; t++)
        UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
            store(out + t * stride + v * LANES, sums[t][v]);
}

/* Computes at least min(tokens, TILE_TOKENS) rows of `out`, and perhaps junk up to TILE_TOKENS. */
OUTLINE void run_tile(const Tile *tile, size_t tokens) {
    if (tokens > SHORT_TILE_TOKENS) {
        if (tile->half) shaped_tile(tile, TILE_TOKENS, true);
        else shaped_tile(tile, TILE_TOKENS, false);
    } else {
        if (tile->half) shaped_tile(tile, SHORT_TILE_TOKENS, true);
        else shaped_tile(tile, SHORT_TILE_TOKENS, false);
    }
}
