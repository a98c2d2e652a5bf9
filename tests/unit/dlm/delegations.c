/* File locks under delegations, on a simulated cluster. */
#include <stdlib.h>

#include "dlm/posix/filelocks.h"
#include "dlm/waits.h"
#include "tests/support/lock_users.h"
#include "tests/support/unit.h"

#define RECOVERY_TIME (10 * SECOND)

enum {
    NODES = 4,
    PENDING = 1,
    CALLS = 64,
};

struct call {
    struct filelock_request request;
    int answer;
};

static struct user_cluster cluster;
static struct user *users[NODES + 1];
static struct call calls[CALLS]; /* used in turn */
static size_t call_count;

static void run(uint64_t duration)
{
    sim_time_run(&cluster.time, duration);
}

static void mount_node(uint32_t node, enum dlm_protocol protocol)
{
    cluster.protocol = protocol;
    users[node] = user_mount(&cluster, node);
    run(SECOND);
}

static void start(void)
{
    user_cluster_init(&cluster, unit_seed(), &(struct sim_network_config){.nodes = NODES});
    for (uint32_t node = 1; node < NODES; node++)
        mount_node(node, DLM_PROTOCOL_NEWEST);
}

static struct filelocks *files_of(uint32_t node)
{
    return users[node]->dlm->filelocks;
}

static uint64_t messages(void)
{
    uint64_t sum = 0;

    for (uint32_t node = 1; node < NODES; node++)
        sum += dlm_stats(users[node]->dlm).messages_sent;
    return sum;
}

static struct filelock byte(uint64_t file, uint64_t owner, enum lock_mode mode, uint64_t offset)
{
    return (struct filelock){
        .file = file, .owner = owner, .pid = owner, .first = offset, .last = offset, .mode = mode};
}

static void on_done(struct filelock_request *request, int err)
{
    container_of(request, struct call, request)->answer = err;
}

static struct call *prepare(struct filelock lock)
{
    struct call *call = &calls[call_count++ % CALLS];

    *call = (struct call){{.lock = lock, .done = on_done}, PENDING};
    return call;
}

static int answer_to(const struct call *call, uint64_t patience)
{
    uint64_t limit = cluster.time.now + patience;

    while (call->answer == PENDING && sim_time_step(&cluster.time, limit))
        continue;
    return call->answer;
}

static struct call *begin(uint32_t node, struct filelock lock, bool wait)
{
    struct call *call = prepare(lock);

    call->request.wait = wait;
    filelock_set(users[node]->dlm, &call->request);
    return call;
}

static int try_lock(uint32_t node, struct filelock lock)
{
    return answer_to(begin(node, lock, false), SECOND);
}

static void take(uint32_t node, struct filelock lock)
{
    CHECK_EQUAL(try_lock(node, lock), 0);
}

static struct call *wait_for(uint32_t node, struct filelock lock)
{
    struct call *call = begin(node, lock, true);

    CHECK_EQUAL(answer_to(call, SECOND), PENDING);
    return call;
}

static struct filelock test(uint32_t node, struct filelock lock)
{
    struct call *call = prepare(lock);

    filelock_test(users[node]->dlm, &call->request);
    CHECK_EQUAL(answer_to(call, SECOND), 0);
    return call->request.lock;
}

/* As SQLite reads, when it has found a journal. */
static void read_database(uint32_t node)
{
    take(node, byte(1, 1, LOCK_SHARED, 0));
    take(node, byte(1, 1, LOCK_SHARED, 2));
    CHECK_EQUAL(test(node, byte(1, 1, LOCK_EXCLUSIVE, 1)).mode, LOCK_NONE);
    take(node, (struct filelock){.file = 1, .owner = 1, .last = INT64_MAX});
}

static void warm_up_readers(void)
{
    for (unsigned i = 0; i < 4 * 3; i++) {
        read_database(1 + i % 3);
        run(100 * MILLISECOND);
    }
}

/* ---- Warm locks */

