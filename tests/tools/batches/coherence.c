/* This node's kernel sees a batch's changes as soon as the batch has returned. */
#include <sys/mman.h>

#include "tests/tools/batches/batches.h"

static void change(int directory, const struct bulk_entry *entry)
{
    EXPECT_EQUAL(try_change(directory, entry), 0);
}

void cached_names(void)
{
    for (unsigned round = 0; round < 20; round++) {
        enter_new_directory("next"); /* since a changed directory's names are not cached at first */
        int top = open_directory(".");
        MUST(mkdir("dir", 0755));
        put_text(top, "old", "old");
        put_text(top, "linked", "text");
        EXPECT(has_text(top, "old", "old") && status_of(top, "linked").st_nlink == 1);
        EXPECT_ERRNO(access("dir/new", F_OK), ENOENT);
        EXPECT_EQUAL(status_of(top, "").st_nlink, 3);

        change(top, entry_to_make("dir/new", S_IFREG | 0644, "new"));
        EXPECT(has_text(top, "dir/new", "new"));
        change(top, entry_to_link("dir/link", "linked"));
        EXPECT_EQUAL(status_of(top, "linked").st_nlink, 2);
        change(top, entry_to_chmod("dir", 0700));
        EXPECT_EQUAL(status_of(top, "dir").st_mode, S_IFDIR | 0700);
        change(top, entry_to_make("other", S_IFDIR | 0755, ""));
        EXPECT_EQUAL(status_of(top, "").st_nlink, 4);

        struct bulk_entry *replacing = (void *)entry_to_make("old", S_IFREG | 0644, "replaced");
        replacing->flags = BULK_REPLACE;
        change(top, replacing);
        EXPECT(has_text(top, "old", "replaced"));
        change(top, entry_to_remove("dir/link", S_IFREG));
        EXPECT_ERRNO(access("dir/link", F_OK), ENOENT);
        EXPECT_EQUAL(status_of(top, "linked").st_nlink, 1);
        close(top);
    }
}

void removed_while_in_use(void)
{
    int top = open_directory(".");
    char path[PATH_MAX];

    put_text(top, "open", "open");
    put_text(top, "held", "held");
    int file = MUST(open("open", O_RDWR)), place = MUST(open("held", O_PATH));
    enter_new_directory("working");
    sleep(3); /* longer than a mere lookup keeps an inode */

    change(top, entry_to_remove("open", S_IFREG));
    change(top, entry_to_remove("held", S_IFREG));
    change(top, entry_to_remove("working", S_IFDIR));
    EXPECT(!getcwd(path, sizeof(path)) && errno == ENOENT);
    EXPECT_ERRNO(mkdir("new", 0755), ENOENT);
    EXPECT_EQUAL(status_of(file, "").st_nlink, 0);

    usleep(500000); /* time enough to free what nobody used */
    EXPECT_EQUAL(pwrite(file, "O", 1, 0), 1);
    EXPECT(reads_as(file, 0, "Open"));
    sprintf(path, "/proc/self/fd/%d", place);
    EXPECT(has_text(AT_FDCWD, path, "held"));
}

/* The daemon has not heard of the store. */
void mapped_files(void)
{
    int top = open_directory(".");

    put_text(top, "mapped", "old");
    int fd = MUST(open("mapped", O_RDWR));
    char *mapping = mmap(NULL, 3, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    *mapping = 'O';
    EXPECT_EQUAL(walk_finds(top, BULK_WITH_DATA, "mapped"), BULK_DECLINED);
    EXPECT_EQUAL(walk_finds(top, 0, "mapped"), BULK_FOUND);
}

/* A walk's batch is made of many pieces, and may have to be repeated after a restart. */
void repeated_batches(void)
{
    enum {
        FILE_BYTES = 6 << 20,
        ROOM = BULK_MAX_WALK_BYTES,
    };
    char *content = xalloc_raw(FILE_BYTES);
    int fd = MUST(open("large", O_WRONLY | O_CREAT, 0644));
    struct bulk_call call = {open_directory("."), make_memfd("", 0), .bytes = ROOM,
                             .walk_flags = BULK_WITH_DATA};

    random_fill(&(struct random){1}, content, FILE_BYTES);
    EXPECT_EQUAL(write(fd, content, FILE_BYTES), FILE_BYTES);
    close(fd);
    MUST(fsync(call.directory)); /* which the daemon reads after the release */
    MUST(ftruncate(call.memfd, 2 * (off_t)ROOM));

    const char *memory = mmap(NULL, 2 * (size_t)ROOM, PROT_READ, MAP_SHARED, call.memfd, 0);
    size_t seen = 0;
    for (unsigned batch = 0; batch < 2; batch++) {
        call.cursors = call.offset;
        call.offset = ROOM - call.offset;
        for (unsigned repeat = 0; repeat < 2; repeat++)
            EXPECT_EQUAL(try_call(call.directory, BULK_WALK_IOCTL, &call), 0);

        const char *at = memory + call.offset + sizeof(struct bulk_cursors);
        for (const char *end = at + call.done_bytes; at < end;) {
            const struct bulk_entry *entry = (const void *)at;
            EXPECT(!memcmp(bulk_data(entry), content + seen, entry->data_bytes));
            seen += entry->data_bytes;
            at += bulk_entry_bytes(entry);
        }
    }
    EXPECT_EQUAL(seen, FILE_BYTES);
    free(content);
}

/* ---- The client's queue */

enum {
    QUEUED = 3000
};

static unsigned fallbacks;

/* Each entry keeps its number in `ino`. */
static void make_by_calls(const struct bulk_entry *entry, bool begun, void *context)
{
    char name[16];

    fallbacks++;
    sprintf(name, "%u", (unsigned)entry->ino - 1);
    EXPECT(!begun && (!entry->ino || !access(name, F_OK)));
    sprintf(name, "%u", (unsigned)entry->ino + 1);
    EXPECT_ERRNO(access(name, F_OK), ENOENT);
    MUST(mknod(bulk_path(entry), entry->mode, 0));
}

void declines_keep_their_order(void)
{
    struct bulk_queue *queue = bulk_queue_open(open_directory("."), make_by_calls, NULL);
    unsigned sockets = 0;
    char name[16];

    for (unsigned i = 0; i < QUEUED; i++) {
        bool is_socket = i % 500 == 0 || (i > 1000 && i < 1100);
        struct bulk_entry head = {BULK_MAKE, .mode = is_socket ? S_IFSOCK : S_IFREG, .ino = i};
        sprintf(name, "%u", i);
        EXPECT(bulk_queue_reserve(queue, &head, name));
        bulk_queue_commit(queue);
        sockets += is_socket;
    }
    bulk_queue_flush(queue);
    bulk_queue_close(queue);
    MUST(access(name, F_OK));
    EXPECT(fallbacks >= sockets && fallbacks <= 2 * sockets);
}
