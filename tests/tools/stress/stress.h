/* The stress run: processes on every node play games against each other, all at once.
 *
 * A game has a directory of its own and an invariant that holds on one machine's ext4, however its
 * moves interleave. The players also share memory, which tells them what has been acknowledged.
 */
#pragma once

#include <stdatomic.h>

#include "tests/support/expect.h"
#include "tests/support/random.h"

enum {
    MOST_PLAYERS = 32,
    KEPT_DESCRIPTORS = 2 * MOST_PLAYERS,
};

/* One process, in one game. */
struct player {
    unsigned number, count; /* of the players */
    struct random random;
    int dir;                    /* the game's, through this player's node */
    void *board;                /* the game's shared memory, at first zero */
    int kept[KEPT_DESCRIPTORS]; /* see kept_open */
};

struct game {
    const char *name;
    size_t board_bytes;
    void (*set_up)(struct player *player);
    void (*move)(struct player *player);
    void (*audit)(struct player *player); /* optional: on each node, when all have stopped */
};

/* Each ends with an entry of zeros. */
extern const struct game name_games[], data_games[];

static inline unsigned draw(struct player *player, unsigned limit)
{
    return random_below(&player->random, limit);
}

/* Opens the file at the first use of that slot, and now and then anew, in one of the ways that the
 * kernel caches differently. */
int kept_open(struct player *player, unsigned slot, const char *name, int flags);

/* The call succeeds, or fails with one of these. Yields whether it succeeded. */
#define MAY_FAIL(call, ...)                                                                        \
    may_fail((call), (const int[]){__VA_ARGS__, 0}, __FILE__, __LINE__, #call)
bool may_fail(long result, const int *errors, const char *file, int line, const char *what);