static void a_lone_node_locks_refuses_and_queues_without_messages(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));

    uint64_t before = messages();
    CHECK_EQUAL(try_lock(1, byte(1, 2, LOCK_SHARED, 0)), -EAGAIN);
    CHECK_EQUAL(test(1, byte(1, 2, LOCK_SHARED, 0)).pid, 1);
    take(1, byte(1, 2, LOCK_EXCLUSIVE, 1));
    struct call *cancelled = wait_for(1, byte(1, 3, LOCK_EXCLUSIVE, 0));
    struct call *served = wait_for(1, byte(1, 2, LOCK_EXCLUSIVE, 0));
    CHECK_EQUAL(answer_to(begin(1, byte(1, 1, LOCK_SHARED, 1), true), SECOND), -EDEADLK);
    filelock_cancel(users[1]->dlm, &cancelled->request);
    take(1, byte(1, 1, LOCK_NONE, 0));
    CHECK(answer_to(cancelled, 0) == -EINTR && answer_to(served, 0) == 0);
    CHECK_EQUAL(messages(), before);
    user_cluster_destroy(&cluster);
}

static void readers_share_a_file_and_still_see_a_writer(void)
{
    start();
    warm_up_readers();

    uint64_t before = messages();
    warm_up_readers();
    CHECK_EQUAL(messages(), before);
    for (enum lock_mode mode = LOCK_SHARED; mode <= LOCK_EXCLUSIVE; mode++) {
        take(2, byte(1, 7, mode, 1));
        take(1, byte(1, 1, LOCK_SHARED, 0));
        CHECK_EQUAL(test(1, byte(1, 1, LOCK_EXCLUSIVE, 1)).mode, mode);
        take(2, byte(1, 7, LOCK_NONE, 1));
        warm_up_readers();
    }
    user_cluster_destroy(&cluster);
}

/* The same user's requests for other files wait for the frozen node meanwhile. */
static void a_frozen_node_holds_up_no_warm_lock(void)
{
    static struct call cold[2 * USER_REQUESTS_IN_FLIGHT];

    start();
    warm_up_readers();
    user_freeze(users[3], true);
    for (size_t i = 0; i < ARRAY_SIZE(cold); i++) {
        cold[i] = *prepare(byte(2 + i, 1, LOCK_SHARED, 0));
        filelock_set(users[1]->dlm, &cold[i].request);
    }
    while (dlm_knows(users[1]->dlm, users[3]->incarnation)) {
        uint64_t began = cluster.time.now;
        read_database(1);
        read_database(2);
        CHECK_EQUAL(cluster.time.now, began);
        run(100 * MILLISECOND);
    }
    CHECK_EQUAL(cold[ARRAY_SIZE(cold) - 1].answer, 0);
    user_cluster_destroy(&cluster);
}

/* The node is cut off, and cannot know whether the others have taken its delegation over. */
static void nothing_is_granted_without_a_lease(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    sim_network_move(cluster.network, 1, 1);
    run(LEASE);
    struct call *late = begin(1, byte(1, 1, LOCK_EXCLUSIVE, 1), false);
    CHECK_EQUAL(answer_to(late, SECOND), PENDING);
    sim_network_heal(cluster.network);
    CHECK_EQUAL(answer_to(late, RECOVERY_TIME), 0);
    user_cluster_destroy(&cluster);
}

/* ---- Recalls */

static void keep_holder(const struct wait *wait, void *context)
{
    CHECK_EQUAL(wait->holder_count, 1);
    *(struct wait_holder *)context = wait->holders[0];
}

static struct wait_holder holder_in_the_way(uint32_t node)
{
    struct wait_holder holder = {0};

    CHECK_EQUAL(dlm_waits(users[node]->dlm, 1, keep_holder, &holder), 1);
    return holder;
}

static void a_recall_shows_the_locks_and_keeps_the_waiters_in_order(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    struct call *first = wait_for(1, byte(1, 2, LOCK_EXCLUSIVE, 0));
    CHECK(holder_in_the_way(1).node_id == 1 && holder_in_the_way(1).pid == 1);
    struct call *second = wait_for(2, byte(1, 3, LOCK_EXCLUSIVE, 0));
    CHECK(holder_in_the_way(2).node_id == 1 && holder_in_the_way(2).pid == 1);
    take(3, byte(1, 4, LOCK_EXCLUSIVE, 1));
    take(1, byte(1, 1, LOCK_NONE, 0));
    CHECK(answer_to(first, SECOND) == 0 && answer_to(second, SECOND) == PENDING);

    take(1, byte(2, 1, LOCK_EXCLUSIVE, 5));
    struct filelock found = test(2, (struct filelock){.file = 2, .last = 9, .mode = LOCK_SHARED});
    CHECK(found.mode == LOCK_EXCLUSIVE && found.first == 5 && found.last == 5 && !found.pid);
    user_cluster_destroy(&cluster);
}

