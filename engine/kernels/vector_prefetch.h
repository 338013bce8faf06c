/* Fetches weights from memory before the arithmetic needs them. */

/* How a single token reads weights: see Stretches. Zen 5 and Zen 3 differ in what is fastest. */
#ifndef FLOAT_STREAMS
#define FLOAT_STREAMS 1
#define SOLO_LOOKAHEAD 4096
#endif

/* A prefetch cannot fault, so it may run past the end of anything. Hence no pointer arithmetic. */
INLINE void prefetch(const void *base, size_t offset, size_t bytes) {
    for (size_t i = 0; i < bytes; i += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)base + offset + i));
}

/* Memory that is wanted next, fetched a little at a time while the arithmetic runs. Memory is
 * faster when it is read in a few places at once. */
enum { STREAMS = 4, LEAST_LOOKAHEAD = 8192 };

typedef struct {
    uintptr_t at;
    size_t spacing, step; /* between two streams; of each, for each `advance` */
} Lookahead;

/* While `count` rows from `row` are worked on in `steps` steps, as many later ones are fetched. */
OUTLINE Lookahead look_ahead(const Matrix *matrix, const Panel *panel, size_t row, size_t count,
                             size_t steps) {
    size_t stride = row_bytes(matrix), spacing = count * stride / STREAMS;
    row += min_size(ceil_div(LEAST_LOOKAHEAD, count * stride) * count, panel->end - panel->first);
    uintptr_t at = row < panel->end ? (uintptr_t)matrix->data + row * stride
                                    : (uintptr_t)panel->next.start + (row - panel->end) * stride;
    return (Lookahead){at, spacing, ceil_div(spacing, steps)};
}

INLINE void advance(Lookahead *ahead) {
#pragma GCC unroll 4
    for (size_t i = 0; i < ahead->step; i += CACHE_LINE)
        UNROLLED_FOR (size_t s = 0; s < STREAMS; s++)
            __builtin_prefetch((const void *)(ahead->at + s * ahead->spacing + i));
    ahead->at += ahead->step;
}

/* One token reads a panel as a few equal stretches side by side, each in the file's order. */
typedef struct {
    uintptr_t end, next;      /* of the first; where the next panel starts */
    size_t bytes, next_bytes; /* of each; of each in the next panel */
} Stretches;

INLINE Stretches find_stretches(const Matrix *matrix, const Panel *panel, size_t count) {
    size_t stride = row_bytes(matrix), bytes = ceil_div(panel->end - panel->first, count) * stride;
    uintptr_t end = (uintptr_t)matrix->data + panel->first * stride + bytes;
    return (Stretches){end, (uintptr_t)panel->next.start, bytes, panel->next.bytes / count};
}

/* Prefetches from `offset` bytes past `base`, a place in the first stretch, but in the index-th.
 * Past a stretch's end, its counterpart in the next panel goes on. */
INLINE void fetch_stretch(const Stretches *stretches, size_t index, const void *base, size_t offset,
                          size_t bytes, bool once) {
    uintptr_t at = (uintptr_t)base + offset;
    bool within = at < stretches->end;
    size_t spacing = within ? stretches->bytes : stretches->next_bytes;
    at += (within ? 0 : stretches->next - stretches->end) + index * spacing;
    UNROLLED_FOR (size_t i = 0; i < bytes; i += CACHE_LINE)
        if (once) __builtin_prefetch((const void *)(at + i), 0, 0);
        else __builtin_prefetch((const void *)(at + i));
}
