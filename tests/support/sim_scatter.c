#include "tests/support/sim_scatter.h"

#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

void sim_add_scattered_file(struct sim_node *node)
{
    CHECK(!sim_mount(node));
    struct fs_ref file = sim_create(node, fs_root(node->fs), "file");
    for (uint64_t index = 4; index; index--) {
        CHECK(!sim_write(node, file, index * BLOCK_BYTES, "data", 4));
        sim_sync(node, file);
    }
    CHECK(!sim_unmount(node));
}
