/* Which user ids share one limit. */
#include "daemon/fuse/callers/subuid.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/loop.h"
#include "daemon/fuse/callers/backlog.h"
#include "tests/support/unit.h"

static void a_users_subordinate_ids_count_as_one(void)
{
    struct subuid_map map = {0};
    int fd = memfd_create("subuid", 0);
    char path[32];

    dprintf(fd, "ann:100000:65536\n\nbroken\nbroken:7\nbroken:8:x\n#ann:9:5\nroot:0:10\n"
                "1001:165536:65536\nann:4294967000:1000");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    subuid_map_read(&map, path);
    close(fd);

    uint32_t ann = subuid_account(&map, 100000), other = subuid_account(&map, 165536);
    CHECK(ann && other && ann != other);
    CHECK_EQUAL(subuid_account(&map, 165535), ann);
    CHECK_EQUAL(subuid_account(&map, 4294967294), ann);
    CHECK_EQUAL(subuid_account(&map, 231071), other);
    for (uid_t id = 0; id < 20; id++)
        CHECK_EQUAL(subuid_account(&map, id), id);
    CHECK_EQUAL(subuid_account(&map, 231072), 231072);

    subuid_map_read(&map, "/nonexistent");
    CHECK_EQUAL(subuid_account(&map, 100000), 100000);
}

static void they_share_one_backlog(void)
{
    struct loop loop;
    int fd = memfd_create("subuid", 0);
    char path[32];
    struct user_accounts accounts = {.clock = &loop.clock, .path = path};
    struct backlogs backlogs = {.accounts = &accounts};
    struct backlog_charge charges[4] = {0};

    CHECK(!loop_init(&loop));
    dprintf(fd, "ann:100000:65536\n");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    for (uid_t i = 0; i < ARRAY_SIZE(charges); i++) {
        CHECK(!backlog_is_full(&backlogs, 100000 + i, 0));
        backlog_charge(&backlogs, &charges[i], 100000 + i, LARGEST_BACKLOG / ARRAY_SIZE(charges));
    }
    CHECK(backlog_is_full(&backlogs, 165535, 0));
    CHECK(!backlog_is_full(&backlogs, 165536, 0) && !backlog_is_full(&backlogs, 0, 0));

    /* A charge is taken off the account that it went to, whatever the file says by then. */
    subuid_map_clear(&accounts.map);
    for (uid_t i = 0; i < ARRAY_SIZE(charges); i++)
        backlog_charge(&backlogs, &charges[i], 100000 + i, 0);
    CHECK_EQUAL(backlogs.by_account.count, 0);
    hash_destroy(&backlogs.by_account);
    loop_destroy(&loop);
    close(fd);
}

UNIT_MAIN(TEST(a_users_subordinate_ids_count_as_one), TEST(they_share_one_backlog))
