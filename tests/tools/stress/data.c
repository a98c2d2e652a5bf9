/* Games of file data, attributes and locks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#include "tests/tools/stress/stress.h"

enum {
    PAGE = 4096,
    MOST_WORDS = 20000,
    ACCOUNTS = 8,
    WALL_BYTES = 16 * PAGE,
};

static uint64_t words[MOST_WORDS];

static void put_word(int fd, off_t offset, uint64_t word)
{
    EXPECT_EQUAL(pwrite(fd, &word, sizeof(word), offset), sizeof(word));
}

static uint64_t get_word(int fd, off_t offset)
{
    uint64_t word;

    EXPECT_EQUAL(pread(fd, &word, sizeof(word), offset), sizeof(word));
    return word;
}

static void fill_words(uint64_t word, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = word;
}

static bool words_are_equal(size_t count)
{
    return !memcmp(words, words + 1, (count - 1) * sizeof(*words));
}

static void make_file(struct player *player, const char *name, off_t size)
{
    int fd = MUST(openat(player->dir, name, O_WRONLY | O_CREAT, 0666));

    MUST(ftruncate(fd, size));
    MUST(fsetxattr(fd, "user.count", &(uint64_t){0}, sizeof(uint64_t), 0));
    MUST(futimens(fd, (struct timespec[2]){0}));
    MUST(close(fd));
}

/* ---- Gauges: each player counts in several ways, and a look shows a count from during the look */

enum gauge {
    BY_WORD,   /* in a file that all share */
    BY_LENGTH, /* and the last word */
    BY_OWNER,
    BY_TIME,
    BY_XATTR,
    GAUGES,
};

struct gauges {
    struct {
        atomic_ulong begun, done;
    } counts[MOST_PLAYERS][GAUGES];
};

static const char *gauge_name(unsigned owner, enum gauge gauge)
{
    static char name[32];

    snprintf(name, sizeof(name), gauge == BY_LENGTH ? "length%u" : "marks%u", owner);
    return gauge == BY_WORD ? "words" : name;
}

static off_t word_offset(unsigned owner)
{
    return (off_t)owner * 1000;
}

static void gauges_set_up(struct player *player)
{
    make_file(player, gauge_name(0, BY_WORD), word_offset(player->count));
    for (unsigned owner = 0; owner < player->count; owner++) {
        make_file(player, gauge_name(owner, BY_LENGTH), 0);
        make_file(player, gauge_name(owner, BY_OWNER), 0);
    }
}

static void set_gauge(struct player *player, enum gauge gauge, uint64_t count)
{
    const char *name = gauge_name(player->number, gauge);
    int fd = gauge == BY_WORD
                 ? kept_open(player, 0, name, O_RDWR)
                 : MUST(openat(player->dir, name, draw(player, 2) ? O_WRONLY : O_RDWR));

    if (gauge == BY_WORD)
        put_word(fd, word_offset(player->number), count);
    else if (gauge == BY_LENGTH)
        put_word(fd, (off_t)((count - 1) * sizeof(count)), count);
    else if (gauge == BY_OWNER)
        MUST(fchown(fd, count, -1));
    else if (gauge == BY_TIME)
        MUST(futimens(fd, (struct timespec[]){{0}, {(time_t)count, 0}}));
    else
        MUST(fsetxattr(fd, "user.count", &count, sizeof(count), 0));
    if (gauge != BY_WORD)
        MUST(close(fd));
}

static uint64_t read_length(struct player *player, unsigned owner, uint64_t least)
{
    const char *name = gauge_name(owner, BY_LENGTH);
    int fd = kept_open(player, 1 + owner, name, O_RDONLY);

    if (least && draw(player, 2))
        return get_word(fd, (off_t)((least - 1) * sizeof(least)));
    if (draw(player, 2))
        return MUST(lseek(fd, 0, SEEK_END)) / sizeof(least);
    return (draw(player, 2) ? status_of(fd, "") : status_of(player->dir, name)).st_size /
           sizeof(least);
}

