/* Batches of changes, and walks from forged cursors, by a user who must not get at a secret. Each
 * is first made well-formed, and then damaged. */
#include <linux/xattr.h>

#include "tests/fuzz/input.h"
#include "tests/support/sim_batch.h"
#include "tests/support/unit.h"

#define SECRET "for root only"

enum {
    USER = 1001,
    MOST_BATCHES = 4,
    MOST_CHANGES = 8,
    WALK_BYTES = BULK_LEAST_WALK_BYTES + 2 * KIB,
};

/* The user's directory comes first, and the paths from GUARDED on must not change. */
static const struct {
    const char *path;
    mode_t mode;
    const char *text;
} originals[] = {
    {"own", S_IFDIR | 0777, ""},
    {"own/dir", S_IFDIR | 0777, ""},
    {"own/dir/file", S_IFREG | 0666, "text"},
    {"own/symlink", S_IFLNK, "../private"},
    {"sticky", S_IFDIR | 01777, ""},
    {"sticky/file", S_IFREG | 0600, SECRET},
    {"private", S_IFDIR | 0700, ""},
    {"private/file", S_IFREG | 0666, SECRET},
    {"own/mounted", S_IFDIR | 0777, ""},
    {"own/mounted/file", S_IFREG | 0666, SECRET},
};

enum {
    GUARDED = 5
};

static struct sim_cluster *prepared;
static struct fs_ref refs[ARRAY_SIZE(originals)];
static struct stat stats[ARRAY_SIZE(originals)];
static char *mount_names[] = {"mounted"};
static const struct bulk_caller user = {
    USER, USER, .umask = 022, .largest_file = MIB, .mount_names = mount_names, .mount_count = 1};

static struct fs_ref follow(struct sim_node *node, const char *path)
{
    struct fs_ref ref = fs_root(node->fs);
    char *copy = xstrdup(path), *rest = copy;

    for (const char *name; (name = strsep(&rest, "/"));)
        CHECK(!sim_lookup(node, ref, name, &ref));
    free(copy);
    return ref;
}

static void prepare(void)
{
    prepared = sim_cluster_create(&(struct sim_cluster_options){.seed = 1, .nodes = 1});

    struct sim_node *node = prepared->nodes;
    CHECK(!sim_mount(node));
    for (size_t i = 0; i < ARRAY_SIZE(originals); i++) {
        const struct bulk_entry *entry =
            entry_to_make(originals[i].path, originals[i].mode, originals[i].text);
        struct bulk_batch batch = sim_batch(node, &sim_superuser, fs_root(node->fs), (void *)entry,
                                            bulk_entry_bytes(entry));
        CHECK(!sim_transact(node, batch_changes, &batch));
        refs[i] = follow(node, originals[i].path);
    }
    for (size_t i = 0; i < ARRAY_SIZE(originals); i++)
        stats[i] = sim_stat(node, refs[i]);
    CHECK(!sim_unmount(node));
}

static const char *some_path(struct input *input)
{
    static const char *const others[] = {"own/a", "own/a/b", "own/b", "sticky/a", "private/a"};
    size_t choice = input_below(input, ARRAY_SIZE(others) + ARRAY_SIZE(originals));

    return choice < ARRAY_SIZE(others) ? others[choice]
                                       : originals[choice - ARRAY_SIZE(others)].path;
}

static void damage(struct input *input, void *buffer, size_t bytes)
{
    for (uint64_t count = input_below(input, 8); count > 4; count--)
        input_patch(input, buffer, bytes);
}

