/* Products of quantized weights with 16-bit activations.
 *
 * Each lane holds one row. A block's 32 products are summed exactly in integers, and blocks are
 * added in order, so the two schedules below agree to the bit: a few tokens meet each block while
 * it is in registers, and many meet a chunk of blocks that waits in the first-level cache. */

#ifndef WINOGRAD_PAIRS
#define WINOGRAD_PAIRS 0
#endif

enum {
    FEW_INTEGER_TOKENS = 16,
    CHUNK_BLOCKS = 384 / TILE_ROWS,
    MASSIVE = 64,                   /* times an ordinary peak, which then keeps 9 bits */
    ACTIVATION_LIMIT = 32767 - 128, /* leaves room to add a weight, or to round the high byte */
};

typedef struct {
    uint8_t values[2 * BLOCK];
    float gain; /* on top of the token's scale; 0 for none */
#if WINOGRAD_PAIRS
    int32_t excess; /* see block_tile */
#endif
} Activations;

/* The input is each token's scale, then (block, token) of Activations. The odd stride keeps
 * blocks in different cache sets. */
INLINE size_t block_stride(const Input *input) { return input->n_tokens | 1; }

INLINE Activations *find_activations(const Input *input) {
    return (Activations *)((float *)input->data + round_up(input->n_tokens, MAX_LANES));
}

INLINE Floats magnitude(Floats a) { return (Floats)((Ints)a & 0x7fffffff); }

/* The largest magnitude in each lane. NaN and infinity turn `poison` into NaN. */
INLINE Floats lane_peaks(const float *values, size_t count, Floats *poison) {
    Floats peaks = splat(1e-30f);
    for (size_t i = 0; i < count; i += 2 * LANES) {
        Floats a = load(values + i), b = load(values + i + LANES);
        peaks = maximum(maximum(magnitude(a), magnitude(b)), peaks);
        *poison += (a - a) + (b - b);
    }
    return peaks;
}

/* One scale serves a token, but for blocks with a massive activation: these get a gain of their
 * own, or the rest would be rounded away. The lowest lane's peak tells what is ordinary. */
KERNEL void prepare_integers(const Input *input, size_t token, const float *values) {
    Floats poison = {0}, peaks = lane_peaks(values, input->columns, &poison);
    float peak = max_lane(peaks), ordinary = -max_lane(-peaks) * MASSIVE + peak * 0x1p-40f;
    float ceiling = peak < ordinary ? peak : ordinary;
    ((float *)input->data)[token] = ceiling / ACTIVATION_LIMIT + sum_lanes(poison);
    Activations *out = find_activations(input) + token;
    size_t stride = block_stride(input), blocks = input->columns / BLOCK;
    for (size_t block = 0; block < blocks; block++, values += BLOCK, out += stride) {
        float top = peak > ceiling ? max_lane(lane_peaks(values, BLOCK, &poison)) : 0;
        out->gain = top > ceiling ? top / ceiling : 0;
        float factor = ACTIVATION_LIMIT / (top > ceiling ? top : ceiling);
        UNROLLED_FOR (size_t i = 0; i < BLOCK; i += 2 * LANES) {
            Ints rounded = narrow(load(values + i) * factor, load(values + i + LANES) * factor);
            store(out->values + 2 * i, (Floats)rounded);
#if WINOGRAD_PAIRS
            out->excess = paired_products(rounded);
#endif
        }
    }
}

/* A branch that is almost never taken costs less than a multiplication. */
INLINE bool has_gain(const Activations *x) {
    uint32_t bits;
    memcpy(&bits, &x->gain, sizeof bits);
    return __builtin_expect(bits != 0, 0);
}

INLINE Floats block_sum(Ints sum, const Activations *x) {
    return has_gain(x) ? to_floats(sum) * x->gain : to_floats(sum);
}

/* LANES rows of a matrix. */
typedef struct {
    WeightType type;
    Rows rows, scales;
    size_t group_blocks;
} Strip;

KERNEL void find_strip(Strip *strip, const Matrix *matrix, size_t first, size_t end) {
    strip->type = matrix->type;
    find_rows(&strip->rows, matrix->data, row_bytes(matrix), first, end);
    if (matrix->type != TYPE_Q8_GROUPED) return;
    find_rows(&strip->scales, matrix->scales, matrix->columns / matrix->group_size * 4, first, end);
    strip->group_blocks = matrix->group_size / BLOCK;
}

