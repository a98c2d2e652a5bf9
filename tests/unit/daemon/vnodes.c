/* The table of the inodes that the kernel knows, against a plain array. */
#include <malloc.h>
#include <stdlib.h>

#include "daemon/kcache/vnodes.h"
#include "format/format.h"
#include "tests/support/random.h"
#include "tests/support/unit.h"

enum {
    INODES = 30000
};

static uint64_t number_of(unsigned index)
{
    return inode_number(MAX_VOLUME_BLOCKS - 1 - index / 1000 * 256, index % 1000 + 1);
}

static struct vnode_table new_table(void)
{
    static struct saved_state saved;
    struct vnode_table table;

    if (saved.header)
        saved_state_destroy(&saved);
    CHECK(!saved_state_create(&saved));
    vnode_table_init(&table, &saved);
    return table;
}

static void check_id(const struct vnode_table *table, const struct vnode *vnode, uint64_t id)
{
    CHECK_EQUAL(vnode_node_id(table, vnode), id);
    CHECK(vnode_by_node_id(table, id) == vnode);
}

/* The id depends on the inode alone, whatever came and went before. */
static void agrees_with_a_model(void)
{
    struct random random = {unit_seed()};
    struct vnode_table table = new_table();
    struct vnode **model = xalloc(INODES * sizeof(struct vnode *));
    uint32_t count = 0, most = 0;

    for (unsigned step = 0; step < 10 * INODES; step++) {
        unsigned index = random_below(&random, INODES);
        uint64_t id = (uint64_t)index << NODE_ID_INO_BITS | number_of(index);
        CHECK(vnode_find(&table, number_of(index)) == model[index]);
        CHECK(vnode_by_node_id(&table, id) == model[index]);
        if (model[index] && random_one_in(&random, 3)) {
            vnode_remove(&table, model[index]);
            model[index] = NULL;
            count--;
            continue;
        }

        struct vnode *vnode = vnode_obtain(&table, number_of(index), index);
        CHECK(!model[index] || vnode == model[index]);
        check_id(&table, vnode, id);
        count += !model[index];
        most = MAX(most, count);
        model[index] = vnode;
    }
    CHECK_EQUAL(table.count, count);
    CHECK_EQUAL(table.last, most);
    vnode_table_destroy(&table);
    free(model);
}

/* The generations agree in their low 16 bits, and are more than the probing can place. */
static void an_old_generation_keeps_its_id(void)
{
    struct vnode_table table = new_table();
    struct vnode *root = vnode_add_root(&table, number_of(1), 7), *vnodes[1000];
    uint64_t ids[ARRAY_SIZE(vnodes)];

    for (uint32_t i = 0; i < ARRAY_SIZE(vnodes); i++) {
        vnodes[i] = vnode_obtain(&table, number_of(0), i << 16 | 1);
        ids[i] = vnode_node_id(&table, vnodes[i]);
    }
    for (unsigned index = 2; index < INODES; index++)
        vnode_obtain(&table, number_of(index), 1);
    check_id(&table, root, ROOT_NODE_ID);
    for (uint32_t i = 0; i < ARRAY_SIZE(vnodes); i++) {
        CHECK(vnode_find(&table, number_of(0)) == vnodes[ARRAY_SIZE(vnodes) - 1]);
        CHECK_EQUAL(vnodes[i]->generation, i << 16 | 1);
        check_id(&table, vnodes[i], ids[i]);
        vnode_remove(&table, vnodes[i]);
        CHECK(!vnode_by_node_id(&table, ids[i]));
    }
    check_id(&table, vnode_obtain(&table, number_of(0), 1), ids[0]);
    vnode_table_destroy(&table);
}

static unsigned count_aliases(const struct vnode_table *table, uint64_t ino)
{
    unsigned count = 0;

    vnode_for_each (alias, table, ino) {
        uint64_t id = vnode_node_id(table, alias);
        CHECK(vnode_by_node_id(table, id) == alias);
        CHECK_EQUAL(id % (UINT64_C(1) << NODE_ID_INO_BITS), ino);
        count++;
    }
    return count;
}

static void aliases_are_found_together(void)
{
    struct vnode_table table = new_table();
    struct vnode *first = vnode_obtain(&table, number_of(0), 1);
    struct vnode *second = vnode_add_alias(&table, first);
    uint64_t second_id = vnode_node_id(&table, second);

    vnode_add_alias(&table, second);
    for (unsigned index = 1; index < INODES; index++)
        vnode_obtain(&table, number_of(index), 1);
    CHECK_EQUAL(count_aliases(&table, number_of(0)), 3);
    vnode_remove(&table, first);
    CHECK_EQUAL(count_aliases(&table, number_of(0)), 2);
    vnode_obtain(&table, number_of(0), 2); /* whose usual id the second alias has */
    CHECK_EQUAL(count_aliases(&table, number_of(0)), 1);
    check_id(&table, second, second_id);
    vnode_table_destroy(&table);
}

static void stays_small(void)
{
    struct vnode_table table = new_table();

    for (unsigned index = 0; index < 64 * 64 * 384; index++)
        vnode_obtain(&table, number_of(index), 1);

    struct stat st;
    CHECK(!fstat(table.saved->fd, &st));
    size_t bytes = malloc_usable_size(table.buckets) + st.st_blocks * 512;
    CHECK(bytes < 41 * MIB);
    vnode_table_destroy(&table);
}

static void a_handle_keeps_its_id(void)
{
    struct vnode_table table = new_table();
    uint64_t ino = number_of(0), step = UINT64_C(1) << NODE_ID_INO_BITS,
             usual = 0xffff * step + ino;
    struct vnode *alias = vnode_obtain_as(&table, usual + step, 0x1ffff);
    struct vnode *vnode = vnode_obtain_as(&table, usual, 0x1ffff);

    check_id(&table, alias, usual + step);
    check_id(&table, vnode, usual);
    check_id(&table, vnode_obtain_as(&table, usual + 255 * step, 0x1ffff), usual + 255 * step);
    CHECK(vnode_obtain_as(&table, usual + step, 0x1ffff) == alias);
    CHECK(vnode_obtain(&table, ino, 0x1ffff) == vnode);
    CHECK(!vnode_obtain_as(&table, usual + 256 * step, 0x1ffff));
    CHECK(!vnode_obtain_as(&table, usual - step, 0x1ffff));
    CHECK(!vnode_obtain_as(&table, usual, 0x2ffff)); /* the earlier generation has that id */
    vnode_table_destroy(&table);
}

UNIT_MAIN(TEST(a_handle_keeps_its_id), TEST(agrees_with_a_model),
          TEST(an_old_generation_keeps_its_id), TEST(aliases_are_found_together), TEST(stays_small))
