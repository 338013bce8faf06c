/* Kernels on plain runs of floats. */

/* Good to 2e-7 for x up to 88. Below -64 it gives 0, which keeps slow denormals out of sums. */
INLINE Floats exponential(Floats x) {
    const float shifter = 0x1.8p23f + 127; /* leaves round(x / ln 2) + 127 in the low bits */
    Floats shifted = fused(x, splat(1.44269504f), splat(shifter)), n = shifted - shifter;
    Floats r = fused(n, splat(2.12194440e-4f), fused(n, splat(-0.693359375f), x));
    Floats series = splat(1.0f / 720);
    const float terms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLLED_FOR (size_t i = 0; i < 6; i++) series = fused(series, r, splat(terms[i]));
    Floats result = series * (Floats)((Words)shifted << 23);
    return (Floats)((Ints)result & ~(x < -64));
}

KERNEL float exponentiate(float *out, const float *values, size_t count, float scale, float *peak) {
    Floats highest = splat(-INFINITY), total = {0};
    for (size_t i = 0; i < count; i += LANES)
        highest = maximum(load_some(values + i, count - i, -INFINITY), highest);
    float top = *peak = max_lane(highest);
    for (size_t i = 0; i < count; i += LANES) {
        Floats weights = exponential((load_some(values + i, count - i, -INFINITY) - top) * scale);
        store_some(out + i, count - i, weights);
        total += weights;
    }
    return sum_lanes(total);
}

KERNEL void swiglu(float *out, const float *gate, const float *up, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        Floats g = load_some(gate + i, count - i, 0), u = load_some(up + i, count - i, 0);
        store_some(out + i, count - i, g * u / (1 + exponential(-maximum(splat(-64), g))));
    }
}

KERNEL void rms_norm(float *out, const float *values, const float *weights, size_t count,
                     float eps) {
    Floats squares = {0};
    for (size_t i = 0; i < count; i += LANES) {
        Floats x = load_some(values + i, count - i, 0);
        squares = fused(x, x, squares);
    }
    float scale = 1 / sqrtf(sum_lanes(squares) / (float)count + eps);
    for (size_t i = 0; i < count; i += LANES) {
        Floats x = load_some(values + i, count - i, 0) * scale;
        store_some(out + i, count - i, x * load_some(weights + i, count - i, 0));
    }
}

KERNEL void blend(float *out, float own, const float *values, float other, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, load(out + i) * own + load(values + i) * other);
    for (; i < count; i++) out[i] = out[i] * own + values[i] * other;
}

KERNEL void to_half(uint16_t *out, const float *values, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        Floats x =
            minimum(splat(65504), maximum(splat(-65504), load_some(values + i, count - i, 0)));
        uint16_t last[LANES];
        store_f16(i + LANES <= count ? out + i : last, x);
        if (i + LANES > count) memcpy(out + i, last, (count - i) * sizeof *last);
    }
}