/* One block of a strip: lane r of quads[i] is row r's int8 values 4i to 4i + 3. */
typedef struct {
    Ints quads[8];
    Floats scale, second_scale; /* the second is for Q6_K, where it covers values 16 to 31 */
} Block;

INLINE Ints bit_field(Ints bytes, unsigned shift, uint8_t mask) {
    return (Ints)((Bytes)((Words)bytes >> shift) & mask);
}

INLINE Ints subtract_bytes(Ints bytes, uint8_t amount) { return (Ints)((Bytes)bytes - amount); }

INLINE Floats signed_byte(Ints bytes, unsigned index) {
    return to_floats((Ints)((Words)bytes << (24 - 8 * index)) >> 24);
}

OUTLINE void read_q6_k(Block *out, const Rows *rows, size_t block) {
    size_t start = block / 8 * Q6_K_BYTES, half = block % 8 / 4, quarter = block % 4;
    Ints low[4], high[4], scales[4];
    for (size_t part = 0; part < 2; part++) {
        gather(rows, start + half * 64 + quarter % 2 * 32 + part * 16, low);
        gather(rows, start + 128 + half * 32 + part * 16, high);
        UNROLLED_FOR (size_t i = 0; i < 4; i++) {
            Ints bits = bit_field(low[i], quarter / 2 * 4, 15) | bit_field(high[i], quarter * 2, 3)
                                                                     << 4;
            out->quads[4 * part + i] = subtract_bytes(bits, 32);
        }
    }
    gather(rows, start + 192, scales);
    Floats scale = gather_f16(rows, start + 208);
    out->scale = scale * signed_byte(scales[block % 8 / 2], block % 2 * 2);
    out->second_scale = scale * signed_byte(scales[block % 8 / 2], block % 2 * 2 + 1);
}

INLINE void read_block(Block *out, WeightType type, const Strip *strip, size_t block) {
    const Rows *rows = &strip->rows;
    if (type == TYPE_Q6_K) {
        read_q6_k(out, rows, block);
    } else if (type == TYPE_Q4_0) {
        Ints both[4];
        gather(rows, block * Q4_0_BYTES + 2, both);
        UNROLLED_FOR (size_t i = 0; i < 4; i++) {
            /* In a byte's high half, and with the top bit flipped, a nibble is 16 times its value.
             */
            Words flipped = (Words)both[i] ^ 0x88888888;
            out->quads[i] = (Ints)(flipped << 4 & 0xf0f0f0f0);
            out->quads[4 + i] = (Ints)(flipped & 0xf0f0f0f0);
        }
        out->scale = gather_f16(rows, block * Q4_0_BYTES) / 16;
    } else {
        size_t start = type == TYPE_Q8_0 ? block * Q8_0_BYTES + 2 : block * BLOCK;
        gather(rows, start, out->quads);
        gather(rows, start + 16, out->quads + 4);
        if (type == TYPE_Q8_0) {
            out->scale = gather_f16(rows, start - 2);
        } else {
            float scales[LANES];
            size_t offset = block / strip->group_blocks * 4;
            for (size_t r = 0; r < LANES; r++) scales[r] = read_f32(strip->scales.at[r] + offset);
            out->scale = load(scales);
        }
    }
}

INLINE void widen_block(const Block *block, Ints weights[STEPS]) {
    UNROLLED_FOR (size_t i = 0; i < 8; i++) widen(block->quads[i], weights + i * STEPS / 8);
}

INLINE size_t block_bytes(WeightType type) {
    return type == TYPE_Q8_0   ? Q8_0_BYTES
           : type == TYPE_Q4_0 ? Q4_0_BYTES
           : type == TYPE_Q6_K ? ceil_div(Q6_K_BYTES, 8)
                               : BLOCK;
}

INLINE void typed_stream(WeightType type, const Strip *strip, const Panel *panel,
                         const Input *input, float *out, Lookahead ahead) {
    const Activations *x = find_activations(input) + panel->first_token;
    size_t n_tokens = panel->n_tokens, stride = block_stride(input),
           blocks = input->columns / BLOCK;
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
                Operand x0 = load_operand(x[t].values, pair),
                        x1 = load_operand(x[t].values, pair + 1);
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
        stream_integers(matrix, panel, input, out);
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