static void locks_that_stay_held_come_under_a_new_delegation(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    CHECK_EQUAL(try_lock(2, byte(1, 2, LOCK_SHARED, 0)), -EAGAIN);
    run(SECOND);
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 2));

    uint64_t before = messages();
    CHECK_EQUAL(try_lock(1, byte(1, 2, LOCK_SHARED, 0)), -EAGAIN);
    CHECK_EQUAL(messages(), before);
    CHECK_EQUAL(try_lock(2, byte(1, 2, LOCK_SHARED, 0)), -EAGAIN);
    user_cluster_destroy(&cluster);
}

static void requests_wait_in_order_for_a_dead_holder(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 5));
    user_crash(users[1]);
    struct call *first = begin(3, byte(1, 1, LOCK_EXCLUSIVE, 0), false);
    run(SECOND);
    CHECK_EQUAL(holder_in_the_way(3).node_id, 1);
    struct call *cancelled = wait_for(2, byte(1, 1, LOCK_EXCLUSIVE, 1));
    struct call *second = begin(2, byte(1, 2, LOCK_EXCLUSIVE, 0), false);
    filelock_cancel(users[2]->dlm, &cancelled->request);
    CHECK(answer_to(cancelled, SECOND) == -EINTR && first->answer == PENDING);
    CHECK(answer_to(first, RECOVERY_TIME) == 0 && answer_to(second, SECOND) == -EAGAIN);
    user_cluster_destroy(&cluster);
}

/* Owners 1 and 2 are on node 1, which alone uses file 1. Each of the waits in turn comes last. */
static void a_cycle_through_a_delegated_file_is_found(void)
{
    const struct {
        uint32_t node;
        struct filelock lock;
    } waits[] = {{1, byte(1, 1, LOCK_EXCLUSIVE, 0)},
                 {1, byte(2, 2, LOCK_EXCLUSIVE, 0)},
                 {2, byte(3, 3, LOCK_EXCLUSIVE, 0)}};

    for (unsigned last = 0; last < 3; last++) {
        start();
        take(1, byte(1, 2, LOCK_EXCLUSIVE, 0));
        take(2, byte(2, 3, LOCK_EXCLUSIVE, 0));
        take(1, byte(3, 1, LOCK_EXCLUSIVE, 0));
        for (unsigned i = 1; i < 3; i++)
            wait_for(waits[(last + i) % 3].node, waits[(last + i) % 3].lock);
        CHECK_EQUAL(answer_to(begin(waits[last].node, waits[last].lock, true), SECOND), -EDEADLK);
        user_cluster_destroy(&cluster);
    }
}

/* ---- Versions */

static void an_old_mount_joins_once_all_are_returned(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    take(2, byte(2, 1, LOCK_SHARED, 0));
    take(3, byte(3, 1, LOCK_EXCLUSIVE, 0));
    struct call *waiter = wait_for(1, byte(1, 2, LOCK_EXCLUSIVE, 0));
    user_crash(users[3]);
    mount_node(4, DLM_PROTOCOL_1);
    CHECK(!users[4]->working && !users[4]->failure);
    take(2, byte(4, 1, LOCK_EXCLUSIVE, 0));

    CHECK(sim_time_await(&cluster.time, &users[4]->working, RECOVERY_TIME));
    CHECK_EQUAL(dlm_protocol(users[1]->dlm), DLM_PROTOCOL_1);
    for (uint64_t file = 1; file <= 4; file++) {
        CHECK_EQUAL(try_lock(4, byte(file, 9, LOCK_EXCLUSIVE, 0)), file == 3 ? 0 : -EAGAIN);
        take(4, byte(file, 9, LOCK_EXCLUSIVE, 1));
    }
    take(1, byte(1, 1, LOCK_NONE, 0));
    CHECK_EQUAL(answer_to(waiter, SECOND), 0);
    user_cluster_destroy(&cluster);
}

/* ---- Costs */

static void the_least_recently_used_are_returned(void)
{
    start();
    take(1, byte(0, 1, LOCK_EXCLUSIVE, 0));
    for (uint64_t file = 1; file <= CACHED_FILES_MAX + 100; file++) {
        take(1, byte(file, 1, LOCK_SHARED, 0));
        take(1, byte(file, 1, LOCK_NONE, 0));
    }
    run(SECOND);
    CHECK_EQUAL(files_of(1)->cache.count, CACHED_FILES_MAX);
    CHECK_EQUAL(files_of(2)->delegations.counts[files_of(1)->epoch->self], CACHED_FILES_MAX);
    CHECK_EQUAL(try_lock(2, byte(0, 2, LOCK_SHARED, 0)), -EAGAIN);
    user_cluster_destroy(&cluster);
}

