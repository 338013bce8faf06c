/* Activations rounded to 16 bits, for products with quantized weights. */

enum {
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
        narrow(out->values, values, factor);
#if WINOGRAD_PAIRS
        out->excess = paired_products(out->values);
#endif
    }
}

/* A branch that is almost never taken costs less than a multiplication. */
INLINE bool has_gain(const Activations *x) {
    uint32_t bits;
    memcpy(&bits, &x->gain, sizeof bits);
    return __builtin_expect(bits != 0, 0);
}

INLINE Floats with_gain(Floats sum, const Activations *x) {
    return has_gain(x) ? sum * x->gain : sum;
}

INLINE Floats block_sum(Ints sum, const Activations *x) { return with_gain(to_floats(sum), x); }
