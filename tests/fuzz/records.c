/* Every other record of an unmounted volume. */
#include "tests/fuzz/volume.h"

/* By kind first, or nearly all would be inodes of tiny files and empty blocks of free logs. */
static const struct record_id *choose(struct input *input, const struct original *original)
{
    static const enum record_magic kinds[] = {
        MAGIC_INODE,      MAGIC_INODE,      MAGIC_INODE,        MAGIC_NODE,     MAGIC_NODE,
        MAGIC_GROUP,      MAGIC_BITMAP,     MAGIC_LOCAL_BITMAP, MAGIC_ROOT,     MAGIC_JOURNAL,
        MAGIC_SLOT_ENTRY, MAGIC_SLOT_STATE, MAGIC_FREE_RING,    MAGIC_FREE_LOG, MAGIC_REFCOUNTS,
    };
    enum record_magic magic = kinds[input_below(input, ARRAY_SIZE(kinds))];
    unsigned skipped = input_below(input, 24);

    for (size_t i = 0;; i = (i + 1) % original->record_count)
        if (original->records[i].magic == magic && !skipped--)
            return &original->records[i];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    const struct original *original = fuzz_original(false);
    struct sim_cluster *copy = fuzz_copy(original);
    bool repair = input_below(&input, 4) == 3;
    unsigned patches = 1 + input_below(&input, MOST_PATCHES);

    while (patches--)
        fuzz_record(&input, copy, original, choose(&input, original));
    fuzz_use(copy, repair);
    return 0;
}
