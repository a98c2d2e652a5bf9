/* An intrusive hash table with unique 64-bit keys. A link is 16 bytes, which matters with
 * millions of cached records, and the order of iteration depends on the keys alone, which lets
 * a simulation replay. An all-zero table is empty and ready. */
#pragma once

#include "base/util.h"

struct hash_link {
    struct hash_link *next;
    uint64_t key;
};

struct hash {
    struct hash_link **buckets;
    size_t count;
    unsigned order; /* there are 2^order buckets */
};

void hash_insert(struct hash *hash, struct hash_link *link, uint64_t key);
void hash_remove(struct hash *hash, struct hash_link *link);
void hash_destroy(struct hash *hash); /* frees the buckets, not the entries */

void *hash_find_at(const struct hash *hash, uint64_t key, size_t offset);
void *hash_next_at(const struct hash *hash, const struct hash_link *after, size_t offset);

#define hash_find(hash, key, type, member) ((type *)hash_find_at(hash, key, offsetof(type, member)))

/* The body may remove or free `entry`, but no other, and may not insert. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared, not evaluated
#define hash_for_each(entry, hash, type, member)                                                   \
    for (type *entry = hash_next_at(hash, NULL, offsetof(type, member)), *entry##_next;            \
         entry &&                                                                                  \
         (entry##_next = hash_next_at(hash, &entry->member, offsetof(type, member)), true);        \
         entry = entry##_next)
// NOLINTEND(bugprone-macro-parentheses)
