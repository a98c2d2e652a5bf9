/* Clones of any inode to any place, by a user who must neither get at a secret nor gain a
 * privilege. The user's tree has random owners, modes and ACLs, and a clone may be cancelled at any
 * step. */
#include <linux/xattr.h>

#include "tests/fuzz/input.h"
#include "tests/support/bulk_entries.h"
#include "tests/support/sim_clone.h"
#include "tests/support/unit.h"

#define SECRET "for root only"

enum {
    USER = 1001,
    MOST_INODES = 24,
    MOST_CLONES = 4,
};

struct inodes {
    struct fs_ref refs[MOST_INODES + MOST_CLONES];
    size_t count;
};

static struct fs_ref any_inode(struct input *input, const struct inodes *inodes)
{
    CHECK(inodes->count);
    struct fs_ref ref = inodes->refs[input_below(input, inodes->count)];

    if (input_below(input, 16) == 15)
        ref.generation++;
    return ref;
}

/* A secret is root's, and gives nobody else any permission. */
static void add_inode(struct input *input, struct sim_node *node, struct inodes *inodes)
{
    static const mode_t types[] = {S_IFDIR, S_IFDIR, S_IFREG, S_IFREG, S_IFLNK, S_IFIFO, S_IFBLK};
    char name[] = {(char)('a' + inodes->count), '\0'}, acl[RANDOM_ACL_BYTES];
    bool secret = input_below(input, 8) == 7;
    mode_t type = secret ? S_IFREG : types[input_below(input, ARRAY_SIZE(types))];
    struct call call = {CALL_CREATE, .name = {any_inode(input, inodes), name}};

    call.new = (struct fs_new){.mode = type | (ALLPERMS ^ input_below(input, ALLPERMS + 1)),
                               .uid = secret ? 0 : USER - input_below(input, 2),
                               .gid = USER - input_below(input, 2),
                               .device = 1,
                               .target = "target"};
    if (secret)
        call.new.mode = S_IFREG | S_IRWXU;
    if (call_run(node, &call))
        return;

    struct fs_ref ref = inodes->refs[inodes->count++] = ref_of(&call.attr);
    if (secret) {
        CHECK(!sim_write(node, ref, 0, SECRET, sizeof(SECRET)));
    } else if (input_below(input, 4) == 3) {
        call = (struct call){CALL_SETXATTR, ref, .buffer = acl};
        call.name.name =
            input_below(input, 2) ? XATTR_NAME_POSIX_ACL_ACCESS : XATTR_NAME_POSIX_ACL_DEFAULT;
        call.size = random_acl(&(struct random){input_below(input, 256)}, USER, acl);
        call_run(node, &call);
    } else if (type == S_IFREG) {
        CHECK(!sim_write(node, ref, input_below(input, 3 * BLOCK_BYTES), "data", 4));
        call_run(node, &(struct call){CALL_LINK, ref, .name = {any_inode(input, inodes), "link"}});
    }
}

static void check_copy(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                       void *context)
{
    char bytes[sizeof(SECRET)] = "";
    struct fs_ref ref;

    CHECK(!sim_lookup(node, dir, entry->name, &ref));
    struct stat st = sim_stat(node, ref);
    CHECK(st.st_uid == USER && !S_ISBLK(st.st_mode));
    CHECK(!(st.st_mode & S_ISGID) || st.st_gid == USER);
    if (S_ISREG(st.st_mode))
        sim_read(node, ref, 0, bytes, sizeof(bytes));
    CHECK(memcmp(bytes, SECRET, sizeof(SECRET)) != 0);
    if (S_ISDIR(st.st_mode))
        sim_list(node, ref, check_copy, NULL);
}

static void try_clone(struct input *input, struct sim_node *node, struct inodes *inodes)
{
    static const struct clone_caller user = {.process = {USER, USER, .largest_file = 8 * KIB}};
    struct sim_clone clone = {.request.caller = &user};
    struct clone_request *request = &clone.request;
    struct fs_dirent made = {.name = "copy"};

    made.name[input_below(input, 8)] ^= (char)input_below(input, 256);
    request->source = any_inode(input, inodes);
    request->name.dir = request->file = any_inode(input, inodes);
    request->name.name = input_below(input, 8) < 7 ? made.name : NULL;
    request->consistent_pause = input_below(input, 3) * MICROSECOND;
    sim_clone_start(node, &clone);
    for (uint64_t steps = input_below(input, 256); steps > 200 && clone.running; steps--) {
        sim_time_step(&node->cluster->time, NEVER);
        if (steps == 201 && clone.running)
            fs_clone_cancel(clone.running);
    }

    /* No file here is unnamed, so none may be written over. */
    CHECK(sim_clone_await(node, &clone) || request->name.name);
    if (clone.result.named) {
        check_copy(node, request->name.dir, &made, NULL);
        CHECK(!sim_lookup(node, request->name.dir, made.name, &inodes->refs[inodes->count++]));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct sim_cluster *blank;
    struct input input = {data, size};

    if (!blank)
        blank = sim_cluster_create(
            &(struct sim_cluster_options){.seed = 1, .nodes = 1, .mkfs.features = FEATURE_REFLINK});
    struct sim_cluster *cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = 2, .nodes = 1, .base = blank->disk});
    struct sim_node *node = cluster->nodes;

    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    fuzz_silence();
    CHECK(!sim_mount(node));

    struct inodes inodes = {.count = 1};
    CHECK(!sim_try_create(node, fs_root(node->fs), "open", S_IFDIR | ACCESSPERMS, inodes.refs));
    for (uint64_t count = input_below(&input, MOST_INODES); count; count--)
        add_inode(&input, node, &inodes);
    for (unsigned count = 0; count < MOST_CLONES && input.left; count++)
        try_clone(&input, node, &inodes);
    sim_cluster_finish(cluster);
    return 0;
}
