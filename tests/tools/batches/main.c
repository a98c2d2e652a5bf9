/* Usage: batches DIRECTORY, as root. The directory is on a shoal mount. */
#include <sys/mman.h>

#include "tests/tools/batches/batches.h"

int open_directory(const char *path)
{
    return MUST(open(path, O_RDONLY | O_DIRECTORY));
}

int make_memfd(const void *content, size_t bytes)
{
    int fd = MUST(memfd_create("batch", 0));

    EXPECT_EQUAL(write(fd, content, bytes), bytes);
    return fd;
}

int try_call(int directory, unsigned long command, struct bulk_call *call)
{
    return ioctl(directory, command, call) ? errno : call->error;
}

int try_change(int directory, const struct bulk_entry *entry)
{
    size_t bytes = bulk_entry_bytes(entry);
    struct bulk_call call = {directory, make_memfd(entry, bytes), .bytes = bytes};
    int error = try_call(directory, BULK_CHANGE_IOCTL, &call);

    EXPECT_EQUAL(call.done_bytes, error ? 0 : bytes);
    EXPECT(!call.begun);
    close(call.memfd);
    return error;
}

int walk_finds(int directory, unsigned flags, const char *path)
{
    struct bulk_walk *walk = bulk_walk_open(directory, flags);
    const struct bulk_entry *entry = NULL;

    EXPECT(walk);
    do
        EXPECT_EQUAL(bulk_walk_next(walk, &entry), 0);
    while (entry && strcmp(bulk_path(entry), path) != 0);

    int kind = entry ? entry->kind : 0;
    bulk_walk_close(walk);
    return kind;
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(random_changes),       SCENARIO(random_walks),
        SCENARIO(read_only_mounts),     SCENARIO(nested_mounts),
        SCENARIO(foreign_mounts),       SCENARIO(confined_callers),
        SCENARIO(file_size_limit),      SCENARIO(hostile_memory),
        SCENARIO(many_threads),         SCENARIO(cached_names),
        SCENARIO(removed_while_in_use), SCENARIO(mapped_files),
        SCENARIO(repeated_batches),     SCENARIO(declines_keep_their_order),
    };

    EXPECT_EQUAL(argc, 2);
    MUST(chdir(argv[1]));
    return run_scenarios(scenarios, ARRAY_SIZE(scenarios), enter_new_directory);
}
