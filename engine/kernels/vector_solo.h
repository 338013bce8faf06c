/* Q8_0 weights times a single token, with few enough instructions to keep up with memory.
 *
 * A step takes SOLO_BLOCKS blocks from each stretch, multiplies along them, and leaves a block's
 * sum in lane `block * STREAMS + stretch`. The sums are added in the same order as for many tokens.
 */

enum { SOLO_BLOCKS = LANES / STREAMS, VECTOR_BLOCKS = LANES / 8, RUN_BLOCKS = 4 };

/* An instruction set with SOLO_KERNEL defines these too. A block's values fill eight lanes. */
INLINE Ints load_blocks(const uint8_t *const *blocks, size_t offset); /* VECTOR_BLOCKS of them */
INLINE Ints load_operands(const uint8_t *block, size_t part);         /* for that part of `widen` */
INLINE Ints sum_blocks(const Ints products[8]);
INLINE Floats drop_four_lanes(Floats a);

/* Adds to the totals in the first STREAMS lanes, but for the first `skipped` blocks. */
INLINE Floats solo_step(Floats totals, const Stretches *stretches, const uint8_t *first,
                        const Activations *x, size_t skipped, size_t fetched_blocks, bool once) {
    Rows blocks;
    const uint8_t *at = first;
    UNROLLED_FOR (size_t s = 0; s < STREAMS; s++, at += stretches->bytes) {
        __asm__("" : "+r"(at)); /* or GCC keeps a pointer for each lane, and spills them */
        UNROLLED_FOR (size_t b = 0; b < SOLO_BLOCKS; b++)
            blocks.at[b * STREAMS + s] = at + b * Q8_0_BYTES;
    }
    Ints products[8];
    UNROLLED_FOR (size_t v = 0, lane = 0; v < 8; v++, lane += VECTOR_BLOCKS) {
        const uint8_t *values = x[lane / STREAMS].values;
        Ints weights[2];
        if (v % 2 == 0)
            fetch_stretch(stretches, v / 2, first, SOLO_LOOKAHEAD, fetched_blocks * Q8_0_BYTES,
                          once);
        widen(load_blocks(blocks.at + lane, 2), weights);
        products[v] = multiply_add((Sum){0}, weights[0], load_operands(values, 0));
        products[v] = multiply_add(products[v], weights[1], load_operands(values, 1));
    }
    Floats sums = to_floats(sum_blocks(products)), scales = gather_f16(&blocks, 0);
    UNROLLED_FOR (size_t b = 0; b < SOLO_BLOCKS; b++) {
        if (b >= skipped) totals = fused(with_gain(sums, x + b), scales, totals);
        sums = drop_four_lanes(sums), scales = drop_four_lanes(scales);
    }
    return totals;
}

INLINE bool suits_solo(const Matrix *matrix, const Panel *panel, const Input *input) {
    return input->n_tokens == 1 && matrix->type == TYPE_Q8_0 &&
           matrix->columns >= SOLO_BLOCKS * BLOCK && (panel->end - panel->first) % STREAMS == 0;
}

INLINE void shaped_solo(const Matrix *matrix, const Panel *panel, const Input *input, float *out,
                        bool once) {
    Stretches stretches = find_stretches(matrix, panel, STREAMS);
    const Activations *x = find_activations(input);
    size_t blocks = matrix->columns / BLOCK, rows = (panel->end - panel->first) / STREAMS;
    for (size_t r = 0; r < rows; r++) {
        const uint8_t *row = matrix->data + (panel->first + r) * blocks * Q8_0_BYTES;
        Floats totals = {0};
        size_t done = 0;
        /* A run's first step prefetches for all of it, which takes fewer instructions. */
        for (; done + RUN_BLOCKS <= blocks; done += RUN_BLOCKS)
            UNROLLED_FOR (size_t b = 0; b < RUN_BLOCKS; b += SOLO_BLOCKS)
                totals = solo_step(totals, &stretches, row + (done + b) * Q8_0_BYTES, x + done + b,
                                   0, b ? 0 : RUN_BLOCKS, once);
        for (; done < blocks; done += SOLO_BLOCKS) {
            /* A row's last step starts early enough to stay within it. */
            size_t block = min_size(done, blocks - SOLO_BLOCKS);
            totals = solo_step(totals, &stretches, row + block * Q8_0_BYTES, x + block,
                               done - block, SOLO_BLOCKS, once);
        }
        UNROLLED_FOR (size_t s = 0; s < STREAMS; s++) out[s * rows + r] = totals[s];
    }
}

OUTLINE void multiply_solo(const Matrix *matrix, const Panel *panel, const Input *input,
                           float *out) {
    if (panel->once) shaped_solo(matrix, panel, input, out, true);
    else shaped_solo(matrix, panel, input, out, false);
}
