/* What the fuzzers of the disk format share. Each damages a copy of a specimen, corrects the
 * checksums, and gives the result to a mount or to the checker. */
#pragma once

#include "tests/fuzz/input.h"
#include "tests/support/specimen.h"

enum {
    MOST_PATCHES = 4 /* more would only hide each other */
};

struct original {
    struct specimen specimen;
    struct record_id *records; /* as they were before any crash */
    size_t record_count;
};

/* Made on the first call, as specimen_crash leaves it if `crashed`. */
struct original *fuzz_original(bool crashed);

/* A cluster on a copy of the original, with nothing mounted. It logs nothing. */
struct sim_cluster *fuzz_copy(const struct original *original);

/* Patches the record in place, and seals it anew. */
void fuzz_record(struct input *input, struct sim_cluster *copy, const struct original *original,
                 const struct record_id *id);

/* Has it repaired, or else mounts it and does everything to it. Destroys it. */
void fuzz_use(struct sim_cluster *copy, bool repair);

/* Likewise with a snapshot mount, which must write nothing. */
void fuzz_use_snapshot(struct sim_cluster *copy);
