#include "dlm/posix/filecache.h"

#include <stdlib.h>

#define BACKOFF_MIN (2 * MILLISECOND)
#define BACKOFF_MAX (256 * MILLISECOND)
#define PAUSE_PER_PUBLISHED (100 * MICROSECOND)

enum {
    WORTHWHILE_USES = 8, /* a delegation that answers fewer requests saves less than its recall */
    FREELY_PUBLISHED = 16,
};

void file_cache_init(struct file_cache *cache)
{
    cache->most = CACHED_FILES_MAX;
    list_init(&cache->idle);
    list_init(&cache->granted);
    list_init(&cache->held);
    list_init(&cache->recalled);
}

void file_cache_clear(struct file_cache *cache)
{
    for (struct cached_file *file; (file = treap_first(&cache->files, struct cached_file, node));)
        cached_file_free(cache, file);
}

static void update_idle(struct file_cache *cache, struct cached_file *file)
{
    if (list_empty(&file->requests) && file->state != DELEGATION_GRANTED)
        list_move_to_end(&cache->idle, &file->idle_link);
    else
        list_remove(&file->idle_link);
}

struct cached_file *cached_file_find(const struct file_cache *cache, const struct filelock *name)
{
    return treap_find(&cache->files, TREAP_EQUAL, file_key(name), struct cached_file, node);
}

struct cached_file *cached_file_get(struct file_cache *cache, const struct filelock *name)
{
    struct cached_file *file = cached_file_find(cache, name);

    if (!file) {
        file = xalloc(sizeof(*file));
        file->name = *name;
        list_init(&file->requests);
        treap_insert(&cache->files, &file->node, file_key(name));
        cache->count++;
        update_idle(cache, file);
    }
    return file;
}

void cached_file_free(struct file_cache *cache, struct cached_file *file)
{
    list_remove(&file->idle_link);
    list_remove(&file->state_link);
    treap_remove(&cache->files, &file->node);
    cache->count--;
    free(file);
}

struct cached_file *file_cache_excess(const struct file_cache *cache)
{
    return cache->count > cache->most ? list_first(&cache->idle, struct cached_file, idle_link)
                                      : NULL;
}

void cached_file_attach(struct file_cache *cache, struct filelock_request *request)
{
    if (request->file)
        return;
    request->file = cached_file_get(cache, &request->lock);
    list_append(&request->file->requests, &request->file_link);
    update_idle(cache, request->file);
}

void cached_file_detach(struct file_cache *cache, struct filelock_request *request)
{
    if (!request->file)
        return;
    list_remove(&request->file_link);
    update_idle(cache, request->file);
    request->file = NULL;
}

void cached_file_set_state(struct file_cache *cache, struct cached_file *file,
                           enum delegation_state state)
{
    file->state = state;
    list_remove(&file->state_link);
    if (state == DELEGATION_HELD) {
        list_append(file->recalled ? &cache->recalled : &cache->held, &file->state_link);
    } else {
        file->recalled = false;
        file->uses = 0;
    }
    if (state == DELEGATION_GRANTED)
        list_append(&cache->granted, &file->state_link);
    update_idle(cache, file);
}

void cached_file_recall(struct file_cache *cache, struct cached_file *file)
{
    file->recalled = file->state != DELEGATION_NONE;
    if (file->state == DELEGATION_HELD)
        list_move_to_end(&cache->recalled, &file->state_link);
}

/* ---- When to ask */

/* Without the second condition, two nodes could have thousands of ranges moved back and forth for
 * the price of two requests. */
bool cached_file_may_ask(const struct file_cache *cache, const struct cached_file *file,
                         bool has_locks, uint64_t now)
{
    return now >= file->ask_after && (!has_locks || now >= cache->paid_at);
}

struct delegation_terms cached_file_terms_for(const struct cached_file *file,
                                              const struct filelock *lock)
{
    struct delegation_terms terms = {LOCK_SHARED, file->vacant_start, file->vacant_end};

    return terms_cover(&terms, lock, false) ? terms : (struct delegation_terms){.mode = lock->mode};
}

void cached_file_learn(struct cached_file *file, const struct filelock *lock, bool is_test)
{
    if (is_test && lock->mode == LOCK_EXCLUSIVE && lock->last < UINT64_MAX) {
        file->vacant_start = lock->first;
        file->vacant_end = lock->last + 1;
    } else if (!is_test && lock->mode == LOCK_SHARED && file->terms.mode == LOCK_SHARED) {
        file->vacant_start = file->vacant_end = 0;
    }
}

void cached_file_back_off(struct cached_file *file, uint64_t now)
{
    uint64_t doubled = file->uses < WORTHWHILE_USES ? 2 * file->backoff : 0;

    file->backoff = MIN(MAX(doubled, BACKOFF_MIN), BACKOFF_MAX);
    file->ask_after = now + file->backoff;
}

void file_cache_charge(struct file_cache *cache, size_t published, uint64_t now)
{
    if (published > FREELY_PUBLISHED)
        cache->paid_at = MAX(cache->paid_at, now) + published * PAUSE_PER_PUBLISHED;
}
