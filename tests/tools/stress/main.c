/* stress SEED SECONDS NODE...
 *
 * Plays rounds in the directory that is seen through each NODE, until SECONDS have passed. A round
 * has its own seed, tree, games and pace; the first has every game, or only the one that $GAME
 * names. A move that does not end within PATIENCE fails the run.
 */
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tests/tools/stress/stress.h"

#define ROUND_TIME (4 * SECOND)

enum {
    PATIENCE_SECONDS = 60,
    PLAYERS_PER_NODE = 2,
    MOST_GAMES = 16,
};

struct score {
    uint64_t moves, longest;
};

struct round {
    uint64_t seed;
    char **mounts;
    unsigned nodes;
    const struct game *games[MOST_GAMES];
    void *boards[MOST_GAMES];
    unsigned game_count;
    unsigned longest_pause; /* in microseconds; pauses let locks and caches settle */
};

int kept_open(struct player *player, unsigned slot, const char *name, int flags)
{
    int *fd = &player->kept[slot];

    if (*fd && draw(player, 20))
        return *fd;
    if (*fd)
        MUST(close(*fd));
    if (draw(player, 2))
        flags = (flags & ~O_ACCMODE) | O_RDWR;
    return *fd = MUST(openat(player->dir, name, flags));
}

bool may_fail(long result, const int *errors, const char *file, int line, const char *what)
{
    while (result < 0 && *errors != errno)
        if (!*errors++)
            expect_failed(file, line, what);
    return result >= 0;
}

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* The caller frees it. */
static char *path_of(const struct round *round, unsigned node, unsigned game)
{
    return xformat("%s/%s.%" PRIu64, round->mounts[node], round->games[game]->name, round->seed);
}

static struct player take_seat(const struct round *round, unsigned number, unsigned game)
{
    char *path = path_of(round, number % round->nodes, game);
    struct player player = {
        .number = number,
        .count = round->nodes * PLAYERS_PER_NODE,
        .random = {(round->seed * MOST_PLAYERS + number) * MOST_GAMES + game},
        .dir = MUST(open(path, O_RDONLY)),
        .board = round->boards[game],
    };

    free(path);
    return player;
}

static void play(const struct round *round, unsigned number, struct score *score)
{
    struct player players[MOST_GAMES] = {0};
    uint64_t start = now(), end = start + ROUND_TIME;

    alarm(PATIENCE_SECONDS);
    for (unsigned game = 0; game < round->game_count; game++)
        players[game] = take_seat(round, number, game);
    do {
        unsigned game = draw(players, round->game_count);
        alarm(PATIENCE_SECONDS);
        round->games[game]->move(&players[game]);
        score->moves++;
        score->longest = MAX(score->longest, now() - start);
        usleep(draw(players, round->longest_pause));
    } while ((start = now()) < end);
}

static void set_up(const struct round *round, unsigned game)
{
    unsigned node = (round->seed + game) % round->nodes;
    char *path = path_of(round, node, game);

    MUST(mkdir(path, 0777));
    free(path);
    struct player player = take_seat(round, node, game);
    round->games[game]->set_up(&player);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void finish(const struct round *round, unsigned game)
{
    assert(round->nodes);
    for (unsigned node = 0; node < round->nodes && round->games[game]->audit; node++) {
        struct player player = take_seat(round, node, game);
        round->games[game]->audit(&player);
    }

    char *path = path_of(round, round->seed % round->nodes, game);
    MUST(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
    free(path);
}

static void for_each_game(const struct round *round, void (*step)(const struct round *, unsigned))
{
    for (unsigned game = 0; game < round->game_count; game++) {
        IN_CHILD {
            alarm(PATIENCE_SECONDS);
            step(round, game);
        }
    }
    await_children();
}

static void choose_games(struct round *round, bool all)
{
    static const unsigned pauses[] = {1, 1, 2000, 20000, 200000};
    const struct game *const tables[] = {name_games, data_games};
    const char *only = getenv("GAME");
    struct random random = {round->seed};

    round->longest_pause = all ? 1 : pauses[random_below(&random, ARRAY_SIZE(pauses))];
    do {
        for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
            for (const struct game *game = tables[i]; game->name; game++)
                if (only ? !strcmp(only, game->name) : all || random_one_in(&random, 5))
                    round->games[round->game_count++] = game;
    } while (!round->game_count && !only);
    EXPECT(round->game_count);
}

/* In a process of its own, which takes the boards with it. */
static void play_round(struct round round, bool all, struct score *scores)
{
    choose_games(&round, all);
    for (unsigned game = 0; game < round.game_count; game++)
        round.boards[game] = shared_memory(MAX(round.games[game]->board_bytes, 1));
    for_each_game(&round, set_up);
    for (unsigned number = 0; number < round.nodes * PLAYERS_PER_NODE; number++) {
        IN_CHILD {
            play(&round, number, &scores[number]);
        }
    }
    await_children();
    for_each_game(&round, finish);
}

int main(int argc, char **argv)
{
    struct round round = {.mounts = argv + 3, .nodes = argc - 3};
    struct score *scores = shared_memory(MOST_PLAYERS * sizeof(*scores)), total = {0};
    uint64_t seed, seconds, start = now(), fewest = UINT64_MAX;

    if (argc < 4 || round.nodes * PLAYERS_PER_NODE > MOST_PLAYERS ||
        !parse_number(argv[1], 0, INT32_MAX, &seed) ||
        !parse_number(argv[2], 0, INT32_MAX, &seconds)) {
        fprintf(stderr, "usage: stress SEED SECONDS NODE...\n");
        return 2;
    }
    umask(0);
    for (round.seed = seed; round.seed == seed || now() - start < seconds * SECOND; round.seed++) {
        int status;
        IN_CHILD {
            play_round(round, round.seed == seed, scores);
        }
        MUST(wait(&status));
        if (status) {
            fprintf(stderr, "the round with seed %" PRIu64 " failed\n", round.seed);
            return EXIT_FAILURE;
        }
    }
    for (unsigned number = 0; number < round.nodes * PLAYERS_PER_NODE; number++) {
        total.moves += scores[number].moves;
        total.longest = MAX(total.longest, scores[number].longest);
        fewest = MIN(fewest, scores[number].moves);
    }
    printf("%" PRIu64 " moves, at least %" PRIu64 " by each player; the longest took %" PRIu64
           " ms\n",
           total.moves, fewest, total.longest / MILLISECOND);
    return EXIT_SUCCESS;
}
