/* Products with weights widened to float32.
 *
 * A few tokens take dot products along the rows, straight from the file. Many go through tiles of
 * transposed weights. Both add in one order, and so agree to the bit: within each chunk of
 * columns, those with the same index modulo LANES form a strand; each strand is summed from left
 * to right; the strands' sums are added to the result one after the other. */

enum {
    FEW_FLOAT_TOKENS = LANES + 8,
    DOT_TOKENS = 4,
    DOT_ROWS = LANES / DOT_TOKENS,
};

INLINE size_t item_bytes(WeightType type) { return type == TYPE_F32 ? 4 : 2; }

INLINE Floats load_weights(WeightType type, const uint8_t *from) {
    return type == TYPE_F32 ? load(from) : type == TYPE_F16 ? load_f16(from) : load_bf16(from);
}

/* LANES vectors, and the way to transpose them. */
typedef struct {
    Floats vectors[LANES];
} Square;

OUTLINE void transpose(const Square *square, float *out, size_t stride) {
    Rows rows;
    UNROLLED_FOR (size_t r = 0; r < LANES; r++) rows.at[r] = (const uint8_t *)&square->vectors[r];
    UNROLLED_FOR (size_t i = 0; i < LANES; i += 4) {
        Ints columns[4];
        gather(&rows, 4 * i, columns);
        UNROLLED_FOR (size_t c = 0; c < 4; c++) store(out + (i + c) * stride, (Floats)columns[c]);
    }
}

/* Up to LANES columns of each row, padded with zeros. */
OUTLINE void load_square(Square *square, WeightType type, const Rows *rows, size_t column,
                         size_t end) {
    size_t item = item_bytes(type);
    for (size_t r = 0; r < LANES; r++) {
        const uint8_t *from = rows->at[r] + column * item;
        Floats padded = {0};
        if (end - column < LANES) from = memcpy(&padded, from, (end - column) * item);
        square->vectors[r] = load_weights(type, from);
    }
}

/* For many tokens, a chunk's activations are (strand, token, place in the strand). */
INLINE size_t strand_stride(size_t columns) { return round_up(ceil_div(columns, LANES), LANES); }

INLINE float *find_strands(const Input *input, size_t column) {
    return (float *)input->data + column * (input->n_tokens + 1);
}

KERNEL void prepare_floats(const Input *input, size_t token, const float *values) {
    if (input->n_tokens <= FEW_FLOAT_TOKENS) {
        size_t stride = round_up(input->columns, LANES);
        float *out = (float *)input->data + token * stride;
        store(out + stride - LANES, (Floats){0});
        memcpy(out, values, input->columns * sizeof(float));
        return;
    }
    for (size_t start = 0; start < input->columns; start += FLOAT_CHUNK) {
        size_t count = min_size(FLOAT_CHUNK, input->columns - start), stride = strand_stride(count);
        float *out = find_strands(input, start) + token * stride;
        for (size_t i = 0; i < count; i += LANES * LANES) {
            Square square;
            for (size_t v = 0, at = i; v < LANES; v++, at += LANES)
                square.vectors[v] =
                    at < count ? load_some(values + start + at, count - at, 0) : splat(0);
            transpose(&square, out + i / LANES, (input->n_tokens + 1) * stride);
        }
    }
}

/* Dot products of DOT_ROWS rows with DOT_TOKENS tokens, or of solo_rows with one token. */
typedef struct {
    WeightType type;
    size_t n_rows, n_tokens, x_stride;
    const float *x;
    Rows rows;
    Lookahead ahead; /* for several tokens */
    size_t lead;     /* for one: how many bytes past the first row to prefetch */
    Stretches stretches;
    bool once;
} Dots;

/* Prefetches as many lines as a step at `column` reads, from the stretches in turn. */
INLINE void fetch_lines(const Dots *dots, size_t column, size_t lines, bool once) {
    UNROLLED_FOR (size_t i = 0, line = column / LANES * lines; i < lines; i++, line++) {
        size_t offset = dots->lead + line / FLOAT_STREAMS * CACHE_LINE;
        fetch_stretch(&dots->stretches, line % FLOAT_STREAMS, dots->rows.at[0], offset, CACHE_LINE,
                      once);
    }
}

