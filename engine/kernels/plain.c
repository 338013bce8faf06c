/* The kernels in plain C: the fallback on any processor, and the oracle for the others.
 * Activations stay float32 for every weight type. */
#include <math.h>

#include "tables.h"

/* Separate partial sums lose less precision than one, and compilers can vectorize them. */
static float dot(const float *a, const float *b, size_t count) {
    enum { PARTS = 8 };
    float parts[PARTS] = {0}, sum = 0;
    size_t i = 0;
    for (; i + PARTS <= count; i += PARTS)
        for (size_t p = 0; p < PARTS; p++) parts[p] += a[i + p] * b[i + p];
    for (; i < count; i++) sum += a[i] * b[i];
    for (size_t p = 0; p < PARTS; p++) sum += parts[p];
    return sum;
}

static void prepare(const Input *input, size_t token, const float *values) {
    memcpy((float *)input->data + token * input->columns, values, input->columns * sizeof(float));
}

static void multiply(const Matrix *matrix, const Panel *panel, const Input *input, float *out,
                     void *scratch) {
    const float *tokens = (const float *)input->data + panel->first_token * input->columns;
    for (size_t r = 0; r < panel->end - panel->first; r++) {
        decode_row(matrix, panel->first + r, scratch);
        for (size_t t = 0; t < panel->n_tokens; t++)
            out[t * PANEL_ROWS + r] = dot(scratch, tokens + t * input->columns, input->columns);
    }
}

static float exponentiate(float *out, const float *values, size_t count, float scale, float *peak) {
    *peak = -INFINITY;
    for (size_t i = 0; i < count; i++) *peak = values[i] > *peak ? values[i] : *peak;
    double total = 0;
    for (size_t i = 0; i < count; i++) total += out[i] = expf((values[i] - *peak) * scale);
    return (float)total;
}

static float cached(const HeadPage *page, const uint8_t *data, size_t index) {
    return page->half ? half_to_float(read_u16(data + 2 * index)) : read_f32(data + 4 * index);
}

static void attend(const HeadPage *page, const float *queries, size_t n_queries, View *views,
                   float *sums, void *scratch) {
    float *scores = scratch;
    size_t stride = sums_stride(page->head_size);
    memset(sums, 0, n_queries * stride * sizeof(float));
    for (size_t q = 0; q < n_queries; q++) {
        View *view = &views[q];
        const float *query = queries + q * page->head_size;
        float *sum = sums + q * stride, *seen = scores + view->first;
        for (size_t slot = view->first; slot < view->end; slot++) {
            scores[slot] = 0;
            for (size_t i = 0; i < page->head_size; i++)
                scores[slot] += query[i] * cached(page, page->keys, key_index(page, slot, i));
        }
        view->total = exponentiate(seen, seen, view->end - view->first, 1, &view->peak);
        for (size_t slot = view->first; slot < view->end; slot++)
            for (size_t i = 0; i < page->head_size; i++)
                sum[i] += scores[slot] * cached(page, page->values, slot * page->head_size + i);
    }
}

static uint16_t float_to_half(float value) {
    if (isnan(value)) return 0x7e00;
    float magnitude = fminf(fabsf(value), 65504);
    int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    long mantissa = lrintf(ldexpf(magnitude, 10 - exponent)); /* its top bit adds to the exponent */
    return (uint16_t)((signbit(value) ? 0x8000 : 0) | (((exponent + 14) << 10) + mantissa));
}

static void to_half(uint16_t *out, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = float_to_half(values[i]);
}

static void rms_norm(float *out, const float *values, const float *weights, size_t count,
                     float eps) {
    float scale = 1 / sqrtf(dot(values, values, count) / (float)count + eps);
    for (size_t i = 0; i < count; i++) out[i] = values[i] * scale * weights[i];
}

static void blend(float *out, float own, const float *values, float other, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = out[i] * own + values[i] * other;
}

static void swiglu(float *out, const float *gate, const float *up, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = gate[i] / (1 + expf(-gate[i])) * up[i];
}

const Kernels plain_kernels = {
    .name = "plain",
    .products = {{prepare, multiply}, {prepare, multiply}},
    .attend = attend,
    .to_half = to_half,
    .rms_norm = rms_norm,
    .blend = blend,
    .swiglu = swiglu,
    .exponentiate = exponentiate,
};
