/* Random damage, with and without correct checksums. SHOAL_ROUNDS makes a longer run. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/surgery.h"
#include "tests/support/unit.h"

struct trial {
    struct random random;
    struct record_id *records;
    size_t record_count;
};

/* Rare kinds of record, and inodes that have something in them, must get their turn. */
static struct sample pick_record(struct trial *trial)
{
    static const enum record_magic kinds[] = {
        MAGIC_SUPER,  MAGIC_SLOT_ENTRY, MAGIC_JOURNAL,  MAGIC_SLOT_STATE,
        MAGIC_ROOT,   MAGIC_FREE_RING,  MAGIC_FREE_LOG, MAGIC_LOCAL_BITMAP,
        MAGIC_BITMAP, MAGIC_GROUP,      MAGIC_GROUP,    MAGIC_INODE,
        MAGIC_NODE,   MAGIC_NODE,       MAGIC_NODE,     MAGIC_REFCOUNTS,
    };
    static const char *const paths[] = {"/",      "/tiny", "/plain",   "/sparse", "/link", "/hard",
                                        "/attrs", "/dir",  "/dir/sub", "/many",   "/clone"};
    struct random *random = &trial->random;
    enum record_magic kind = kinds[random_below(random, ARRAY_SIZE(kinds))];

    if (random_one_in(random, 3)) {
        const char *path = paths[random_below(random, ARRAY_SIZE(paths))];
        return inode_of(path);
    }
    for (;;) {
        struct record_id id = trial->records[random_below(random, trial->record_count)];
        if (id.magic == kind)
            return sample_take(&volume, id);
    }
}

/* Mostly among the bytes that are in use. */
static unsigned pick_offset(struct random *random, const struct sample *sample, unsigned size)
{
    for (;;) {
        unsigned offset = random_below(random, size - sizeof(le64) + 1);
        if (sample->bytes[offset] || random_one_in(random, offset < 128 ? 4 : 200))
            return offset;
    }
}

static void mutate(struct trial *trial, struct sample *sample)
{
    struct random *random = &trial->random;
    unsigned size = record_size(&volume.geometry, sample->id.magic);
    unsigned offset = pick_offset(random, sample, size);
    struct record_id other = trial->records[random_below(random, trial->record_count)];
    char *at = sample->bytes + offset;

    switch (random_below(random, 7)) {
    case 0:
        random_fill(random, at, 1 + random_below(random, MIN(size - offset, 600)));
        break;
    case 1:
        memset(at, 0, 1 + random_below(random, size - offset));
        break;
    case 2:
        *(le64 *)at = to_le64(random_one_in(random, 2) ? other.owner : other.address / BLOCK_BYTES);
        break;
    case 3:
        memmove(at, sample->bytes + pick_offset(random, sample, size), sizeof(le64));
        break;
    case 4:
        *at += (int)random_below(random, 9) - 4;
        break;
    default:
        *at ^= 1 << random_below(random, 8);
    }
}

/* Damage that gets past the verifier is the most searching, so that is tried for. */
static void damage(struct trial *trial, struct sample sample)
{
    bool sealed = !random_one_in(&trial->random, 4), subtle = random_one_in(&trial->random, 2);
    struct sample damaged;

    for (unsigned tries = 0; tries < 50; tries++) {
        damaged = sample;
        mutate(trial, &damaged);
        if (sealed)
            record_seal(&volume.geometry, damaged.bytes, sample.id.seed);
        if (!sealed || !subtle || !record_verify(&volume.geometry, damaged.bytes, &sample.id))
            break;
    }
    sample_return_unsealed(&volume, &damaged);
}

static void judge(struct trial *trial, size_t most_losses, bool superblock_hit)
{
    struct verdict verdict = run_checker(false, -1);

    if (superblock_hit && (verdict.err || run_checker(true, -1).err))
        return; /* it may claim a later version, a larger device or unknown features */
    CHECK_EQUAL(verdict.err, 0);
    if (superblock_hit)
        CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
    else if (verdict.result.problems)
        CHECK(find_and_repair("") <= most_losses);
    specimen_use_up(&volume);
}

static void run_trials(unsigned rounds, unsigned records, size_t most_losses)
{
    const char *wish = getenv("SHOAL_ROUNDS");
    static struct trial trial;

    for (uint64_t round = 0; round < (wish ? strtoull(wish, NULL, 0) : rounds); round++) {
        struct sample samples[16];
        uint64_t seed = unit_seed() + round; /* so a failed round can be run as the first */
        bool superblock_hit = false;

        if (wish)
            fprintf(stderr, "SHOAL_SEED=%" PRIu64 "\n", seed);
        specimen_destroy(&volume);
        free(trial.records);
        specimen_make(&volume, seed, seed % 8 ? 512 : 4096);
        if (seed % 5 == 0)
            specimen_crash(&volume);
        trial.random = (struct random){seed};
        trial.records = specimen_records(&volume, &trial.record_count);
        for (unsigned i = 0; i < records; i++)
            samples[i] = pick_record(&trial);
        for (unsigned i = 0; i < records; i++) {
            superblock_hit |= samples[i].id.magic == MAGIC_SUPER;
            damage(&trial, samples[i]);
        }
        judge(&trial, most_losses, superblock_hit);
    }
}

static void one_damaged_record_costs_one_file_at_most(void)
{
    run_trials(60, 1, 1);
}

static void many_damaged_records_are_repaired(void)
{
    run_trials(30, 16, SIZE_MAX);
}

UNIT_MAIN(TEST(one_damaged_record_costs_one_file_at_most), TEST(many_damaged_records_are_repaired))
