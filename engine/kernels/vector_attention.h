/* Attention within one page. Keys lie side by side, so no score needs a sum across lanes. */

enum { SCORES_STRIDE = PAGE_POSITIONS + MAX_LANES };

/* The slots that any of the queries sees. */
KERNEL View join_views(const View *views, size_t count) {
    View all = {.first = PAGE_POSITIONS, .end = 0};
    for (size_t q = 0; q < count; q++) {
        if (views[q].first == views[q].end) continue;
        all.first = min_size(all.first, views[q].first);
        all.end = max_size(all.end, views[q].end);
    }
    all.first = min_size(all.first, all.end);
    return all;
}

/* Turns scores into weights, with 0 for the slots of `all` that this query does not see.
 * A slot always has the same lane, so the total does not depend on the other queries. */
KERNEL void weigh(float *scores, View *view, View all) {
    size_t first = all.first / LANES * LANES, end = round_up(all.end, LANES);
    if (view->first == view->end) {
        memset(scores + first, 0, (end - first) * sizeof(float));
        view->peak = -INFINITY;
        view->total = 0;
        return;
    }
    for (size_t slot = first; slot < view->first; slot++) scores[slot] = -INFINITY;
    for (size_t slot = view->end; slot < end; slot += LANES) store(scores + slot, splat(-INFINITY));
    view->total = exponentiate(scores + first, scores + first, end - first, 1, &view->peak);
}

KERNEL void attend(const HeadPage *page, const float *queries, size_t n_queries, View *views,
                   float *sums, void *scratch) {
    size_t size = page->head_size, item = page->half ? 2 : 4, stride = sums_stride(size);
    float *scores = scratch; /* (TILE_TOKENS, SCORES_STRIDE) */
    for (size_t q = 0; q < n_queries; q += TILE_TOKENS) {
        size_t count = min_size(TILE_TOKENS, n_queries - q);
        View all = join_views(views + q, count);

        Tile tile = {.a = queries + q * size,
                     .a_stride = size,
                     .depth = size,
                     .half = page->half,
                     .out_stride = SCORES_STRIDE,
                     .b_stride = KEY_RUN * item};
        for (size_t slot = all.first / TILE_ROWS * TILE_ROWS; slot < all.end; slot += TILE_ROWS) {
            tile.out = scores + slot;
            tile.b = page->keys + key_index(page, slot, 0) * item;
            run_tile(&tile, count);
        }

        for (size_t i = 0; i < count; i++) weigh(scores + i * SCORES_STRIDE, &views[q + i], all);

        tile = (Tile){.a = scores + all.first,
                      .a_stride = SCORES_STRIDE,
                      .half = page->half,
                      .depth = all.end - all.first,
                      .out_stride = stride,
                      .b_stride = size * item};
        for (size_t i = 0; i < size; i += TILE_ROWS) {
            tile.out = sums + q * stride + i;
            tile.b = page->values + (all.first * size + i) * item;
            run_tile(&tile, count);
        }
    }
}
