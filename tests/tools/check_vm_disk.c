/* check_vm_disk IMAGE FIRST [LAST]: each block of a raw image is as the load of vm_load.h left it
 * after FIRST rounds, or after any later round up to LAST.
 * check_vm_disk IMAGE: prints how many rounds came before that of the image's newest write. */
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

static uint32_t newest_round(void)
{
    uint32_t newest = 1;
    for (uint32_t block = 0; block < LOAD_BLOCKS; block++)
        newest = MAX(newest, found[block]);
    return (newest - 1) / LOAD_DEPTH;
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 2 && argc <= 4);
    read_stamps(argv[1]);
    if (argc == 2) {
        printf("%u\n", newest_round());
        return 0;
    }

    uint32_t first = strtoul(argv[2], NULL, 10), last = strtoul(argv[argc - 1], NULL, 10);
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
