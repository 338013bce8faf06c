/* Checks every kernel of every instruction set against the plain one, and prints their names. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

static const Kernels *plain;

/* (n_tokens, PANEL_ROWS) for the rows from `first` to the matrix's end. */
static float *product(const Kernels *kernels, const Matrix *matrix, size_t first, const float *x,
                      size_t n_tokens) {
    const Product *product = &kernels->products[product_kind(matrix)];
    Input input = {n_tokens, matrix->columns, allocate(input_bytes(n_tokens, matrix->columns))};
    float *out = allocate(round_up(n_tokens, TOKEN_RUN) * PANEL_ROWS * sizeof(float));
    for (size_t t = 0; t < n_tokens; t++) product->prepare(&input, t, x + t * matrix->columns);
    Panel panel = {first, matrix->rows, 0, n_tokens, {matrix->data, 0}, .once = random_bits() % 2};
    product->multiply(matrix, &panel, &input, out, allocate(scratch_bytes(matrix->columns)));
    return out;
}

static void check_product(const Kernels *kernels, WeightType type, size_t columns, size_t group) {
    enum { TOKENS = 53, FIRST = 3 };
    EACH (rows, 1, 12, 17, PANEL_ROWS) {
        DESCRIBE("%s, type %d, %zu x %zu, group %zu", kernels->name, type, rows, columns, group);
        Matrix matrix = random_matrix(type, FIRST + rows, columns, group, 1);
        float *x = random_floats(TOKENS * columns, 1);
        float *expected = product(plain, &matrix, FIRST, x, TOKENS);
        float *all = product(kernels, &matrix, FIRST, x, TOKENS);
        float bound =
            sqrtf((float)columns) * (product_kind(&matrix) == FLOAT_PRODUCT ? 2e-6f : 3e-5f);
        for (size_t t = 0; t < TOKENS; t++)
            CHECK(close_to(all + t * PANEL_ROWS, expected + t * PANEL_ROWS, rows, bound));
        EACH (few, 1, 4, 7) {
            float *some = product(kernels, &matrix, FIRST, x, few);
            for (size_t t = 0; t < few; t++)
                CHECK(identical(some + t * PANEL_ROWS, all + t * PANEL_ROWS, rows));
        }
        release_all();
    }
}

/* The largest weights times the largest activations, all zeros, and a NaN. */
static void check_extreme_product(const Kernels *kernels) {
    enum { TOKENS = 29, COLUMNS = 64 };
    DESCRIBE("%s, extremes", kernels->name);
    Matrix matrix = random_matrix(TYPE_Q8_0, 2, COLUMNS, 0, 1);
    for (size_t block = 0; block < 4; block++) {
        uint8_t *at = (uint8_t *)matrix.data + block * Q8_0_BYTES;
        put_half(at, 1);
        memset(at + 2, block < 2 ? 0x80 : 0x7f, BLOCK);
    }
    float *x = allocate(TOKENS * COLUMNS * sizeof(float));
    for (size_t i = 0; i < COLUMNS; i++) x[i] = 1, x[COLUMNS + i] = -1;
    x[3 * COLUMNS + 5] = NAN;
    EACH (n_tokens, 4, TOKENS) {
        float *out = product(kernels, &matrix, 0, x, n_tokens);
        CHECK(close_to(out, (float[]){-128 * COLUMNS, 127 * COLUMNS}, 2, 0.01f));
        CHECK(close_to(out + PANEL_ROWS, (float[]){128 * COLUMNS, -127 * COLUMNS}, 2, 0.01f));
        CHECK(out[2 * PANEL_ROWS] == 0 && isnan(out[3 * PANEL_ROWS]));
    }
    release_all();
}

/* One token has kernels of its own. They must not overflow, or read outside the smallest matrix. */
static void check_one_token(const Kernels *kernels, WeightType type, size_t rows, uint8_t fill) {
    enum { TOKENS = 29, COLUMNS = 160 };
    DESCRIBE("%s, one token, type %d, %zu rows of %#x", kernels->name, type, rows, fill);
    Matrix matrix = random_matrix(type, rows, COLUMNS, 0, 1);
    size_t block_bytes = row_bytes(&matrix) * BLOCK / COLUMNS;
    for (size_t at = 0; at < rows * row_bytes(&matrix); at += block_bytes)
        memset((uint8_t *)matrix.data + at + 2, fill, block_bytes - 2);
    float *x = random_floats(TOKENS * COLUMNS, 1);
    for (size_t i = 0; i < 2 * BLOCK; i++) x[i] = i < BLOCK ? 9 : -9;
    EACH (massive, false, true) {
        if (massive) x[COLUMNS - 1] = 1e5f;
        float *all = product(kernels, &matrix, 0, x, TOKENS);
        CHECK(identical(product(kernels, &matrix, 0, x, 1), all, rows));
    }
    release_all();
}

/* A massive activation that meets tiny weights must not cost the other blocks their precision. */
static void check_massive_activation(const Kernels *kernels) {
    enum { TOKENS = 29, COLUMNS = 288, ROWS = 8 };
    DESCRIBE("%s, massive activation", kernels->name);
    Matrix matrix = random_matrix(TYPE_Q8_0, ROWS, COLUMNS, 0, 1);
    for (size_t r = 0; r < ROWS; r++)
        put_half((uint8_t *)matrix.data + r * row_bytes(&matrix), 1e-7f);
    float *x = random_floats(TOKENS * COLUMNS, 1);
    for (size_t t = 0; t < TOKENS; t += 2) x[t * COLUMNS + 7] = 1e5f;
    float *expected = product(plain, &matrix, 0, x, TOKENS);
    float *all = product(kernels, &matrix, 0, x, TOKENS), *one = product(kernels, &matrix, 0, x, 1);
    for (size_t t = 0; t < TOKENS; t++)
        CHECK(close_to(all + t * PANEL_ROWS, expected + t * PANEL_ROWS, ROWS, 0.02f));
    CHECK(identical(one, all, ROWS));
    release_all();
}

