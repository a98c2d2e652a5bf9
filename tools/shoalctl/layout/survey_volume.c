#include "base/bits.h"
#include "format/blank.h"
#include "tools/shoalctl/layout/survey.h"

/* Free runs are counted by size: one block, and then each class four times the one before. */
enum {
    SIZE_CLASSES = 10
};

struct tally {
    uint64_t runs, blocks;
};

struct volume_survey {
    struct source *source;
    struct map *map;
    int err;

    unsigned slot; /* being looked at, as are the next two */
    struct tally groups, window;

    uint64_t run_start, run_end; /* the latest free run, which the next chunk may continue */
    uint64_t longest;
    struct tally free, classes[SIZE_CLASSES];
};

union block {
    struct disk_journal journal;
    struct disk_bitmap bitmap;
    struct disk_free_ring ring;
    struct disk_free_log log;
    uint64_t aligned;
};

static void count(struct tally *tally, uint64_t blocks)
{
    tally->runs++;
    tally->blocks += blocks;
}

static json_int_t bytes_of(uint64_t blocks)
{
    return (json_int_t)blocks * (json_int_t)BLOCK_BYTES;
}

/* Notes a failure, and says whether there was none. */
static bool succeeded(struct volume_survey *survey, int err)
{
    survey->err = survey->err ? survey->err : err;
    return !err;
}

static void each_run(struct volume_survey *survey, const struct disk_bitmap *bitmap,
                     void (*visit)(struct volume_survey *survey, uint64_t start, uint64_t blocks))
{
    for (uint64_t start, end = 0;
         (start = bits_find(bitmap->bits, end, CHUNK_BLOCKS, true)) < CHUNK_BLOCKS;) {
        end = bits_find(bitmap->bits, start, CHUNK_BLOCKS, false);
        visit(survey, get64(bitmap->chunk) * CHUNK_BLOCKS + start, end - start);
    }
}

/* ---- Slots */

static uint64_t area_start(const struct volume_survey *survey)
{
    return get64(survey->source->super.slot_start[survey->slot]);
}

static bool read_area(struct volume_survey *survey, unsigned area_block, union block *block)
{
    struct record_id id = area_id(survey->slot, area_start(survey), area_block);

    return succeeded(survey, source_record(survey->source, &id, block));
}

static void add_group(void *context, struct item item)
{
    struct volume_survey *survey = context;
    const struct disk_group_item *group = item.value;

    if (key_type(item.key) != KEY_GROUP)
        return;
    uint64_t blocks = group_dir_blocks_start(&survey->source->geometry, 0, get16(group->records)) +
                      get16(group->dir_blocks);
    map_add(survey->map, USE_INODES, survey->slot, group_key_start(item.key), blocks);
    count(&survey->groups, blocks);
}

static void add_to_window(struct volume_survey *survey, uint64_t start, uint64_t blocks)
{
    map_add(survey->map, USE_WINDOW, survey->slot, start, blocks);
    count(&survey->window, blocks);
}

static void add_free_log(struct volume_survey *survey)
{
    union block ring, block;

    if (!read_area(survey, AREA_FREE_RING, &ring))
        return;
    for (uint64_t head = get64(ring.ring.head), n = head; n < get64(ring.ring.tail); n++) {
        unsigned index = n % FREED_PER_BLOCK;
        if ((n == head || !index) &&
            !read_area(survey, AREA_FREE_LOG + n % FREE_LOG_ENTRIES / FREED_PER_BLOCK, &block))
            return;
        const struct disk_freed *freed = &block.log.entries[index];
        if (!(get32(freed->flags) & FREED_SHARED))
            add_to_window(survey, get64(freed->start), get32(freed->blocks));
    }
}

static json_t *survey_slot(struct volume_survey *survey)
{
    union block block;

    survey->groups = survey->window = (struct tally){0};
    map_add(survey->map, USE_JOURNAL, survey->slot, area_start(survey), AREA_BLOCKS);
    if (read_area(survey, AREA_JOURNAL, &block))
        for (unsigned i = 0; i < get32(block.journal.extent_count); i++)
            map_add(survey->map, USE_JOURNAL, survey->slot, get64(block.journal.extents[i].start),
                    get64(block.journal.extents[i].blocks));
    if (read_area(survey, AREA_GROUPS, &block))
        succeeded(survey, source_walk(survey->source, &block, 0, add_group, survey));
    for (unsigned index = 0; index < LOCAL_BITMAPS; index++)
        if (read_area(survey, AREA_LOCAL_BITMAPS + index, &block))
            each_run(survey, &block.bitmap, add_to_window);
    add_free_log(survey);
    return json_pack("{s:i, s:I, s:I, s:I}", "slot", survey->slot, "groups",
                     (json_int_t)survey->groups.runs, "group_bytes",
                     bytes_of(survey->groups.blocks), "window_bytes",
                     bytes_of(survey->window.blocks));
}

/* ---- Free space */

static uint64_t class_least(unsigned class)
{
    return UINT64_C(1) << 2 * class;
}

static void end_free_run(struct volume_survey *survey)
{
    uint64_t blocks = survey->run_end - survey->run_start;
    unsigned class = 0;

    if (!blocks)
        return;
    while (class + 1 < SIZE_CLASSES && blocks >= class_least(class + 1))
        class ++;
    count(&survey->classes[class], blocks);
    count(&survey->free, blocks);
    survey->longest = MAX(survey->longest, blocks);
    map_add(survey->map, USE_FREE, 0, survey->run_start, blocks);
}

static void add_free(struct volume_survey *survey, uint64_t start, uint64_t blocks)
{
    if (start != survey->run_end) {
        end_free_run(survey);
        survey->run_start = start;
    }
    survey->run_end = start + blocks;
}

static json_t *survey_free_space(struct volume_survey *survey)
{
    json_t *sizes = json_array();
    union block block;

    for (uint64_t chunk = 0; chunk < chunk_count(&survey->source->geometry); chunk++) {
        struct record_id id = bitmap_id(chunk);
        if (succeeded(survey, source_record(survey->source, &id, &block)))
            each_run(survey, &block.bitmap, add_free);
    }
    end_free_run(survey);
    for (unsigned class = 0; class < SIZE_CLASSES; class ++) {
        const struct tally *tally = &survey->classes[class];
        json_array_append_new(
            sizes, json_pack("{s:I, s:I, s:I}", "least_bytes", bytes_of(class_least(class)), "runs",
                             (json_int_t)tally->runs, "bytes", bytes_of(tally->blocks)));
    }
    return json_pack("{s:I, s:I, s:I, s:o}", "bytes", bytes_of(survey->free.blocks), "runs",
                     (json_int_t)survey->free.runs, "longest_bytes", bytes_of(survey->longest),
                     "sizes", sizes);
}

int survey_volume(struct source *source, struct map *map, json_t **volume)
{
    const struct geometry *geometry = &source->geometry;
    struct volume_survey survey = {.source = source, .map = map};
    json_t *slots = json_array();

    for (uint64_t block = 0, next; block < geometry->blocks;
         block = allocatable_end(geometry, next)) {
        next = allocatable_from(geometry, block);
        map_add(map, USE_FIXED, 0, block, next - block);
    }
    for (; survey.slot < geometry->slot_count; survey.slot++)
        json_array_append_new(slots, survey_slot(&survey));
    *volume = json_pack("{s:I, s:o, s:o}", "bytes", bytes_of(geometry->blocks), "slots", slots,
                        "free", survey_free_space(&survey));
    return survey.err;
}
