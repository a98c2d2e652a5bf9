/* File handles, written as NODE_ID:GENERATION in hexadecimal.
 *
 *   by_handle get PATH...             prints each file's handle
 *   by_handle read MOUNT HANDLE...    prints a file's first line, a directory's path, or the error
 *   by_handle write MOUNT HANDLE TEXT overwrites the start of the file
 *   by_handle next MOUNT HANDLE AT    prints the position after the entry at that one, and its name
 *   by_handle sweep MOUNT FROM TO     tries a handle for each block in that range, as if a group
 *                                     began there, and prints how many of them were not stale */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/format.h"
#include "tests/support/expect.h"

enum {
    FILEID_FUSE = 0x81
};

union fuse_handle {
    struct file_handle handle;
    struct {
        char head[sizeof(struct file_handle)];
        uint32_t high, low, generation;
    };
};

static union fuse_handle make_handle(uint64_t node_id, uint32_t generation)
{
    union fuse_handle made = {.high = node_id >> 32, .low = node_id, .generation = generation};

    made.handle.handle_bytes = sizeof(made) - sizeof(made.head);
    made.handle.handle_type = FILEID_FUSE;
    return made;
}

static int open_text(int mount, const char *text, int flags)
{
    char *rest;
    uint64_t node_id = strtoull(text, &rest, 16);

    EXPECT(*rest == ':');
    union fuse_handle made = make_handle(node_id, strtoul(rest + 1, NULL, 16));
    return open_by_handle_at(mount, &made.handle, flags);
}

static void print_handle(const char *path)
{
    union fuse_handle found = make_handle(0, 0);
    int mount_id;

    MUST(name_to_handle_at(AT_FDCWD, path, &found.handle, &mount_id, 0));
    printf("%08" PRIx32 "%08" PRIx32 ":%08" PRIx32 "\n", found.high, found.low, found.generation);
}

static void print_content(int mount, const char *handle)
{
    int fd = open_text(mount, handle, O_RDONLY);
    char text[PATH_MAX] = "";
    struct stat st;

    if (fd < 0 || fstat(fd, &st)) {
        puts(strerrorname_np(errno));
    } else if (S_ISDIR(st.st_mode)) {
        MUST(fchdir(fd));
        EXPECT(getcwd(text, sizeof(text)));
        MUST(fchdir(mount));
        puts(text);
    } else {
        MUST(read(fd, text, sizeof(text) - 1));
        printf("%.*s\n", (int)strcspn(text, "\n"), text);
    }
    if (fd >= 0)
        close(fd);
}

static void print_next_entry(int mount, const char *handle, long position)
{
    DIR *directory = fdopendir(MUST(open_text(mount, handle, O_RDONLY)));

    EXPECT(directory);
    seekdir(directory, position);

    const struct dirent *entry = readdir(directory);
    EXPECT(entry);
    printf("%ld %s\n", telldir(directory), entry->d_name);
    closedir(directory);
}

static void sweep(int mount, uint64_t from, uint64_t to)
{
    unsigned fresh = 0;

    for (uint64_t block = from; block < to; block++) {
        union fuse_handle made = make_handle(inode_number(block, block % 3), 0);
        fresh += open_by_handle_at(mount, &made.handle, O_PATH) >= 0 || errno != ESTALE;
    }
    printf("%u\n", fresh);
}

int main(int argc, char **argv)
{
    EXPECT(argc > 2);
    if (!strcmp(argv[1], "get")) {
        for (int i = 2; i < argc; i++)
            print_handle(argv[i]);
        return 0;
    }

    int mount = MUST(open(argv[2], O_RDONLY | O_DIRECTORY));
    if (!strcmp(argv[1], "read")) {
        for (int i = 3; i < argc; i++)
            print_content(mount, argv[i]);
        return 0;
    }
    EXPECT(argc == 5);
    if (!strcmp(argv[1], "write"))
        MUST(write(MUST(open_text(mount, argv[3], O_WRONLY)), argv[4], strlen(argv[4])));
    else if (!strcmp(argv[1], "next"))
        print_next_entry(mount, argv[3], strtol(argv[4], NULL, 10));
    else
        sweep(mount, strtoull(argv[3], NULL, 10), strtoull(argv[4], NULL, 10));
    return 0;
}