/* Each test recalls the file, and each lock could have all its ranges delegated again. */
static void recalls_of_many_ranges_take_a_small_part_of_the_time(void)
{
    start();
    for (uint64_t i = 0; i < 10000; i++)
        take(1, byte(1, 1, LOCK_EXCLUSIVE, 2 * i));

    uint64_t steps = treap_steps, began = cluster.time.now;
    while (cluster.time.now < began + 5 * SECOND) {
        CHECK_EQUAL(test(2, byte(1, 2, LOCK_SHARED, 0)).mode, LOCK_EXCLUSIVE);
        run(5 * MILLISECOND);
        for (unsigned i = 0; i < 10; i++)
            take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    }
    CHECK(pause_for_steps(treap_steps - steps) / 3 < 5 * SECOND);
    user_cluster_destroy(&cluster);
}

/* ---- Keeping locks for a later mount */

struct listing {
    struct filelock locks[8];
    size_t count;
};

static void keep_lock(const struct filelock *lock, uint32_t user, void *context)
{
    struct listing *listing = context;

    CHECK(listing->count < ARRAY_SIZE(listing->locks));
    listing->locks[listing->count++] = *lock;
}

static enum lock_mode listed_mode(uint32_t node, uint64_t file, uint64_t offset)
{
    struct listing listing = {0};

    filelock_list(users[node]->dlm, keep_lock, &listing);
    for (const struct filelock *lock = listing.locks; lock < listing.locks + listing.count; lock++)
        if (lock->file == file && lock->first <= offset && offset <= lock->last)
            return lock->mode;
    return LOCK_NONE;
}

static void a_listing_has_only_what_no_other_node_can_have_been_granted(void)
{
    start();
    take(2, byte(1, 2, LOCK_SHARED, 9));
    take(1, (struct filelock){.file = 1, .owner = 1, .last = 2, .mode = LOCK_EXCLUSIVE});
    take(1, byte(2, 1, LOCK_EXCLUSIVE, 0));
    user_freeze(users[3], true);
    struct call *unlock = begin(1, byte(1, 1, LOCK_NONE, 0), false);
    begin(1, byte(1, 1, LOCK_SHARED, 1), false);
    begin(1, byte(1, 1, LOCK_EXCLUSIVE, 3), false);
    run(SECOND);
    for (unsigned detached = 0; detached < 2; detached++) {
        CHECK(listed_mode(1, 1, 0) == LOCK_NONE && listed_mode(1, 1, 1) == LOCK_SHARED);
        CHECK(listed_mode(1, 1, 2) == LOCK_EXCLUSIVE && listed_mode(1, 1, 3) == LOCK_NONE);
        CHECK_EQUAL(listed_mode(1, 2, 0), LOCK_EXCLUSIVE);
        filelock_detach(users[1]->dlm);
        dlm_abandon(users[1]->dlm);
        run(SECOND);
    }
    CHECK_EQUAL(unlock->answer, PENDING);
    user_cluster_destroy(&cluster);
}

static void a_successor_reclaims_ahead_of_waiters(void)
{
    start();
    take(1, byte(1, 1, LOCK_EXCLUSIVE, 0));
    take(1, byte(2, 1, LOCK_EXCLUSIVE, 0));
    struct call *published = wait_for(2, byte(1, 2, LOCK_SHARED, 0));
    uint64_t predecessor = users[1]->incarnation;
    user_crash(users[1]);
    struct call *delegated = wait_for(2, byte(2, 2, LOCK_SHARED, 0));
    mount_node(1, DLM_PROTOCOL_NEWEST);
    for (uint64_t file = 1; file <= 2; file++) {
        struct call *reclaim = prepare(byte(file, 1, LOCK_EXCLUSIVE, 0));
        reclaim->request.reclaims = predecessor;
        filelock_set(users[1]->dlm, &reclaim->request);
        CHECK_EQUAL(answer_to(reclaim, SECOND), 0);
    }
    run(RECOVERY_TIME);
    CHECK(!dlm_knows(users[2]->dlm, predecessor));
    CHECK(published->answer == PENDING && delegated->answer == PENDING);
    take(1, byte(2, 1, LOCK_NONE, 0));
    CHECK_EQUAL(answer_to(delegated, SECOND), 0);

    struct call *late = prepare(byte(2, 1, LOCK_EXCLUSIVE, 0));
    late->request.reclaims = predecessor;
    filelock_set(users[1]->dlm, &late->request);
    CHECK_EQUAL(answer_to(late, SECOND), -EAGAIN);
    user_cluster_destroy(&cluster);
}

