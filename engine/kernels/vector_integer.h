/* Products of quantized weights with 16-bit activations.
 *
 * Each lane holds one row. A block's 32 products are summed exactly in integers, and blocks are
 * added in order, so the two schedules below agree to the bit: a few tokens meet each block while
 * it is in registers, and many meet a chunk of blocks that waits in the first-level cache. */

#include "vector_activations.h"
#include "vector_blocks.h"
#if SOLO_KERNEL
#include "vector_solo.h"
#endif
#ifdef NIBBLE_KERNEL
#include "avx2_nibbles.h"
#endif

enum { FEW_INTEGER_TOKENS = LANES > 8 ? 16 : 10, CHUNK_BLOCKS = 192 / TILE_ROWS };

INLINE void typed_stream(WeightType type, const Strip *strip, const Panel *panel,
                         const Input *input, float *out, Lookahead ahead) {
    const Activations *x = find_activations(input) + panel->first_token;
    size_t n_tokens = panel->n_tokens, stride = block_stride(input);
    size_t blocks = input->columns / BLOCK;
    for (size_t index = 0; index < blocks; index++, x += stride) {
        Block block;
        Ints weights[STEPS];
        ahead.step = ceil_div(LANES * block_bytes(type), STREAMS); /* as a constant */
        advance(&ahead);
        read_block(&block, type, strip, index);
        widen_block(&block, weights);
        size_t t = 0;
        do {
            Sum first = {0}, second = {0};
            UNROLLED_FOR (size_t step = 0, other = STEPS / 2; other < STEPS; step++, other++) {
                first = multiply_add(first, weights[step], load_operand(x[t].values, step));
                second = multiply_add(second, weights[other], load_operand(x[t].values, other));
            }
            Floats total = load(out + t * PANEL_ROWS);
            if (type == TYPE_Q6_K) {
                total = fused(block_sum(finish(first), x + t), block.scale, total);
                total = fused(block_sum(finish(second), x + t), block.second_scale, total);
            } else {
                total = fused(block_sum(finish(first) + finish(second), x + t), block.scale, total);
            }
            store(out + t * PANEL_ROWS, total);
        } while (++t < n_tokens);
    }
}

KERNEL void stream_integers(const Matrix *matrix, const Panel *panel, const Input *input,
                            float *out) {
    for (size_t row = panel->first; row < panel->end; row += LANES, out += LANES) {
        Strip strip;
        find_strip(&strip, matrix, row, panel->end);
        Lookahead ahead = look_ahead(matrix, panel, row, LANES, matrix->columns / BLOCK);
        switch (matrix->type) {
        case TYPE_Q8_0: typed_stream(TYPE_Q8_0, &strip, panel, input, out, ahead); break;
        case TYPE_Q4_0: typed_stream(TYPE_Q4_0, &strip, panel, input, out, ahead); break;
        case TYPE_Q6_K: typed_stream(TYPE_Q6_K, &strip, panel, input, out, ahead); break;
        default: typed_stream(TYPE_Q8_GROUPED, &strip, panel, input, out, ahead);
        }
    }
}

INLINE void multiply_few(const Matrix *matrix, const Panel *panel, const Input *input, float *out,
                         void *scratch) {
    (void)scratch;
#if SOLO_KERNEL
    if (suits_solo(matrix, panel, input)) {
        multiply_solo(matrix, panel, input, out);
        return;
    }
#endif
#ifdef NIBBLE_KERNEL
    if (suits_nibbles(matrix, panel, input)) {
        multiply_nibbles(matrix, panel, input, out, scratch);
        return;
    }
#endif
    stream_integers(matrix, panel, input, out);
}

typedef struct {
    Ints weights[STEPS + (WINOGRAD_PAIRS > 0)]; /* then minus their excess: see block_tile */
    Floats scale;
} PackedBlock;

OUTLINE void pack_block(PackedBlock *out, const Strip *strip, size_t index) {
    Block block;
    if (strip->type == TYPE_Q4_0) read_block(&block, TYPE_Q4_0, strip, index);
    else read_block(&block, strip->type == TYPE_Q8_0 ? TYPE_Q8_0 : TYPE_Q8_GROUPED, strip, index);
    widen_block(&block, out->weights);
    out->scale = block.scale;
#if WINOGRAD_PAIRS
    Sum excess = {0};
    UNROLLED_FOR (size_t step = 0; step < 2 * WINOGRAD_PAIRS; step += 2)
        excess = multiply_add(excess, out->weights[step], out->weights[step + 1]);
    out->weights[STEPS] = (Ints) - (Words)excess;
#endif
}

/* Volatile, or GCC would load them again for each token. */
INLINE void load_step(Ints out[TILE_VECTORS], const PackedBlock *packed, size_t step) {
    UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
        out[v] = ((volatile const Ints *)packed[v].weights)[step];
}

/* Adds one block's products of TILE_ROWS rows and BLOCK_TILE_TOKENS tokens to `out`.
 *
 * The first `pairs` pairs of steps use Winograd's identity, which trades a multiplication for two
 * additions: w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1. The last two terms, the
 * excesses, are known beforehand. Sums may wrap on the way, and still end exact. Each pair runs
 * beside an ordinary step, so that adders and multipliers are busy at once. */
