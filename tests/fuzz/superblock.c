/* Superblocks: the primary, its copy or both. */
#include "tests/fuzz/volume.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    const struct original *original = fuzz_original(false);
    struct sim_cluster *copy = fuzz_copy(original);
    unsigned how = input_below(&input, 8);
    struct input patches = input;

    for (unsigned number = 0; number <= how / 4; number++) {
        struct record_id id = super_id(number);
        input = patches;
        for (unsigned i = 0; i < MOST_PATCHES && input.left; i++)
            fuzz_record(&input, copy, original, &id);
    }
    fuzz_use(copy, how % 4 == 3);
    return 0;
}
