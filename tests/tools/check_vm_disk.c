/* check_vm_disk IMAGE FIRST [LAST]: each block of a raw image is as the load of vm_load.h left it
 * after FIRST rounds, or after any later round up to LAST. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/expect.h"
#include "tests/support/vm_load.h"

static uint32_t found[LOAD_BLOCKS], stamps[LOAD_BLOCKS];
static bool explained[LOAD_BLOCKS];

static void read_stamps(const char *path)
{
    FILE *image = fopen(path, "re");
    EXPECT(image);
    for (uint32_t block = 0; block < LOAD_BLOCKS; block++) {
        uint32_t words[LOAD_BLOCK_WORDS];
        EXPECT(fread(words, sizeof(words), 1, image) == 1);
        found[block] = words[0];
        if (!load_matches(words, found[block])) {
            fprintf(stderr, "%s: block %u holds what no write put there\n", path, block);
            exit(1);
        }
    }
    fclose(image);
}

int main(int argc, char **argv)
{
    EXPECT(argc == 3 || argc == 4);
    uint32_t first = strtoul(argv[2], NULL, 10), last = strtoul(argv[argc - 1], NULL, 10);

    read_stamps(argv[1]);
    load_skip(stamps, first);
    for (uint32_t block = 0; block < LOAD_BLOCKS; block++)
        explained[block] = found[block] == stamps[block];
    for (uint32_t i = first * LOAD_DEPTH; i < last * LOAD_DEPTH; i++) {
        struct load_request request = load_next(stamps, i / LOAD_DEPTH, i % LOAD_DEPTH);
        explained[request.block] |= found[request.block] == request.stamp;
    }
    for (uint32_t block = 0; block < LOAD_BLOCKS; block++) {
        if (!explained[block]) {
            fprintf(stderr, "%s: block %u holds write %u, not %u\n", argv[1], block, found[block],
                    stamps[block]);
            return 1;
        }
    }
    return 0;
}
