/* generate MODEL LOGITS STEPS ID...: continues the ids greedily with the fastest kernels.
 *
 * Prints the kernels' name and the new ids, and saves each step's logits. The test writes model.h,
 * which says where the tensors lie in the file. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

#include "model.h"

static uint8_t *read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    size_t size = (size_t)ftell(file);
    uint8_t *data = allocate(size);
    rewind(file);
    CHECK(fread(data, 1, size, file) == size && fclose(file) == 0);
    return data;
}

int main(int argc, char **argv) {
    CHECK(argc > 4);
    Model model = describe(read_file(argv[1]));
    size_t fastest = 0, steps = strtoul(argv[3], NULL, 10), length = (size_t)argc - 4;
    while (core_instruction_set(fastest + 1)) fastest++;
    puts(core_instruction_set(fastest));

    int32_t tokens[PAGE_POSITIONS];
    CHECK(length + steps <= PAGE_POSITIONS);
    for (size_t i = 0; i < length; i++) tokens[i] = atoi(argv[4 + i]);
    uint8_t *page = allocate(core_page_bytes(&model));
    float *logits = random_floats(model.vocab_size, 0),
          *weights = random_floats(model.vocab_size, 0);
    Core *core = core_create(&model, fastest, 2);
    FILE *out = fopen(argv[2], "wb");
    CHECK(core && out);
    for (size_t done = 0; steps > 0; steps--, done = length++) {
        core_forward(core, &(Batch){tokens + done, length - done, done, &page, 1, logits}, 0,
                     model.n_layers);
        CHECK(fwrite(logits, sizeof(float), model.vocab_size, out) == model.vocab_size);
        tokens[length] =
            (int32_t)core_sample(fastest, logits, weights, model.vocab_size, 1, 1e-9f, 0);
        printf("%d\n", tokens[length]);
    }
    core_destroy(core);
    return fclose(out);
}