INLINE void block_tile(const PackedBlock *packed, const Activations *x, float *out, size_t pairs) {
    Sum sums[BLOCK_TILE_TOKENS][TILE_VECTORS] = {0};
    UNROLLED_FOR (size_t step = 2 * pairs; step < STEPS; step++) {
        Ints w[TILE_VECTORS];
        load_step(w, packed, step);
#if WINOGRAD_PAIRS
        Ints w0[TILE_VECTORS], w1[TILE_VECTORS];
        size_t pair = 2 * (STEPS - 1 - step);
        if (pair < 2 * pairs) load_step(w0, packed, pair), load_step(w1, packed, pair + 1);
        else if (pairs) load_step(w0, packed, STEPS);
#endif
        UNROLLED_FOR (size_t t = 0; t < BLOCK_TILE_TOKENS; t++) {
#if WINOGRAD_PAIRS
            if (pair < 2 * pairs) {
                Operand x0 = load_operand(x[t].values, pair);
                Operand x1 = load_operand(x[t].values, pair + 1);
                UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                    sums[t][v] =
                        multiply_add(sums[t][v], add_shorts(w0[v], x1), add_shorts(w1[v], x0));
            } else if (pairs) {
                UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                    sums[t][v] = (Ints)((Words)w0[v] - (uint32_t)x[t].excess);
            }
#endif
            Operand operand = load_operand(x[t].values, step);
            UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                sums[t][v] = multiply_add(sums[t][v], w[v], operand);
        }
    }
    Floats scales[TILE_VECTORS];
    UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
        scales[v] = *(volatile const Floats *)&packed[v].scale;
    UNROLLED_FOR (size_t t = 0; t < BLOCK_TILE_TOKENS; t++, out += PANEL_ROWS) {
        Floats terms[TILE_VECTORS];
        UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++) terms[v] = to_floats(finish(sums[t][v]));
        if (has_gain(x + t)) {
            UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++) terms[v] *= x[t].gain;
        }
        UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
            store(out + v * LANES, fused(terms[v], scales[v], load(out + v * LANES)));
    }
}

typedef void ChunkTile(const PackedBlock *packed, size_t blocks, const Activations *x,
                       size_t stride, float *out);

INLINE void shaped_chunk_tile(const PackedBlock *packed, size_t blocks, const Activations *x,
                              size_t stride, float *out, size_t pairs) {
    for (; blocks > 0; blocks--, packed += TILE_VECTORS, x += stride) {
        prefetch(x, 2 * BLOCK_TILE_TOKENS * sizeof *x, BLOCK_TILE_TOKENS * sizeof *x);
        block_tile(packed, x, out, pairs);
        __asm__ volatile("" ::: "memory"); /* the totals would push the sums out of registers */
    }
}

KERNEL void chunk_tile(const PackedBlock *packed, size_t blocks, const Activations *x,
                       size_t stride, float *out) {
    shaped_chunk_tile(packed, blocks, x, stride, out, 0);
}

KERNEL void tile_integers(const Matrix *matrix, const Panel *panel, size_t first,
                          const Input *input, float *out, PackedBlock *packed, ChunkTile *tile) {
    size_t blocks = matrix->columns / BLOCK, stride = block_stride(input);
    size_t chunks = ceil_div(blocks, CHUNK_BLOCKS), chunk = ceil_div(blocks, chunks);
    Lookahead ahead = look_ahead(matrix, panel, first, TILE_ROWS,
                                 chunks * ceil_div(panel->n_tokens, BLOCK_TILE_TOKENS));
    Strip strips[TILE_VECTORS];
    for (size_t v = 0; v < TILE_VECTORS; v++)
        find_strip(&strips[v], matrix, first + v * LANES, panel->end);
    for (size_t start = 0; start < blocks; start += chunk) {
        size_t count = min_size(chunk, blocks - start);
        for (size_t v = 0; v < TILE_VECTORS; v++)
            for (size_t i = 0; i < count; i++)
                pack_block(&packed[i * TILE_VECTORS + v], &strips[v], start + i);
        const Activations *x = find_activations(input) + start * stride + panel->first_token;
        for (size_t t = 0; t < panel->n_tokens; t += BLOCK_TILE_TOKENS) {
            advance(&ahead);
            tile(packed, count, x + t, stride, out + t * PANEL_ROWS);
        }
    }
}

OUTLINE void multiply_with(ChunkTile *tile, const Matrix *matrix, const Panel *panel,
                           const Input *input, float *out, void *scratch) {
    size_t n_tokens = panel->n_tokens;
    memset(out, 0, round_up(n_tokens, BLOCK_TILE_TOKENS) * PANEL_ROWS * sizeof(float));
    if (n_tokens <= FEW_INTEGER_TOKENS || matrix->type == TYPE_Q6_K)
        multiply_few(matrix, panel, input, out, scratch);
    else
        for (size_t row = panel->first; row < panel->end; row += TILE_ROWS)
            tile_integers(matrix, panel, row, input, out + (row - panel->first), scratch, tile);
    for (size_t t = 0; t < n_tokens; t++, out += PANEL_ROWS) {
        float scale = ((const float *)input->data)[panel->first_token + t];
        UNROLLED_FOR (size_t r = 0; r < PANEL_ROWS; r += LANES)
            store(out + r, load(out + r) * scale);
    }
}

KERNEL void multiply_integers(const Matrix *matrix, const Panel *panel, const Input *input,
                              float *out, void *scratch) {
    multiply_with(chunk_tile, matrix, panel, input, out, scratch);
}
