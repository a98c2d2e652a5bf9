#include "tests/support/sim_tree.h"

#include <dirent.h>
#include <inttypes.h>

#include "tests/support/unit.h"

enum {
    MOST_FILES = 40, /* in a directory */
    MOST_DEPTH = 4,
};

static char scratch[FS_MAX_IO];

struct numbered numbered(uint64_t number)
{
    struct numbered out;

    snprintf(out.name, sizeof(out.name), "name-%" PRIu64, number);
    return out;
}

int sim_fill(struct sim_node *node, struct fs_ref file, uint64_t offset, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes; done += FS_MAX_IO)
        TRY(sim_write(node, file, offset + done, scratch, MIN(bytes - done, FS_MAX_IO)));
    return 0;
}

static void extract(struct sim_node *node, struct fs_ref dir, struct random *random, unsigned depth,
                    unsigned *left)
{
    uint64_t entries = depth ? 1 + random_below(random, MOST_FILES) : UINT64_MAX;

    for (uint64_t i = 0; i < entries && *left; i++) {
        if (!depth || (depth < MOST_DEPTH && random_one_in(random, 25))) {
            extract(node, sim_mkdir(node, dir, numbered(i).name), random, depth + 1, left);
            continue;
        }
        uint64_t bytes = random_below(random, 96 * KIB >> random_below(random, 8));
        CHECK_EQUAL(sim_fill(node, sim_create(node, dir, numbered(i).name), 0, bytes), 0);
        --*left;
    }
}

struct fs_ref sim_extract(struct sim_node *node, const char *name, unsigned files)
{
    struct fs_ref top = sim_mkdir(node, fs_root(node->fs), name);

    extract(node, top, &(struct random){unit_seed()}, 0, &files);
    return top;
}

struct walk {
    size_t files;
    uint64_t *bytes; /* NULL to read nothing */
};

static void visit(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                  void *context)
{
    struct walk *walk = context;

    if (entry->type == DT_DIR) {
        sim_list(node, ref_of(&entry->attr), visit, walk);
        return;
    }
    walk->files++;
    for (off_t at = 0; walk->bytes && at < entry->attr.st.st_size; at += FS_MAX_IO)
        *walk->bytes += sim_read(node, ref_of(&entry->attr), at, scratch, FS_MAX_IO);
}

size_t sim_read_tree(struct sim_node *node, struct fs_ref dir, uint64_t *bytes)
{
    struct walk walk = {.bytes = bytes};

    sim_list(node, dir, visit, &walk);
    return walk.files;
}

size_t sim_list_tree(struct sim_node *node, struct fs_ref dir)
{
    return sim_read_tree(node, dir, NULL);
}

static void remove_a_third(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                           void *context)
{
    if (entry->type == DT_DIR)
        sim_list(node, ref_of(&entry->attr), remove_a_third, context);
    else if (random_one_in(context, 3))
        CHECK_EQUAL(sim_unlink(node, dir, entry->name), 0);
}

void sim_remove_a_third(struct sim_node *node, struct fs_ref dir, struct random *random)
{
    sim_list(node, dir, remove_a_third, random);
}

struct io_counts phase_begin(struct sim_node *node)
{
    if (node->fs)
        CHECK_EQUAL(sim_unmount(node), 0);
    CHECK_EQUAL(sim_mount(node), 0);
    return sim_io(node);
}

struct io_counts phase_end(struct sim_node *node, struct io_counts begun)
{
    CHECK_EQUAL(sim_unmount(node), 0);
    struct io_counts now = sim_io(node);

    return (struct io_counts){
        now.reads - begun.reads,
        now.writes - begun.writes,
        now.flushes - begun.flushes,
        now.bytes_read - begun.bytes_read,
        now.bytes_written - begun.bytes_written,
        now.seeks - begun.seeks,
        now.seek_bytes - begun.seek_bytes,
    };
}