static uint64_t read_gauge(struct player *player, unsigned owner, enum gauge gauge, uint64_t least)
{
    const char *name = gauge_name(owner, gauge);
    uint64_t count;

    if (gauge == BY_WORD)
        return get_word(kept_open(player, 0, name, O_RDWR), word_offset(owner));
    if (gauge == BY_LENGTH)
        return read_length(player, owner, least);
    if (gauge == BY_OWNER)
        return status_of(player->dir, name).st_uid;
    if (gauge == BY_TIME)
        return status_of(player->dir, name).st_mtime;

    int fd = MUST(openat(player->dir, name, O_RDONLY));
    EXPECT_EQUAL(fgetxattr(fd, "user.count", &count, sizeof(count)), sizeof(count));
    MUST(close(fd));
    return count;
}

static void look_at_gauge(struct player *player, unsigned owner, enum gauge gauge)
{
    struct gauges *gauges = player->board;
    uint64_t least = gauges->counts[owner][gauge].done;
    uint64_t seen = read_gauge(player, owner, gauge, least);
    uint64_t most = gauges->counts[owner][gauge].begun;

    if (seen < least || seen > most)
        fprintf(stderr, "player %u reads gauge %u of player %u\n", player->number, gauge, owner);
    EXPECT_EQUAL(seen, clamp(seen, least, most));
}

static void gauges_move(struct player *player)
{
    struct gauges *gauges = player->board;
    enum gauge gauge = draw(player, GAUGES);

    if (draw(player, 3)) {
        look_at_gauge(player, draw(player, player->count), gauge);
        return;
    }
    set_gauge(player, gauge, ++gauges->counts[player->number][gauge].begun);
    gauges->counts[player->number][gauge].done++;
}

static void gauges_audit(struct player *player)
{
    for (unsigned owner = 0; owner < player->count; owner++)
        for (enum gauge gauge = 0; gauge < GAUGES; gauge++)
            look_at_gauge(player, owner, gauge);
}

/* ---- Log: every append is there once, whole, in its writer's order */

struct log {
    uint64_t appended[MOST_PLAYERS];
};

/* A record is one word, repeated so often. */
static size_t record_words(uint64_t word)
{
    return 1 + XXH3_64bits(&word, sizeof(word)) % (word % 7 ? 10 : 1500);
}

static void log_set_up(struct player *player)
{
    make_file(player, "log", 0);
}

static void log_move(struct player *player)
{
    struct log *log = player->board;
    uint64_t word = log->appended[player->number]++ * MOST_PLAYERS + player->number;
    size_t size = record_words(word) * sizeof(word);

    fill_words(word, record_words(word));
    EXPECT_EQUAL(write(kept_open(player, 0, "log", O_WRONLY | O_APPEND), words, size), size);
}

static void log_audit(struct player *player)
{
    struct log found = {0};
    FILE *file = fdopen(kept_open(player, 0, "log", O_RDONLY), "r");

    EXPECT(file);
    while (fread(words, sizeof(*words), 1, file)) {
        size_t count = record_words(*words);
        EXPECT_EQUAL(*words / MOST_PLAYERS, found.appended[*words % MOST_PLAYERS]++);
        EXPECT_EQUAL(fread(words + 1, sizeof(*words), count - 1, file), count - 1);
        EXPECT(words_are_equal(count));
    }
    EXPECT(!memcmp(&found, player->board, sizeof(found)));
    fclose(file);
}

/* ---- Editions: a file that is replaced by rename is always there, and whole while it is open */

static size_t edition_words(uint64_t word)
{
    return 1 + word % (word % 3 ? 30 : MOST_WORDS - 1);
}

static void publish(struct player *player)
{
    uint64_t word = random_next(&player->random);
    size_t size = edition_words(word) * sizeof(word);
    char draft[16];

    snprintf(draft, sizeof(draft), "draft%u", player->number);
    int fd = MUST(openat(player->dir, draft, O_WRONLY | O_CREAT | O_EXCL, 0666));
    fill_words(word, edition_words(word));
    EXPECT_EQUAL(write(fd, words, size), size);
    MUST(close(fd));
    MUST(renameat(player->dir, draft, player->dir, "edition"));
}

