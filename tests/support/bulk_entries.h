/* Making up the entries of batches. */
#pragma once

#include "fs/bulk/entry.h"
#include "tests/support/random.h"

/* An entry is built from left to right: the path, any xattrs, and any data. */
struct bulk_entry *entry_begin(void *place, struct bulk_entry head, const char *path);
void entry_add_xattr(struct bulk_entry *entry, const char *name, const void *value, size_t bytes);
void entry_add_data(struct bulk_entry *entry, const void *data, size_t bytes);

/* Each lasts until the next call. `text` is a file's data, or a link's target. */
const struct bulk_entry *entry_to_make(const char *path, mode_t mode, const char *text);
const struct bulk_entry *entry_to_link(const char *path, const char *source);
const struct bulk_entry *entry_to_remove(const char *path, mode_t type);
const struct bulk_entry *entry_to_chmod(const char *path, mode_t mode);

enum {
    RANDOM_ACL_BYTES = 64
};

/* Writes a valid ACL that names ids from `first_id` to `first_id` + 2, and returns its bytes. */
size_t random_acl(struct random *random, uint32_t first_id, char value[RANDOM_ACL_BYTES]);
