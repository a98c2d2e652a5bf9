/* The B+tree and its transactions, against an array. The tree is an inode's, with keys that pass
 * for pieces of attributes. */
#include <stdlib.h>
#include <string.h>

#include "fs/inode/inode.h"
#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

enum {
    CHANGES_AT_ONCE = 6,
    NOISE_BYTES = 4093
};

/* A value follows from its seed. Length 0 stands for no item. */
struct value {
    uint32_t seed;
    uint16_t length;
};

struct change {
    size_t index;
    struct value value;
};

struct model {
    struct sim_node *node;
    struct fs_ref ref;
    struct random random;
    size_t count;
    unsigned longest;
    struct value *values;
    char noise[NOISE_BYTES + MAX_VALUE_BYTES];

    struct change changes[CHANGES_AT_ONCE];
    bool rolls_back;
    size_t from, to; /* of a query */
    unsigned level;  /* of the root, as last seen */
    unsigned attempts;
};

static uint64_t key_at(size_t index)
{
    return make_key(KEY_XATTR, (uint64_t)index << BLOB_PIECE_BITS | 1);
}

static const char *bytes_of(const struct model *model, struct value value)
{
    return model->noise + value.seed % NOISE_BYTES;
}

static void check_item(const struct model *model, size_t index, struct item item)
{
    CHECK_EQUAL(item.key, key_at(index));
    CHECK_EQUAL(item.length, model->values[index].length);
    CHECK(!memcmp(item.value, bytes_of(model, model->values[index]), item.length));
}

static int make_changes(struct txn *txn, void *context)
{
    struct model *model = context;
    struct inode inode;

    TRY(inode_get(txn, model->ref, LOCK_EXCLUSIVE, &inode));
    for (const struct change *change = model->changes; change < model->changes + CHANGES_AT_ONCE;
         change++) {
        if (change->value.length)
            TRY(tree_put(&inode.tree, key_at(change->index), bytes_of(model, change->value),
                         change->value.length));
        else
            TRY(tree_end(tree_delete(&inode.tree, key_at(change->index))));
    }
    model->level = node_level(record_node(inode.disk));
    return model->rolls_back ? -ECANCELED : 0;
}

static size_t next_present(const struct model *model, size_t index)
{
    while (index <= model->to && !model->values[index].length)
        index++;
    return index;
}

static int check_range(struct txn *txn, void *context)
{
    const struct model *model = context;
    uint64_t from = key_at(model->from), to = key_at(model->to);
    size_t index = next_present(model, model->from), last = SIZE_MAX;
    struct inode inode;
    struct tree_cursor cursor;
    struct item item;
    int err;

    TRY(inode_get(txn, model->ref, LOCK_SHARED, &inode));
    for (err = tree_scan(&inode.tree, from, to, &cursor, &item); !err;
         err = tree_next(&cursor, &item)) {
        CHECK(index <= model->to);
        check_item(model, index, item);
        last = index;
        index = next_present(model, index + 1);
    }
    TRY(tree_end(err));
    CHECK(index > model->to);

    err = tree_last(&inode.tree, from, to, &item);
    TRY(tree_end(err));
    CHECK_EQUAL(err, last == SIZE_MAX ? -ENOENT : 0);
    if (!err)
        check_item(model, last, item);
    return 0;
}

static void query(struct model *model, size_t from, size_t length)
{
    model->from = from;
    model->to = MIN(from + length, model->count - 1);
    CHECK_EQUAL(sim_transact(model->node, check_range, model), 0);
}

/* In parts, since a transaction starts over at each block that it has to wait for. */
static void check_all(struct model *model)
{
    for (size_t from = 0; from < model->count; from += 200)
        query(model, from, 200);
}

static void change(struct model *model, size_t first, size_t stride, unsigned percent_added)
{
    for (size_t i = 0; i < CHANGES_AT_ONCE; i++) {
        bool adds = random_below(&model->random, 100) < percent_added;
        model->changes[i] = (struct change){
            (first + i * stride) % model->count,
            {random_next(&model->random),
             adds ? 1 + random_below(&model->random, model->longest) : 0},
        };
    }
    CHECK_EQUAL(sim_transact(model->node, make_changes, model), model->rolls_back ? -ECANCELED : 0);
    for (size_t i = 0; i < CHANGES_AT_ONCE && !model->rolls_back; i++)
        model->values[model->changes[i].index] = model->changes[i].value;
}

