/* Runs whole random models of awkward sizes, and prints the instruction sets' names. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

enum { TOKENS = PAGE_POSITIONS + 47, VOCABULARY = 71, LAYERS = 2 };

static Model random_model(WeightType type, size_t dim, size_t hidden, size_t heads, size_t size,
                          size_t window) {
    size_t kv_heads = heads % 2 ? 1 : 2, q = heads * size, kv = kv_heads * size;
    Layer *layers = allocate(LAYERS * sizeof(Layer));
    for (size_t i = 0; i < LAYERS; i++)
        layers[i] = (Layer){
            random_matrix(type, q, dim, 4, 0.3f),
            random_matrix(TYPE_F16, kv, dim, 4, 0.3f),
            random_matrix(type, kv, dim, 4, 0.3f),
            random_matrix(TYPE_BF16, dim, q, 4, 0.3f),
            random_matrix(type, hidden, dim, 4, 0.3f),
            random_matrix(type, hidden, dim, 4, 0.3f),
            random_matrix(type, dim, hidden, 4, 0.3f),
            random_floats(dim, 1),
            random_floats(dim, 1),
            random_floats(q, 1),
            random_floats(kv, 1),
            random_floats(kv, 1),
            random_floats(size, 1),
            random_floats(size, 1),
        };
    Matrix embedding = random_matrix(type, VOCABULARY, dim, 4, 1);
    return (Model){dim,
                   hidden,
                   LAYERS,
                   heads,
                   kv_heads,
                   size,
                   VOCABULARY,
                   window,
                   1e-5f,
                   heads % 2,
                   random_floats(size / 2, 1),
                   type != TYPE_F32,
                   embedding,
                   embedding,
                   random_floats(dim, 1),
                   layers};
}

/* All logits, from batches of 1, 1 + growth, 1 + 2 growth... tokens after one of `first`. */
static float *run(const Model *model, size_t instruction_set, size_t threads, size_t first,
                  size_t growth) {
    int32_t tokens[TOKENS];
    for (size_t i = 0; i < TOKENS; i++) tokens[i] = (int32_t)(i * i % VOCABULARY);
    uint8_t *pages[] = {allocate(core_page_bytes(model)), allocate(core_page_bytes(model))};
    float *logits = allocate(TOKENS * VOCABULARY * sizeof(float));
    Core *core = core_create(model, instruction_set, threads);
    CHECK(core);
    for (size_t at = 0, count = first, round = 0; at < TOKENS;
         at += count, count = 1 + growth * round++) {
        count = min_size(count, TOKENS - at);
        Batch batch = {tokens + at, count, at, pages, count, logits + at * VOCABULARY};
        core_forward(core, &batch, 0, 1);
        core_forward(core, &batch, 1, LAYERS);
    }
    core_destroy(core);
    return logits;
}

static void check_model(Model model) {
    float *expected = run(&model, 0, 1, TOKENS, 0);
    for (size_t index = 0; core_instruction_set(index); index++) {
        DESCRIBE("%s, type %d", core_instruction_set(index), model.output.type);
        float *whole = index ? run(&model, index, 1, TOKENS, 0) : expected;
        CHECK(close_to(whole, expected, TOKENS * VOCABULARY, model.half_cache ? 1e-2f : 1e-4f));
        CHECK(identical(run(&model, index, 3, TOKENS, 0), whole, TOKENS * VOCABULARY));
        CHECK(identical(run(&model, index, 3, 1, 2), whole, TOKENS * VOCABULARY));
        CHECK(identical(run(&model, index, 5, PAGE_POSITIONS - 9, 1), whole, TOKENS * VOCABULARY));
    }
    release_all();
}

/* Weights 4, 2, 2, 2 of 10, far apart. Half of the mass takes the first two. */
static void check_sampling(size_t instruction_set) {
    enum { SIZE = 777, DRAWS = 300 };
    DESCRIBE("%s, sampling", core_instruction_set(instruction_set));
    float *logits = random_floats(SIZE, 1), *weights = random_floats(SIZE, 1);
    for (size_t i = 0; i < SIZE; i++) logits[i] -= 100;
    logits[SIZE - 1] = logf(4);
    logits[0] = logits[300] = logits[301] = logf(2);
    size_t likeliest = 0;
    for (uint64_t seed = 0; seed < DRAWS; seed++) {
        size_t token = core_sample(instruction_set, logits, weights, SIZE, 1, 0.5f, seed);
        CHECK(token == 0 || token == SIZE - 1);
        likeliest += token == SIZE - 1;
    }
    CHECK(likeliest > DRAWS * 0.58 && likeliest < DRAWS * 0.75);
    logits[5] = NAN;
    CHECK(core_sample(instruction_set, logits, weights, SIZE, 1, 0.5f, 0) == SIZE);
    release_all();
}

int main(void) {
    check_model(random_model(TYPE_F32, 18, 67, 3, 6, 0));
    check_model(random_model(TYPE_Q8_GROUPED, 20, 12, 2, 18, 7));
    check_model(random_model(TYPE_Q4_0, 32, 96, 10, 4, 270));
    for (size_t index = 0; core_instruction_set(index); index++) {
        check_sampling(index);
        puts(core_instruction_set(index));
    }
}