static void editions_move(struct player *player)
{
    if (!draw(player, 3)) {
        publish(player);
        return;
    }

    int fd = MUST(openat(player->dir, "edition", O_RDONLY));
    size_t size = MUST(pread(draw(player, 2) ? fd : kept_open(player, 0, "edition", O_RDONLY),
                             words, sizeof(words), 0));
    EXPECT_EQUAL(size, edition_words(*words) * sizeof(*words));
    EXPECT(words_are_equal(edition_words(*words)));
    MUST(close(fd));
}

/* ---- Bank: transfers under range locks keep the sum at 0 */

static off_t account_offset(unsigned account)
{
    return (off_t)account * (PAGE / 3);
}

static void bank_set_up(struct player *player)
{
    make_file(player, "accounts", account_offset(ACCOUNTS));
}

static void bank_audit(struct player *player)
{
    int fd = kept_open(player, 0, "accounts", O_RDWR);
    uint64_t sum = 0;

    EXPECT_EQUAL(lock_range(fd, F_SETLKW, F_RDLCK, 0, 0), 0);
    for (unsigned account = 0; account < ACCOUNTS; account++)
        sum += get_word(fd, account_offset(account));
    EXPECT_EQUAL(sum, 0);
    EXPECT_EQUAL(lock_range(fd, F_SETLK, F_UNLCK, 0, 0), 0);
}

/* The two locks are taken in any order, so a deadlock must be noticed. */
static void bank_move(struct player *player)
{
    off_t from = account_offset(draw(player, ACCOUNTS)),
          to = account_offset(draw(player, ACCOUNTS));
    uint64_t amount = random_next(&player->random);
    int fd = kept_open(player, 0, "accounts", O_RDWR);

    EXPECT_EQUAL(lock_range(fd, F_SETLKW, F_WRLCK, from, sizeof(amount)), 0);
    int err = lock_range(fd, F_SETLKW, F_WRLCK, to, sizeof(amount));
    EXPECT(!err || err == EDEADLK);
    if (!err) {
        put_word(fd, from, get_word(fd, from) - amount);
        put_word(fd, to, get_word(fd, to) + amount);
    }
    EXPECT_EQUAL(lock_range(fd, F_SETLK, F_UNLCK, 0, 0), 0);
    if (!draw(player, 8))
        bank_audit(player);
}

/* ---- Wall: overlapping writes, holes and truncations leave one result, of whole pieces */

struct wall {
    uint64_t digest; /* as the first node has it */
};

static void wall_set_up(struct player *player)
{
    make_file(player, "wall", 0);
}

static void wall_move(struct player *player)
{
    int fd = kept_open(player, 0, "wall", O_RDWR);
    off_t piece = (off_t)draw(player, 4) * WALL_BYTES;
    unsigned choice = draw(player, 8);

    fill_words(random_next(&player->random), WALL_BYTES / sizeof(*words));
    if (choice == 0)
        MUST(ftruncate(fd, piece));
    else if (choice == 1)
        MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, piece, WALL_BYTES));
    else if (choice == 2)
        MUST(fallocate(fd, draw(player, 2) ? FALLOC_FL_ZERO_RANGE : 0, piece, WALL_BYTES));
    else if (choice == 3)
        MUST(pread(fd, words, WALL_BYTES, piece));
    else
        EXPECT_EQUAL(pwrite(fd, words, WALL_BYTES, piece), WALL_BYTES);
}

static void wall_audit(struct player *player)
{
    struct wall *wall = player->board;
    int fd = kept_open(player, 0, "wall", O_RDONLY);
    uint64_t digest = 0;

    for (size_t size; (size = MUST(read(fd, words, WALL_BYTES)));) {
        EXPECT_EQUAL(size, WALL_BYTES);
        EXPECT(words_are_equal(size / sizeof(*words)));
        digest = XXH3_64bits_withSeed(words, size, digest);
    }
    if (!player->number)
        wall->digest = digest;
    EXPECT_EQUAL(digest, wall->digest);
}

const struct game data_games[] = {
    {"gauges", sizeof(struct gauges), gauges_set_up, gauges_move, gauges_audit},
    {"log", sizeof(struct log), log_set_up, log_move, log_audit},
    {"editions", 0, publish, editions_move, NULL},
    {"bank", 0, bank_set_up, bank_move, bank_audit},
    {"wall", sizeof(struct wall), wall_set_up, wall_move, wall_audit},
    {0},
};