static size_t put_change(struct input *input, void *place)
{
    static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFBLK};
    static const char *const names[] = {XATTR_NAME_POSIX_ACL_ACCESS, XATTR_NAME_POSIX_ACL_DEFAULT,
                                        "user.a", "trusted.a"};
    struct bulk_entry head = {.kind = BULK_MAKE + input_below(input, 4), .create_mode = S_IRWXU};

    head.flags = input_below(input, 32) << 1;
    head.mode = types[input_below(input, ARRAY_SIZE(types))];
    head.mode |= input_below(input, ALLPERMS + 1);
    head.uid = head.gid = USER - input_below(input, 4) / 3;

    struct bulk_entry *entry = entry_begin(place, head, some_path(input));
    for (uint64_t count = input_below(input, 8); count > 5; count--) {
        char acl[RANDOM_ACL_BYTES];
        size_t bytes = random_acl(&(struct random){input_below(input, 256)}, USER, acl);
        entry_add_xattr(entry, names[input_below(input, ARRAY_SIZE(names))], acl, bytes);
    }
    if (head.kind == BULK_LINK || (head.kind == BULK_MAKE && !S_ISDIR(head.mode))) {
        const char *text = some_path(input);
        entry_add_data(entry, text, strlen(text) + 1);
    }

    size_t bytes = bulk_entry_bytes(entry);
    damage(input, entry, bytes);
    return bytes;
}

/* The batch gets a buffer of its own size, so that reading past it is noticed. */
static void change(struct input *input, struct sim_node *node)
{
    uint64_t entries[MOST_CHANGES * 128] = {0};
    size_t bytes = 0;

    for (uint64_t count = 1 + input_below(input, MOST_CHANGES); count; count--)
        bytes += put_change(input, (char *)entries + bytes);
    bytes -= input_below(input, 256) / 224 * input_below(input, 64);

    struct bulk_batch batch =
        sim_batch(node, &user, fs_root(node->fs), memcpy(xalloc_raw(bytes), entries, bytes), bytes);
    int err = sim_transact(node, batch_changes, &batch);
    CHECK(err ? batch.done_bytes < bytes : batch.done_bytes == bytes);
    free(batch.buffer);
}

static void keep_secret(const struct bulk_entry *entry, void *context)
{
    CHECK(!memmem(entry, bulk_entry_bytes(entry), SECRET, strlen(SECRET)));
}

static void forge_cursor(struct input *input, struct bulk_cursor *cursor)
{
    stpcpy(cursor->path, some_path(input));
    cursor->depth = bulk_path_depth(cursor->path);
    for (unsigned depth = 0; depth <= cursor->depth; depth++) {
        struct fs_ref ref = refs[input_below(input, ARRAY_SIZE(refs))];
        cursor->positions[depth] = (struct bulk_position){.ino = ref.ino,
                                                          .generation = ref.generation,
                                                          .end = 100,
                                                          .is_file = input_below(input, 2)};
    }
    damage(input, cursor, sizeof(*cursor));
    damage(input, cursor->path, sizeof(cursor->path));
}

static void walk(struct input *input, struct sim_node *node)
{
    struct bulk_cursors cursors = {0};
    struct bulk_batch batch =
        sim_batch(node, &user, fs_root(node->fs), xalloc_raw(WALK_BYTES), WALK_BYTES);

    batch.cursors = &cursors;
    batch.walk_flags = ~input_below(input, BULK_WALK_FLAGS_END) % BULK_WALK_FLAGS_END;
    if (input_below(input, 2))
        forge_cursor(input, &cursors.yielding);
    if (input_below(input, 2))
        forge_cursor(input, &cursors.reading_ahead);
    while (!sim_walk_on(&batch, keep_secret, NULL) && !cursors.yielding.ended)
        CHECK(batch.done_bytes);
    free(batch.buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    if (!prepared)
        prepare();
    struct sim_cluster *cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = 2, .nodes = 1, .base = prepared->disk});
    struct sim_node *node = cluster->nodes;

    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    fuzz_silence();
    CHECK(!sim_mount(node));
    for (unsigned count = 0; count < MOST_BATCHES && input.left; count++)
        (input_below(&input, 3) ? change : walk)(&input, node);
    for (size_t i = GUARDED; i < ARRAY_SIZE(originals); i++) {
        struct stat now = sim_stat(node, refs[i]);
        CHECK(!memcmp(&now.st_ctim, &stats[i].st_ctim, sizeof(now.st_ctim)));
    }
    sim_cluster_finish(cluster);
    return 0;
}
