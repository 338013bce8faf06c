/* Q4_0 weights times a single token. AVX2 would spend more on unpacking than on multiplying.
 *
 * A nibble is masked where it lies in its 16 bits, so it may count 16 or 256 times too much, and it
 * lacks its offset of 8. Both are put right in the block's sum, which stays exact. */

typedef uint16_t Shorts __attribute__((vector_size(32)));

INLINE int32_t nibble_offset(const Activations *x) {
    int16_t values[BLOCK];
    memcpy(values, x->values, sizeof values);
    int32_t sum = 0;
    for (size_t i = 0; i < BLOCK; i++) sum += values[i];
    return 8 * sum;
}

INLINE Ints nibble_products(const Rows *rows, size_t offset, const uint8_t *values) {
    Operand x[4]; /* the even values' first and second half, then the odd ones' */
    __m256i sums[4];
    UNROLLED_FOR (size_t i = 0; i < 4; i++)
        x[i] = (Operand)_mm256_broadcastsi128_si256(load_16_bytes(values + 16 * i));
    UNROLLED_FOR (size_t r = 0; r < 4; r++) {
        Shorts bits = (Shorts)load_two_rows(rows, r, offset);
        Sum sum = multiply_add((Sum){0}, (Ints)(bits & 0x0f00), x[2]) >> 4;
        sum = multiply_add(sum, (Ints)(bits & 0x00f0), x[1]) >> 4;
        sum = multiply_add(sum, (Ints)(bits & 0x000f), x[0]);
        sums[r] = (__m256i)multiply_add(sum, (Ints)(bits >> 12), x[3]);
    }
    return (Ints)sum_fours(sums);
}

/* Each load starts so that its scale lands in its lane, which is up to 14 bytes before the row. */
INLINE Floats blend_scales(const Rows *rows, size_t offset) {
    __m128i in[LANES];
    UNROLLED_FOR (size_t r = 0; r < LANES; r++) in[r] = load_16_bytes(rows->at[r] + offset - 2 * r);
    UNROLLED_FOR (size_t r = 0; r < LANES; r += 2) in[r] = _mm_blend_epi16(in[r], in[r + 1], 0xaa);
    __m128i low = _mm_blend_epi32(in[0], in[2], 2), high = _mm_blend_epi32(in[4], in[6], 8);
    return _mm256_cvtph_ps(_mm_blend_epi32(low, high, 12));
}

/* With two rows or more, `blend_scales` stays within the matrix. */
INLINE bool suits_nibbles(const Matrix *matrix, const Panel *panel, const Input *input) {
    return input->n_tokens == 1 && matrix->type == TYPE_Q4_0 && panel->end > 1;
}

OUTLINE void multiply_nibbles(const Matrix *matrix, const Panel *panel, const Input *input,
                              float *out, int32_t *offsets) {
    Stretches stretch = find_stretches(matrix, panel, 1);
    const Activations *x = find_activations(input);
    size_t blocks = matrix->columns / BLOCK, stride = blocks * Q4_0_BYTES;
    for (size_t b = 0; b < blocks; b++) offsets[b] = nibble_offset(x + b);
    for (size_t row = panel->first; row < panel->end; row += LANES, out += LANES) {
        Rows rows;
        find_rows(&rows, matrix->data, stride, row, panel->end);
        Floats total = {0};
        for (size_t b = 0, at = 0; b < blocks; b++, at += Q4_0_BYTES) {
            size_t lead = LANES * (stride + at) + SOLO_LOOKAHEAD;
            fetch_stretch(&stretch, 0, rows.at[0], lead, LANES * Q4_0_BYTES, false);
            Ints sum = nibble_products(&rows, at + 2, x[b].values) - offsets[b];
            total = fused(block_sum(sum, x + b), blend_scales(&rows, at), total);
        }
        store(out, total);
    }
}
