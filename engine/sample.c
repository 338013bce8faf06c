/* Top-p sampling without a sort.
 *
 * Draw any token, and keep it if the likelier ones hold less than top_p. If they hold more, the
 * nucleus lies among them, so draw again from those alone. Most draws are kept at once. */
#include <math.h>

#include "kernels.h"

enum { RUN = 256, PARTS = 16 };

/* SplitMix64, as a fraction in [0, 1). */
static double next_uniform(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

/* The sum of the weights above `floor`, in a form that compilers vectorize. */
static double mass_above(const float *weights, size_t count, float floor) {
    float parts[PARTS] = {0};
    double mass = 0;
    size_t i = 0;
    for (; i + PARTS <= count; i += PARTS)
        for (size_t p = 0; p < PARTS; p++) parts[p] += weights[i + p] > floor ? weights[i + p] : 0;
    for (; i < count; i++) mass += weights[i] > floor ? weights[i] : 0;
    for (size_t p = 0; p < PARTS; p++) mass += parts[p];
    return mass;
}

/* Tokens are ranked by weight, then by id. The candidates are those ranked before `pivot`. */
typedef struct {
    const float *weights;
    size_t pivot;
    float weight;
} Candidates;

static double mass_between(Candidates candidates, size_t first, size_t end) {
    size_t middle = min_size(max_size(candidates.pivot, first), end);
    float with_ties = candidates.weight > 0 ? nextafterf(candidates.weight, 0) : 0;
    return mass_above(candidates.weights + first, middle - first, with_ties) +
           mass_above(candidates.weights + middle, end - middle, candidates.weight);
}

/* The candidate at which the running mass passes `target`: first its run, then the token. */
static size_t locate(Candidates candidates, size_t first, size_t end, size_t step, double target) {
    size_t found = first;
    double mass = 0;
    for (; first < end && target >= 0; first += step) {
        double here = mass_between(candidates, first, min_size(first + step, end));
        if (here > 0) found = first, mass = here;
        target -= here;
    }
    if (step == 1) return found;
    return locate(candidates, found, min_size(found + step, end), 1, target + mass);
}

size_t core_sample(size_t instruction_set, const float *logits, float *weights, size_t count,
                   float temperature, float top_p, uint64_t seed) {
    float peak;
    double mass =
        find_kernels(instruction_set)->exponentiate(weights, logits, count, 1 / temperature, &peak);
    if (!(mass > 0)) return count;
    double nucleus = mass * top_p;
    Candidates candidates = {weights, 0, 0};
    for (;;) {
        size_t token = locate(candidates, 0, count, RUN, next_uniform(&seed) * mass);
        if (top_p >= 1) return token;
        candidates = (Candidates){weights, token, weights[token]};
        mass = mass_between(candidates, 0, count);
        if (mass < nucleus || mass == 0) return token;
    }
}