INLINE void shaped_strands(Square *sums, Dots *dots, size_t column, size_t end, WeightType type,
                           size_t rows, size_t tokens, bool once) {
    Floats strands[LANES] = {0};
    Lookahead ahead = dots->ahead;
    for (; column < end; column += LANES) {
        if (tokens > 1) advance(&ahead);
        else fetch_lines(dots, column, rows * LANES * item_bytes(type) / CACHE_LINE, once);
        UNROLLED_FOR (size_t r = 0; r < rows; r++) {
            Floats weights = load_weights(type, dots->rows.at[r] + column * item_bytes(type));
            UNROLLED_FOR (size_t t = 0; t < tokens; t++) {
                Floats x = load(dots->x + t * dots->x_stride + column);
                strands[t * rows + r] = fused(x, weights, strands[t * rows + r]);
            }
        }
    }
    UNROLLED_FOR (size_t i = 0; i < rows * tokens; i++) sums->vectors[i] = strands[i];
    dots->ahead = ahead;
}

/* Enough rows to take a cache line at each step, and one from each stretch. */
INLINE size_t solo_rows(WeightType type) {
    return max_size(FLOAT_STREAMS, min_size(LANES, CACHE_LINE / (LANES * item_bytes(type))));
}

INLINE void typed_strands(Square *sums, Dots *dots, size_t column, size_t end, WeightType type) {
    if (dots->n_tokens > 1)
        shaped_strands(sums, dots, column, end, type, DOT_ROWS, DOT_TOKENS, false);
    else if (dots->once) shaped_strands(sums, dots, column, end, type, solo_rows(type), 1, true);
    else shaped_strands(sums, dots, column, end, type, solo_rows(type), 1, false);
}

/* Adds each vector's lanes to its total, in order. For a full square a transposition is faster. */
INLINE void add_strands(float *totals, const Square *sums, size_t count) {
    if (count == LANES) {
        Square strands;
        Floats total = load(totals);
        transpose(sums, (float *)strands.vectors, LANES);
        UNROLLED_FOR (size_t strand = 0; strand < LANES; strand++) total += strands.vectors[strand];
        store(totals, total);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        float total = totals[i];
        UNROLLED_FOR (size_t strand = 0; strand < LANES; strand++)
            total += sums->vectors[i][strand];
        totals[i] = total;
    }
}

/* Adds row r times token t to totals[t * n_rows + r]. */
OUTLINE void dot_products(float *totals, Dots *dots, size_t columns) {
    size_t count = dots->n_rows * dots->n_tokens;
    for (size_t start = 0; start < columns; start += FLOAT_CHUNK) {
        size_t end = min_size(start + FLOAT_CHUNK, columns), whole = end / LANES * LANES;
        Square sums, last;
        if (dots->type == TYPE_F32) typed_strands(&sums, dots, start, whole, TYPE_F32);
        else if (dots->type == TYPE_F16) typed_strands(&sums, dots, start, whole, TYPE_F16);
        else typed_strands(&sums, dots, start, whole, TYPE_BF16);
        if (whole < end) {
            load_square(&last, dots->type, &dots->rows, whole, end);
            for (size_t i = 0; i < count; i++) {
                Floats x = load(dots->x + i / dots->n_rows * dots->x_stride + whole);
                sums.vectors[i] = fused(x, last.vectors[i % dots->n_rows], sums.vectors[i]);
            }
        }
        add_strands(totals, &sums, count);
    }
}

/* Works on a row from each stretch at a time, or on neighbouring rows if there is one stretch. */
KERNEL void stream_one_token(const Matrix *matrix, const Panel *panel, const Input *input,
                             float *out) {
    size_t stride = row_bytes(matrix), count = solo_rows(matrix->type);
    size_t length = ceil_div(panel->end - panel->first, FLOAT_STREAMS);
    size_t spacing = FLOAT_STREAMS > 1 ? length : 1, step = count / FLOAT_STREAMS;
    Dots dots = {.type = matrix->type, .n_rows = count, .n_tokens = 1, .x = input->data};
    dots.lead = (step - 1) * stride + 2 * SOLO_LOOKAHEAD / FLOAT_STREAMS;
    dots.stretches = find_stretches(matrix, panel, FLOAT_STREAMS);
    dots.once = panel->once;
    for (size_t first = 0; first < length; first += step) {
        float totals[LANES] = {0};
        for (size_t r = 0, row = panel->first + first; r < LANES; r++, row += spacing)
            dots.rows.at[r] = matrix->data + min_size(row, panel->end - 1) * stride;
        dot_products(totals, &dots, matrix->columns);
        for (size_t r = 0; r < count; r++) out[first + r * spacing] = totals[r];
    }
}

