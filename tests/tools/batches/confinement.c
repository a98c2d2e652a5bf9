/* What restricts a caller beside permissions, and callers that mean harm. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

#include "tests/tools/batches/batches.h"

static void enter_own_namespace(void)
{
    MUST(unshare(CLONE_NEWNS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static int try_file(int directory, const char *path)
{
    return try_change(directory, entry_to_make(path, S_IFREG | 0644, "text"));
}

static void expect_refused(int directory)
{
    EXPECT_EQUAL(try_file(directory, "refused"), EOPNOTSUPP);
    EXPECT(!bulk_walk_open(directory, 0));
}

void read_only_mounts(void)
{
    enter_own_namespace();
    MUST(mkdir("real", 0755));
    MUST(mkdir("view", 0755));
    put_text(AT_FDCWD, "real/old", "old");
    MUST(mount("real", "view", NULL, MS_BIND, NULL));

    int view = open_directory("view");
    EXPECT_EQUAL(try_file(view, "first"), 0);
    MUST(mount(NULL, "view", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
    EXPECT_EQUAL(try_file(view, "second"), EOPNOTSUPP);
    EXPECT_EQUAL(try_change(view, entry_to_remove("old", S_IFREG)), EOPNOTSUPP);
    EXPECT_EQUAL(walk_finds(view, BULK_WITH_DATA, "old"), BULK_FOUND);

    /* Another directory on a writable mount proves nothing. */
    const struct bulk_entry *entry = entry_to_remove("old", S_IFREG);
    size_t bytes = bulk_entry_bytes(entry);
    struct bulk_call call = {open_directory("."), make_memfd(entry, bytes), .bytes = bytes};
    EXPECT_EQUAL(try_call(view, BULK_CHANGE_IOCTL, &call), EOPNOTSUPP);
    EXPECT(has_text(view, "old", "old"));
}

static void cover_secrets(void)
{
    enter_own_namespace();
    MUST(mkdir("top", 0755));
    MUST(mkdir("top/covered dir", 0755));
    put_text(AT_FDCWD, "top/covered dir/secret", "secret");
    put_text(AT_FDCWD, "top/masked", "secret");
    put_text(AT_FDCWD, "top/plain", "plain");
    MUST(mount("none", "top/covered dir", "tmpfs", 0, NULL));
    MUST(mount("/dev/null", "top/masked", NULL, MS_BIND, NULL));
}

void nested_mounts(void)
{
    cover_secrets();

    int top = open_directory(".");
    EXPECT_EQUAL(walk_finds(top, BULK_WITH_DATA, "top/plain"), BULK_FOUND);
    EXPECT_EQUAL(walk_finds(top, BULK_WITH_DATA, "top/masked"), BULK_DECLINED);
    EXPECT_EQUAL(walk_finds(top, 0, "top/covered dir"), BULK_DECLINED);
    EXPECT_EQUAL(walk_finds(top, 0, "top/covered dir/secret"), 0);
    EXPECT_EQUAL(try_file(top, "top/covered dir/new"), EXDEV);
    EXPECT_EQUAL(try_change(top, entry_to_remove("top/masked", S_IFREG)), EXDEV);
    EXPECT_EQUAL(try_change(top, entry_to_link("link", "top/masked")), EXDEV);
    EXPECT_EQUAL(try_change(top, entry_to_chmod("top/covered dir", 0)), EXDEV);

    /* Nor does a path lead anywhere else. */
    MUST(symlink("top", "symlink"));
    EXPECT_EQUAL(try_file(top, "symlink/new"), ENOTDIR);
    EXPECT_EQUAL(try_file(top, "../new"), EINVAL);
    EXPECT_EQUAL(try_change(top, entry_to_make("device", S_IFCHR | 0666, "")), EOPNOTSUPP);
}

/* Each caller's mount table leaves out the mounts that cover the secrets. */
void foreign_mounts(void)
{
    MUST(mkdir("jail", 0755));
    cover_secrets();

    int top = open_directory("top");
    EXPECT_EQUAL(walk_finds(top, 0, "plain"), BULK_FOUND);
    IN_CHILD {
        enter_own_namespace();
        MUST(umount("top/masked"));
        expect_refused(top);
    }
    IN_CHILD {
        MUST(chroot("jail"));
        expect_refused(top);
    }
    IN_CHILD {
        int tree = MUST(open_tree(top, "", OPEN_TREE_CLONE | AT_EMPTY_PATH | AT_RECURSIVE));
        expect_refused(MUST(openat(tree, ".", O_RDONLY)));
    }
}

