/* Verifying every record of a mounted volume. */
#include <stdlib.h>

#include "format/record.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/unit.h"

enum {
    BIG_DIRECTORY = 1500, /* more than a group holds */
    EXTENTS = 6000,       /* enough for a tree of three levels */
    SAMPLES_OF_A_KIND = 3,
};

static struct sim_request scrub(struct sim_node *node)
{
    struct sim_request request = {0};

    sim_start_scrub(node, &request);
    CHECK_EQUAL(sim_await(node, &request), 0);
    return request;
}

/* Nothing is ever freed, so that every record outside the journals is in use. */
static void populate(struct sim_node *node)
{
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), "big");
    struct fs_ref sparse = sim_create(node, fs_root(node->fs), "sparse");

    for (unsigned i = 0; i < BIG_DIRECTORY; i++)
        sim_create(node, dir, numbered(i).name);
    for (uint64_t i = 0; i < EXTENTS; i++) {
        struct fs_fallocate block = {.offset = 2 * i * BLOCK_BYTES, .length = BLOCK_BYTES};
        CHECK_EQUAL(
            call_run(node,
                     &(struct call){.kind = CALL_FALLOCATE, .ref = sparse, .fallocate = block}),
            0);
    }
}

struct found {
    struct record_header *headers;
    size_t count, capacity;
};

/* Whatever on the disk says that it is a record and belongs where it is. A mount intent that
 * does not verify is merely free. */
static struct found find_records(struct sim_cluster *cluster)
{
    struct found found = {0};
    struct record_header header;

    for (uint64_t at = 0; at < MIN_VOLUME_BYTES; at += MIN_INODE_BYTES) {
        sim_disk_peek(cluster->disk, at, &header, sizeof(header));
        bool door = get32(header.magic) == MAGIC_SLOT_ENTRY && get64(header.owner) >= MAX_SLOTS;
        if (!door && get64(header.volume) == get64(cluster->config.super.header.volume) &&
            get64(header.address) == at && get32(header.magic) != MAGIC_COMMIT) {
            found.headers = xgrow(found.headers, found.count, &found.capacity, sizeof(header));
            found.headers[found.count++] = header;
        }
    }
    return found;
}

static void flip(struct sim_cluster *cluster, uint64_t address)
{
    uint8_t byte;

    sim_disk_peek(cluster->disk, address, &byte, 1);
    sim_disk_poke(cluster->disk, address, &(uint8_t){byte ^ 4}, 1);
}

/* The node has it cached as good, from the scrub before. */
static void expect_to_find(struct sim_node *node, const struct record_header *header)
{
    struct sim_cluster *cluster = node->cluster;
    uint64_t address = get64(header->address);

    flip(cluster, address + MIN_INODE_BYTES - 1);
    struct sim_request result = scrub(node);
    CHECK_EQUAL(result.scrubbing.damaged, 1);
    CHECK_EQUAL(result.last_damage.address, address);
    CHECK_EQUAL(result.last_damage.magic, get32(header->magic));
    CHECK_EQUAL(result.last_damage.owner, get64(header->owner));
    flip(cluster, address + MIN_INODE_BYTES - 1);
    CHECK_EQUAL(scrub(node).scrubbing.damaged, 0);
}

static void every_record_is_visited_once_and_any_damage_is_found(void)
{
    static const enum record_magic kinds[] = {
        MAGIC_SUPER,  MAGIC_SLOT_ENTRY, MAGIC_JOURNAL,   MAGIC_SLOT_STATE,   MAGIC_ROOT,
        MAGIC_BITMAP, MAGIC_FREE_RING,  MAGIC_FREE_LOG,  MAGIC_LOCAL_BITMAP, MAGIC_GROUP,
        MAGIC_INODE,  MAGIC_NODE,       MAGIC_REFCOUNTS,
    };
    struct sim_cluster *cluster = sim_cluster_mounted(
        &(struct sim_cluster_options){.nodes = 3, .mkfs.features = FEATURE_REFLINK}, 2);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1];

    populate(b);
    struct fs_ref source = sim_create(b, fs_root(b->fs), "source");
    CHECK_EQUAL(sim_fill(b, source, 0, MIB), 0);
    sim_share_file(b, sim_share_file(b, source, "first"), "second");
    struct fs_scrubbing whole = scrub(a).scrubbing;
    struct found found = find_records(cluster);
    CHECK_EQUAL(whole.damaged, 0);
    CHECK_EQUAL(whole.inodes, BIG_DIRECTORY + 6);
    CHECK_EQUAL(whole.records, found.count);

    for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
        for (unsigned sample = 0; sample < SAMPLES_OF_A_KIND; sample++) {
            const struct record_header *header;
            do /* a mounted slot's entry would be rewritten by its next heartbeat */
                header = &found.headers[random_below(&cluster->time.random, found.count)];
            while (get32(header->magic) != kinds[kind] ||
                   (kinds[kind] == MAGIC_SLOT_ENTRY && get64(header->owner) < 2));
            expect_to_find(a, header);
        }
    }
    free(found.headers);
    sim_cluster_finish(cluster);
}

static int fail_read_at(void *address, const struct io *io)
{
    return io->type == IO_READ && *(uint64_t *)address - io->offset < io->length ? -EIO : 0;
}

static void an_unreadable_record_is_damage_and_hides_no_other(void)
{
    struct sim_cluster *cluster = sim_cluster_mounted(&(struct sim_cluster_options){0}, 1);
    struct sim_node *a = &cluster->nodes[0];
    struct geometry geometry = {.inode_size = MIN_INODE_BYTES};
    uint64_t address = inode_id(&geometry, sim_create(a, fs_root(a->fs), "file").ino, 0).address;

    sim_extract(a, "tree", 100);
    uint64_t records = scrub(a).scrubbing.records;
    a->port->fault = fail_read_at;
    a->port->fault_context = &address;
    struct sim_request result = scrub(a);
    CHECK(result.scrubbing.damaged == 1 && result.last_damage.address == address);
    CHECK(result.scrubbing.records >= records);
    a->port->fault = NULL;
    sim_cluster_finish(cluster);
}

static void work_on_every_node_is_not_taken_for_damage(void)
{
    struct sim_cluster *cluster = sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 3}, 3);
    struct sim_request request = {.finished = true};
    unsigned scrubs = 0;

    sim_extract(&cluster->nodes[2], "still", 300);
    for (unsigned round = 0; round < 12; round++) {
        struct sim_node *node = &cluster->nodes[round % 3];
        struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), numbered(round).name);
        for (unsigned i = 0; i < 400; i++) {
            if (request.finished) {
                CHECK(!request.result && !request.scrubbing.damaged);
                CHECK(!scrubs++ || request.scrubbing.inodes > 300);
                request = (struct sim_request){0};
                sim_start_scrub(&cluster->nodes[0], &request);
            }
            if (i < 200)
                CHECK_EQUAL(sim_fill(node, sim_create(node, dir, numbered(i).name), 0, 5000), 0);
            else
                CHECK_EQUAL(sim_unlink(&cluster->nodes[1], dir, numbered(i - 200).name), 0);
            sim_time_run(&cluster->time, MILLISECOND);
        }
    }
    CHECK(!sim_await(&cluster->nodes[0], &request) && !request.scrubbing.damaged && scrubs > 5);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(every_record_is_visited_once_and_any_damage_is_found),
          TEST(an_unreadable_record_is_damage_and_hides_no_other),
          TEST(work_on_every_node_is_not_taken_for_damage))