/* Node 1 has exclusive delegations of files 0, 1 and 2. It holds nothing, a shared lock and an
 * exclusive lock on their first bytes, and so many ranges of another file. */
static void park_with_ranges(unsigned count, bool damaged)
{
    struct filelock_summary summary;

    start();
    for (enum lock_mode mode = LOCK_NONE; mode <= LOCK_EXCLUSIVE; mode++) {
        take(1, byte(mode, 1, LOCK_EXCLUSIVE, 0));
        take(1, byte(mode, 1, mode, 0));
    }
    for (uint64_t i = 0; i < count; i++)
        take(1, byte(9, 1, LOCK_SHARED, 2 * i));
    unsigned parked = files_of(1)->epoch->self;
    filelock_summarize(users[1]->dlm, &summary);
    summary.bits[1] |= damaged ? 0x7f : 0;
    user_crash(users[1]);
    run(SECOND / 4);
    for (uint32_t node = 2; node <= 3; node++)
        filelocks_park_member(files_of(node), parked, &summary);
}

static void a_parked_member_holds_up_only_requests_for_its_locks(void)
{
    park_with_ranges(10, false);
    take(2, byte(LOCK_NONE, 2, LOCK_EXCLUSIVE, 0));
    take(2, byte(LOCK_EXCLUSIVE, 2, LOCK_EXCLUSIVE, 1));
    take(2, byte(9, 2, LOCK_EXCLUSIVE, 17));
    CHECK_EQUAL(try_lock(2, byte(9, 2, LOCK_EXCLUSIVE, 18)), -EAGAIN);
    CHECK_EQUAL(try_lock(2, byte(LOCK_EXCLUSIVE, 2, LOCK_SHARED, 0)), -EAGAIN);
    CHECK_EQUAL(test(3, byte(LOCK_SHARED, 2, LOCK_EXCLUSIVE, 0)).mode, LOCK_SHARED);
    user_cluster_destroy(&cluster);
}

static void with_many_locks_it_keeps_only_the_delegations_that_it_uses(void)
{
    park_with_ranges(100, false);
    take(2, byte(LOCK_NONE, 2, LOCK_EXCLUSIVE, 0));
    take(2, byte(LOCK_SHARED, 2, LOCK_SHARED, 0));
    take(2, byte(LOCK_SHARED, 2, LOCK_NONE, 0));
    wait_for(3, byte(LOCK_SHARED, 3, LOCK_EXCLUSIVE, 0));
    wait_for(3, byte(LOCK_EXCLUSIVE, 3, LOCK_SHARED, 0));
    user_cluster_destroy(&cluster);
}

static void a_damaged_summary_frees_nothing(void)
{
    park_with_ranges(0, true);
    wait_for(3, byte(LOCK_EXCLUSIVE, 3, LOCK_SHARED, 0));
    user_cluster_destroy(&cluster);
}

UNIT_MAIN(TEST(a_lone_node_locks_refuses_and_queues_without_messages),
          TEST(readers_share_a_file_and_still_see_a_writer),
          TEST(a_frozen_node_holds_up_no_warm_lock), TEST(nothing_is_granted_without_a_lease),
          TEST(a_recall_shows_the_locks_and_keeps_the_waiters_in_order),
          TEST(locks_that_stay_held_come_under_a_new_delegation),
          TEST(requests_wait_in_order_for_a_dead_holder),
          TEST(a_cycle_through_a_delegated_file_is_found),
          TEST(an_old_mount_joins_once_all_are_returned),
          TEST(the_least_recently_used_are_returned),
          TEST(recalls_of_many_ranges_take_a_small_part_of_the_time),
          TEST(a_listing_has_only_what_no_other_node_can_have_been_granted),
          TEST(a_successor_reclaims_ahead_of_waiters),
          TEST(a_parked_member_holds_up_only_requests_for_its_locks),
          TEST(with_many_locks_it_keeps_only_the_delegations_that_it_uses),
          TEST(a_damaged_summary_frees_nothing))