void confined_callers(void)
{
    int top = open_directory(".");

    IN_CHILD {
        MUST(unshare(CLONE_NEWUSER));
        expect_refused(top);
    }
    IN_CHILD {
        MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        expect_refused(top);
    }
    IN_CHILD {
        struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
        MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}));
        expect_refused(top);
    }
    IN_CHILD {
        MUST(prctl(PR_SET_NAME, "\nCapEff:\tffff"));
        become(USER, USER);
        EXPECT_EQUAL(try_file(top, "refused"), EACCES);
    }
    IN_CHILD {
        MUST(unshare(CLONE_NEWPID));
        IN_CHILD {
            EXPECT_EQUAL(try_file(top, "from a PID namespace"), 0);
        }
        await_children();
    }
}

void file_size_limit(void)
{
    const struct bulk_entry *entry = entry_to_make("file", S_IFREG | 0644, "12345");
    size_t bytes = bulk_entry_bytes(entry);
    struct bulk_call call = {open_directory("."), make_memfd(entry, bytes), .bytes = bytes};

    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, 5}));
    int error = try_call(call.directory, BULK_CHANGE_IOCTL, &call);
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5, 5}));
    EXPECT(error == EOPNOTSUPP && !try_call(call.directory, BULK_CHANGE_IOCTL, &call));
}

static int try_walk(int directory, int memfd, size_t bytes)
{
    return try_call(directory, BULK_WALK_IOCTL,
                    &(struct bulk_call){directory, memfd, .bytes = bytes});
}

static int sized(int fd)
{
    MUST(ftruncate(fd, BULK_MAX_BYTES));
    return fd;
}

void hostile_memory(void)
{
    int top = open_directory("."), memfd = sized(MUST(memfd_create("", MFD_ALLOW_SEALING))),
        ends[2];
    volatile bool *stop = shared_memory(sizeof(*stop));

    MUST(pipe(ends));
    EXPECT_EQUAL(try_walk(top, memfd, BULK_MAX_BYTES), 0);
    EXPECT_EQUAL(try_walk(top, memfd, BULK_MAX_WALK_BYTES + 1), EINVAL);
    EXPECT_EQUAL(try_walk(top, memfd, 8), EINVAL);
    EXPECT_EQUAL(try_walk(top, -1, BULK_MAX_BYTES), EBADF);
    EXPECT_EQUAL(try_walk(top, ends[0], BULK_MAX_BYTES), EBADF);
    EXPECT_EQUAL(try_walk(top, sized(MUST(open("here", O_RDWR | O_CREAT, 0666))), BULK_MAX_BYTES),
                 EBADF);
    EXPECT_EQUAL(try_walk(top, make_memfd("short", 5), BULK_MAX_BYTES), EFAULT);
    IN_CHILD {
        become(USER, USER);
        EXPECT_EQUAL(try_walk(top, memfd, BULK_MAX_BYTES), EBADF);
    }
    await_children();

    /* The memory shrinks and grows while the daemon copies. */
    IN_CHILD {
        for (unsigned turn = 0; !*stop; turn++, usleep(50))
            MUST(ftruncate(memfd, turn % 2 ? BULK_MAX_BYTES : 0));
    }
    for (unsigned i = 0; i < 300; i++) {
        int error = try_walk(top, memfd, BULK_MAX_BYTES);
        EXPECT(!error || error == EFAULT);
    }
    *stop = true;
    await_children();
    MUST(fcntl(sized(memfd), F_ADD_SEALS, F_SEAL_WRITE));
    EXPECT_EQUAL(try_walk(top, memfd, BULK_MAX_BYTES), EFAULT);
}

/* They are many more than may run at once. */
void many_threads(void)
{
    int top = open_directory(".");
    char name[16];

    MUST(chmod(".", 0777));
    for (unsigned child = 0; child < 24; child++) {
        IN_CHILD {
            become(USER + child % 2, USER);
            for (unsigned i = 0; i < 10; i++) {
                sprintf(name, "%u.%u", child, i);
                EXPECT_EQUAL(try_file(top, name), 0);
                EXPECT_EQUAL(status_of(top, name).st_uid, USER + child % 2);
            }
        }
    }
}
