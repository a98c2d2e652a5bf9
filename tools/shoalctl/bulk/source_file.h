/* Reading an open file's xattrs and data by ordinary calls. */
#pragma once

#include "tools/shoalctl/bulk/walk.h"

struct source_file {
    struct contents contents;
    const struct walk_plan *plan;
    const struct entry *entry;
    int fd;

    struct span *map;
    size_t map_capacity, map_index;
    uint64_t offset;
    char *buffer;

    dev_t plain_dev; /* a filesystem that has been found not to be shoal */
};

/* Adds those that the plan asks for. The descriptor may have O_PATH. Reports a failure. */
void source_read_xattrs(const struct walk_plan *plan, int fd, struct entry *entry);

/* Sets `shared_bytes`, if the file is on shoal and may be read. The descriptor has O_PATH. */
void source_count_shared(struct source_file *source, int inode, struct entry *entry);

/* Gives the entry its contents. A source that starts out zero serves one file after another. */
void source_attach(struct source_file *source, const struct walk_plan *plan, int fd,
                   struct entry *entry);
void source_destroy(struct source_file *source);

/* Reports a file that has changed, given its attributes after it was read. Without them, it has
 * ended early, and the reading fails. */
int source_check_end(const struct walk_plan *plan, const struct entry *entry,
                     const struct stat *now);
