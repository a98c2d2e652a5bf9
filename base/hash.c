#include "base/hash.h"

#include <stdlib.h>

enum {
    FIRST_ORDER = 3
};

static size_t bucket_count(const struct hash *hash)
{
    return hash->buckets ? (size_t)1 << hash->order : 0;
}

static size_t bucket_of(const struct hash *hash, uint64_t key)
{
    key *= UINT64_C(0x9e3779b97f4a7c15);
    key = (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return key >> (64 - hash->order);
}

static void push(struct hash *hash, struct hash_link *link)
{
    struct hash_link **bucket = &hash->buckets[bucket_of(hash, link->key)];
    link->next = *bucket;
    *bucket = link;
}

static void grow(struct hash *hash)
{
    struct hash_link **old = hash->buckets;
    size_t old_count = bucket_count(hash);

    hash->order = old ? hash->order + 1 : FIRST_ORDER;
    hash->buckets = xalloc(sizeof(struct hash_link *) << hash->order);
    for (size_t i = 0; i < old_count; i++) {
        for (struct hash_link *link = old[i], *next; link; link = next) {
            next = link->next;
            push(hash, link);
        }
    }
    free(old);
}

void hash_insert(struct hash *hash, struct hash_link *link, uint64_t key)
{
    if (!hash->buckets || hash->count >= bucket_count(hash))
        grow(hash);
    link->key = key;
    push(hash, link);
    hash->count++;
}

void hash_remove(struct hash *hash, struct hash_link *link)
{
    struct hash_link **position = &hash->buckets[bucket_of(hash, link->key)];
    while (*position != link)
        position = &(*position)->next;
    *position = link->next;
    hash->count--;
}

void hash_destroy(struct hash *hash)
{
    free(hash->buckets);
    *hash = (struct hash){0};
}

void *hash_find_at(const struct hash *hash, uint64_t key, size_t offset)
{
    if (!hash->count)
        return NULL;
    for (struct hash_link *link = hash->buckets[bucket_of(hash, key)]; link; link = link->next)
        if (link->key == key)
            return (char *)link - offset;
    return NULL;
}

void *hash_next_at(const struct hash *hash, const struct hash_link *after, size_t offset)
{
    struct hash_link *link = after ? after->next : NULL;
    size_t bucket = after ? bucket_of(hash, after->key) + 1 : 0;
    while (!link && bucket < bucket_count(hash))
        link = hash->buckets[bucket++];
    return link ? (char *)link - offset : NULL;
}