static void check_products(const Kernels *kernels) {
    EACH (type, TYPE_F32, TYPE_F16, TYPE_BF16)
        EACH (columns, 1, 15, 172, FLOAT_CHUNK + 3) check_product(kernels, type, columns, 0);
    EACH (type, TYPE_Q8_0, TYPE_Q4_0)
        EACH (columns, 32, 96, 128, 192, 1120) check_product(kernels, type, columns, 0);
    EACH (columns, 256, 768) check_product(kernels, TYPE_Q6_K, columns, 0);
    EACH (group, 1, 4, 32, 64)
        EACH (columns, 172, 192) check_product(kernels, TYPE_Q8_GROUPED, columns, group);
    EACH (type, TYPE_Q8_0, TYPE_Q4_0)
        EACH (rows, 1, 2, 4)
            EACH (fill, 0x00, 0x7f, 0x80, 0xff) check_one_token(kernels, type, rows, fill);
    check_extreme_product(kernels);
    check_massive_activation(kernels);
}

static uint8_t *random_cache(size_t count, bool half) {
    float *values = random_floats(count, 1);
    if (!half) return (uint8_t *)values;
    uint16_t *halves = allocate(2 * count);
    plain->to_half(halves, values, count);
    return (uint8_t *)halves;
}

static void check_attend(const Kernels *kernels, size_t size, bool half, size_t n_queries) {
    DESCRIBE("%s, %zu queries of %zu, half %d", kernels->name, n_queries, size, half);
    HeadPage page = {random_cache(PAGE_POSITIONS * size, half),
                     random_cache(PAGE_POSITIONS * size + KEY_RUN, half), size, half};
    float *queries = random_floats((n_queries + TOKEN_RUN) * size, 1), *sums[3];
    View views[3][QUERY_ROWS];
    for (size_t q = 0; q < n_queries; q++) {
        size_t a = random_bits() % (PAGE_POSITIONS + 1), b = random_bits() % (PAGE_POSITIONS + 1);
        View view = {.first = min_size(a, b), .end = max_size(a, b)};
        if (q % 5 == 1) view = (View){.first = a, .end = a};
        if (q % 5 == 3) view = (View){.first = 0, .end = PAGE_POSITIONS};
        views[0][q] = views[1][q] = view;
    }
    size_t stride = sums_stride(size);
    for (size_t i = 0; i < 3; i++) sums[i] = allocate(QUERY_ROWS * stride * sizeof(float));
    void *scratch = allocate(scratch_bytes(size));
    plain->attend(&page, queries, n_queries, views[0], sums[0], scratch);
    kernels->attend(&page, queries, n_queries, views[1], sums[1], scratch);
    for (size_t q = 0; q < n_queries; q++) {
        View expected = views[0][q], actual = views[1][q], alone = expected;
        CHECK(close_to(&actual.total, &expected.total, 1, 2e-5f * expected.total));
        if (expected.total == 0) continue;
        CHECK(close_to(&actual.peak, &expected.peak, 1, 2e-5f));
        CHECK(close_to(sums[1] + q * stride, sums[0] + q * stride, size, 2e-5f * expected.total));
        kernels->attend(&page, queries + q * size, 1, &alone, sums[2], scratch);
        CHECK(alone.total == actual.total && identical(sums[2], sums[1] + q * stride, size));
    }
    release_all();
}

static void check_elementwise(const Kernels *kernels, size_t count) {
    DESCRIBE("%s, %zu floats", kernels->name, count);
    float *a = random_floats(count, 10), *b = random_floats(count, 1);
    float *actual = random_floats(count, 1), *expected = random_floats(count, 1);

    kernels->rms_norm(actual, a, b, count, 0.5f);
    plain->rms_norm(expected, a, b, count, 0.5f);
    CHECK(close_to(actual, expected, count, 1e-6f));

    kernels->blend(actual, 0.5f, b, 0.25f, count);
    plain->blend(expected, 0.5f, b, 0.25f, count);
    CHECK(close_to(actual, expected, count, 1e-6f));

    a[count / 2] = -1000;
    float peaks[2], total = plain->exponentiate(expected, a, count, 2, &peaks[0]);
    CHECK(fabsf(kernels->exponentiate(actual, a, count, 2, &peaks[1]) - total) <= 1e-6f * total);
    CHECK(peaks[0] == peaks[1] && close_to(actual, expected, count, 3e-7f));

    a[0] = 1000, b[0] = 0.001f;
    kernels->swiglu(actual, a, b, count);
    plain->swiglu(expected, a, b, count);
    CHECK(close_to(actual, expected, count, 3e-6f));

    uint16_t *halves[2] = {allocate(2 * count), allocate(2 * count)};
    for (size_t i = 0; i < count; i++) a[i] = ldexpf(b[i], (int)(i % 50) - 28);
    kernels->to_half(halves[0], a, count);
    plain->to_half(halves[1], a, count);
    CHECK(memcmp(halves[0], halves[1], 2 * count) == 0);
    release_all();
}

int main(void) {
    plain = find_kernels(0);
    const Kernels *kernels;
    for (size_t index = 0; (kernels = find_kernels(index)); index++) {
        check_products(kernels);
        EACH (size, 2, 64, 80)
            EACH (half, false, true)
                EACH (n_queries, 1, 4, 9, QUERY_ROWS) check_attend(kernels, size, half, n_queries);
        EACH (count, 1, 3, 16, 17, 31, 333) check_elementwise(kernels, count);
        puts(kernels->name);
    }
}
