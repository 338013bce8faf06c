/* Reads quantized weights from the file's layout into one row for each lane. */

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
            Ints bottom = bit_field(low[i], quarter / 2 * 4, 15);
            Ints top = bit_field(high[i], quarter * 2, 3);
            out->quads[4 * part + i] = (Ints)((Bytes)(top << 4 | bottom) - 32);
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
            /* In a byte's high half, with its top bit flipped, a nibble is 16 times its value. */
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
    return ceil_div(row_bytes(&(Matrix){.type = type, .columns = Q6_K_VALUES}) * BLOCK,
                    Q6_K_VALUES);
}