KERNEL void stream_floats(const Matrix *matrix, const Panel *panel, const Input *input,
                          float *out) {
    size_t n_tokens = input->n_tokens, columns = matrix->columns, stride = row_bytes(matrix);
    size_t steps = round_up(n_tokens, DOT_TOKENS) * ceil_div(columns, LANES);
    Dots dots = {.type = matrix->type, .n_rows = DOT_ROWS, .n_tokens = DOT_TOKENS};
    dots.x_stride = round_up(columns, LANES);
    for (size_t row = panel->first; row < panel->end; row += DOT_ROWS, out += DOT_ROWS) {
        if (row % LANES == panel->first % LANES)
            dots.ahead = look_ahead(matrix, panel, row, LANES, steps);
        find_rows(&dots.rows, matrix->data, stride, row, panel->end);
        for (size_t t = 0; t < n_tokens; t += DOT_TOKENS) {
            dots.x = (const float *)input->data + t * dots.x_stride;
            float totals[LANES] = {0};
            dot_products(totals, &dots, columns);
            UNROLLED_FOR (size_t i = 0; i < DOT_TOKENS; i++)
                memcpy(out + (t + i) * PANEL_ROWS, totals + i * DOT_ROWS, DOT_ROWS * sizeof(float));
        }
    }
}

KERNEL void tile_floats(const Matrix *matrix, const Panel *panel, size_t first, const Input *input,
                        float *out, float *packed) {
    size_t stride = row_bytes(matrix), n_tokens = panel->n_tokens;
    size_t tiles = ceil_div(matrix->columns, FLOAT_CHUNK) * LANES * ceil_div(n_tokens, TILE_TOKENS);
    Lookahead ahead = look_ahead(matrix, panel, first, TILE_ROWS, tiles);
    for (size_t start = 0; start < matrix->columns; start += FLOAT_CHUNK) {
        size_t count = min_size(FLOAT_CHUNK, matrix->columns - start);
        size_t depth = ceil_div(count, LANES);
        size_t strand_floats = depth * TILE_ROWS + LANES; /* the extra line spreads cache sets */
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            Rows rows;
            find_rows(&rows, matrix->data, stride, first + v * LANES, panel->end);
            for (size_t k = 0; k < depth; k++) {
                Square square;
                load_square(&square, matrix->type, &rows, start + k * LANES, start + count);
                transpose(&square, packed + k * TILE_ROWS + v * LANES, strand_floats);
            }
        }
        Tile tile = {.out_stride = PANEL_ROWS,
                     .a_stride = strand_stride(count),
                     .depth = depth,
                     .b_stride = TILE_ROWS * sizeof(float)};
        for (size_t strand = 0; strand < LANES; strand++) {
            tile.b = (const uint8_t *)(packed + strand * strand_floats);
            tile.accumulate = start + strand > 0;
            size_t x_row = strand * (input->n_tokens + 1) + panel->first_token;
            for (size_t t = 0; t < n_tokens; t += TILE_TOKENS) {
                tile.out = out + t * PANEL_ROWS;
                tile.a = find_strands(input, start) + (x_row + t) * tile.a_stride;
                advance(&ahead);
                run_tile(&tile, n_tokens - t);
            }
        }
    }
}

KERNEL void multiply_floats(const Matrix *matrix, const Panel *panel, const Input *input,
                            float *out, void *scratch) {
    if (matrix->type == TYPE_Q8_GROUPED) { /* in groups that do not line up with blocks */
        float *rows = (float *)scratch + PANEL_ROWS * (FLOAT_CHUNK + MAX_LANES);
        Panel whole = *panel;
        whole.first = 0, whole.end = panel->end - panel->first;
        Matrix decoded = {TYPE_F32, whole.end, matrix->columns, (const uint8_t *)rows, NULL, 0};
        for (size_t r = 0; r < whole.end; r++)
            decode_row(matrix, panel->first + r, rows + r * matrix->columns);
        multiply_floats(&decoded, &whole, input, out, scratch);
    } else if (input->n_tokens == 1) {
        stream_one_token(matrix, panel, input, out);
    } else if (input->n_tokens <= FEW_FLOAT_TOKENS) {
        stream_floats(matrix, panel, input, out);
    } else {
        for (size_t row = panel->first; row < panel->end; row += TILE_ROWS, out += TILE_ROWS)
            tile_floats(matrix, panel, row, input, out, scratch);
    }
}
