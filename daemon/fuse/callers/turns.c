#include "daemon/fuse/callers/turns.h"

#include <stdlib.h>

#include "base/clock.h"

struct turn {
    struct hash_link link;
    uint64_t next_at; /* NEVER during a job */
};

bool turn_take(struct turns *turns, uint32_t account, uint64_t now)
{
    hash_for_each (turn, &turns->by_account, struct turn, link) {
        if (turn->next_at <= now) {
            hash_remove(&turns->by_account, &turn->link);
            free(turn);
        }
    }
    if (hash_find(&turns->by_account, account, struct turn, link))
        return false;

    struct turn *turn = xalloc(sizeof(*turn));
    turn->next_at = NEVER;
    hash_insert(&turns->by_account, &turn->link, account);
    return true;
}

void turn_end(struct turns *turns, uint32_t account, uint64_t next_at)
{
    hash_find(&turns->by_account, account, struct turn, link)->next_at = next_at;
}

void turns_destroy(struct turns *turns)
{
    hash_for_each (turn, &turns->by_account, struct turn, link)
        free(turn);
    hash_destroy(&turns->by_account);
}
