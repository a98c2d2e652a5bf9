/* Batches on a real mount, against what the kernel allows and shows. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/bulk.h"
#include "tests/support/bulk_entries.h"
#include "tests/support/expect.h"

enum {
    USER = 1001
};

/* main.c: each makes one request, and returns the errno of a decline or of the ioctl. */
int try_change(int directory, const struct bulk_entry *entry);
int try_call(int directory, unsigned long command, struct bulk_call *call);
int make_memfd(const void *content, size_t bytes);

int open_directory(const char *path);

/* The kind of the entry that a walk yields for that path, or 0. */
int walk_finds(int directory, unsigned flags, const char *path);

/* permissions.c */
void random_changes(void);
void random_walks(void);

/* confinement.c */
void read_only_mounts(void);
void nested_mounts(void);
void foreign_mounts(void);
void confined_callers(void);
void file_size_limit(void);
void hostile_memory(void);
void many_threads(void);

/* coherence.c */
void cached_names(void);
void removed_while_in_use(void);
void mapped_files(void);
void repeated_batches(void);
void declines_keep_their_order(void);
