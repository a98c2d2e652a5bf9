/* The order of a round, and its reports. */
#include "fsck/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "format/superblock.h"

enum {
    LONGEST_LINE = 512
};

void sort(void *array, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(array, count, size, compare);
}

int by_first_field(const void *left, const void *right)
{
    return ORDER(*(const uint64_t *)left, *(const uint64_t *)right);
}

size_t rank_by_first_field(const void *array, size_t count, size_t size, uint64_t key)
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (by_first_field((const char *)array + middle * size, &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void report_finding(struct check *check, enum fsck_finding finding, const char *format, ...)
{
    char raw[LONGEST_LINE];
    va_list arguments;

    if (check->quiet || check->err)
        return;
    check->problems += finding == FSCK_PROBLEM;
    if (!check->options->report)
        return;
    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    char *line = text_escape(raw);
    check->options->report(check->options->context, finding, line);
    free(line);
}

void progress(struct check *check, const char *stage, uint64_t done, uint64_t total)
{
    if (check->options->progress)
        check->options->progress(check->options->context, stage, done, total);
}

#define BLOCKSETS(check)                                                                           \
    {                                                                                              \
        &(check)->used, &(check)->rigid, &(check)->free, &(check)->unknown, &(check)->held         \
    }

struct check *check_create(struct offline *offline, const struct fsck_options *options,
                           struct disk_super *super, const struct survey *survey)
{
    struct check *check = xalloc(sizeof(*check));
    struct blockset *sets[] = BLOCKSETS(check);

    check->offline = offline;
    check->options = options;
    check->survey = survey;
    check->super = super;
    check->geometry = super_geometry(super);
    check->geometry.features &= ~FEATURE_NO_XATTR; /* so that check_xattrs can spare the inode */
    check->buffer = xalloc_io(GROUP_MAX_BYTES);
    check->record = xalloc_io(BLOCK_BYTES);
    list_init(&check->waiting);
    refcounts_init(check);
    for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
        blockset_init(sets[i], &check->geometry);
    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++)
        check->slots[slot].start = get64(super->slot_start[slot]);
    return check;
}

void check_destroy(struct check *check)
{
    struct blockset *sets[] = BLOCKSETS(check);

    for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
        blockset_destroy(sets[i]);
    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        flat_destroy(&check->slots[slot].groups);
        flat_destroy(&check->slots[slot].orphans);
        flat_destroy(&check->slots[slot].quotas);
    }
    tallies_destroy(check);
    hash_for_each (object, &check->objects, struct object, link)
        object_destroy(object);
    hash_for_each (group, &check->groups, struct group, link)
        free(group);
    refcounts_destroy(check);
    hash_destroy(&check->objects);
    hash_destroy(&check->groups);
    free(check->images.at);
    free(check->orphans.at);
    free(check->edges.at);
    free(check->strays.at);
    free(check->lost.at);
    free(check->buffer);
    free(check->record);
    free(check);
}

/* Doubtful directories hold names, which may lead to more that is doubtful. */
static void settle_doubts(struct check *check)
{
    do {
        settle_waiting(check);
        follow_names(check);
    } while (!list_empty(&check->waiting));
}

void check_volume(struct check *check)
{
    check_supers(check);
    check_journals(check);
    claim_fixed_places(check);
    check_bitmaps(check);
    check_slots(check);
    check_groups(check);
    claim_refcounts(check);

    follow_names(check);
    sweep(check);
    follow_names(check);
    settle_doubts(check);
    salvage_unnamed(check);
    settle_doubts(check);

    check_names(check);
    check_dir_blocks(check);
    check_space(check);
    check_refcounts(check);
    check_counts(check);
    check_quotas(check);
}