static void churn(struct model *model, unsigned percent_added)
{
    struct random *random = &model->random;

    for (size_t i = 0; i < model->count / 3; i++) {
        model->rolls_back = random_one_in(random, 8);
        change(model, random_below(random, model->count), 1 + random_below(random, 40),
               percent_added);
        query(model, random_below(random, model->count), random_below(random, 30));
        if (random_one_in(random, model->count / 8))
            sim_remount(model->node);
    }
    model->rolls_back = false;
    check_all(model);
}

static void set_all_in_order(struct model *model, unsigned percent_added)
{
    for (size_t i = 0; i < model->count; i += CHANGES_AT_ONCE)
        change(model, i, 1, percent_added);
    check_all(model);
}

static struct model begin(size_t count, unsigned longest)
{
    struct sim_cluster *cluster =
        sim_cluster_create(&(struct sim_cluster_options){.mkfs.local = true});
    struct model model = {
        .node = cluster->nodes, .random = {unit_seed()}, .count = count, .longest = longest};

    random_fill(&model.random, model.noise, sizeof(model.noise));
    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    CHECK_EQUAL(sim_mount(model.node), 0);
    model.ref = sim_create(model.node, fs_root(model.node->fs), "tree");
    model.values = xalloc(count * sizeof(*model.values));
    return model;
}

static void end(struct model *model)
{
    set_all_in_order(model, 0);
    CHECK_EQUAL(sim_stat(model->node, model->ref).st_blocks, 0);
    free(model->values);
    sim_cluster_finish(model->node->cluster);
}

static void exercise(size_t count, unsigned longest, unsigned least_level)
{
    struct model model = begin(count, longest);

    churn(&model, 95);
    CHECK(model.level >= least_level);
    churn(&model, 50);
    churn(&model, 5);
    end(&model);
}

static void a_root_spills_and_comes_back(void)
{
    for (unsigned count = 12; count < 100; count += 12)
        exercise(count, 40, 0);
}

static void small_values(void)
{
    exercise(18000, 16, 2);
}

static void large_values_make_a_deep_tree_that_outgrows_the_cache(void)
{
    exercise(24000, MAX_VALUE_BYTES, 3);
}

static void appending_leaves_full_nodes(void)
{
    struct model model = begin(30000, 1);
    uint64_t least_blocks = model.count * item_bytes(1) / BLOCK_BYTES;

    set_all_in_order(&model, 100);
    CHECK((uint64_t)sim_stat(model.node, model.ref).st_blocks / 8 <= least_blocks * 105 / 100);
    end(&model);
}

/* Creates a node, and then reads its neighbour with a read-ahead that covers both. */
static int create_and_read_ahead(struct txn *txn, void *context)
{
    struct model *model = context;
    struct inode inode;
    struct record *record;

    if (++model->attempts > 100)
        return -ELOOP;
    TRY(inode_get(txn, model->ref, LOCK_EXCLUSIVE, &inode));
    const struct record *root = inode.tree.root;
    uint64_t block = node_child(record_node(inode.disk), 0);
    struct record_id old = node_id(block, record_owner(root), root->seed);
    struct record_id new = node_id(block + 1, record_owner(root), root->seed);
    struct read_ahead both = {.from = old.address, .to = new.address + BLOCK_BYTES};

    TRY(txn_create(txn, record_lock(root), root->sublock, &new, &record));
    TRY(txn_read(txn, record_lock(root), root->sublock, &old, &both, &record));
    return -ECANCELED;
}

static void rolling_back_a_new_node_spoils_no_read(void)
{
    struct model model = begin(600, 40);

    set_all_in_order(&model, 100);
    CHECK(model.level > 0);
    sim_remount(model.node);
    CHECK_EQUAL(sim_transact(model.node, create_and_read_ahead, &model), -ECANCELED);
    end(&model);
}

UNIT_MAIN(TEST(a_root_spills_and_comes_back), TEST(small_values),
          TEST(large_values_make_a_deep_tree_that_outgrows_the_cache),
          TEST(appending_leaves_full_nodes), TEST(rolling_back_a_new_node_spoils_no_read))
