#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "tools/shoalctl/layout/survey.h"

/* On a mount each level holds a descriptor. */
enum {
    DEEPEST = 512
};

/* A directory with its groups, inode runs and entries, or a file with its extents, bytes and
 * shared bytes. */
struct ranked {
    char *path;
    uint64_t figures[3];
};

struct ranking {
    struct ranked *at;
    size_t count, capacity;
    uint64_t sum, counted; /* of the first figure, over those where it is not 0 */
};

struct seen_key {
    struct hash_link link;
    uint64_t last_in; /* of a group: the directory that last had an entry there */
};

struct tree_survey {
    struct source *source;
    struct map *map;
    size_t most;
    int err;

    struct hash groups, directories;
    struct ranking scattered, fragmented;
    uint64_t files, others, skipped, bytes, shared_bytes;
    uint64_t inode_runs, last_ino;
};

static int worst_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;

    for (size_t i = 0; i < ARRAY_SIZE(a->figures); i++)
        if (a->figures[i] != b->figures[i])
            return a->figures[i] > b->figures[i] ? -1 : 1;
    return strcmp(a->path, b->path);
}

static void keep_worst(struct ranking *ranking, size_t most)
{
    if (ranking->count)
        qsort(ranking->at, ranking->count, sizeof(*ranking->at), worst_first);
    while (ranking->count > most)
        free(ranking->at[--ranking->count].path);
}

static void rank(struct ranking *ranking, size_t most, struct ranked ranked)
{
    ranking->sum += ranked.figures[0];
    ranking->counted += ranked.figures[0] > 0;
    ranking->at = xgrow(ranking->at, ranking->count, &ranking->capacity, sizeof(ranked));
    ranking->at[ranking->count++] = ranked;
    if (ranking->count / 2 > most)
        keep_worst(ranking, most);
}

static struct seen_key *see(struct hash *seen, uint64_t key)
{
    struct seen_key *seen_key = hash_find(seen, key, struct seen_key, link);

    if (!seen_key) {
        seen_key = xalloc(sizeof(*seen_key));
        hash_insert(seen, &seen_key->link, key);
    }
    return seen_key;
}

static void forget(struct hash *seen)
{
    hash_for_each (seen_key, seen, struct seen_key, link)
        free(seen_key);
    hash_destroy(seen);
}

static void note_inode(struct tree_survey *survey, uint64_t ino)
{
    see(&survey->groups, inode_group(ino));
    survey->inode_runs += ino != survey->last_ino + 1;
    survey->last_ino = ino;
}

static void measure_file(struct tree_survey *survey, const struct source_object *file,
                         const char *path)
{
    for (size_t i = 0; i < file->extents.count; i++)
        map_add(survey->map, USE_DATA, file->slot, file->extents.at[i].start,
                file->extents.at[i].blocks);
    survey->files++;
    survey->bytes += file->bytes;
    survey->shared_bytes += file->shared_bytes;
    rank(&survey->fragmented, survey->most,
         (struct ranked){xstrdup(path), {file->extents.count, file->bytes, file->shared_bytes}});
}

static void measure_directory(struct tree_survey *survey, const struct source_object *directory,
                              const char *path)
{
    const struct entries *entries = &directory->entries;
    uint64_t groups = 0, runs = 0;

    see(&survey->directories, directory->ino);
    for (size_t i = 0; i < entries->count; i++) {
        struct seen_key *group = see(&survey->groups, inode_group(entries->at[i].ino));
        groups += group->last_in != directory->ino;
        group->last_in = directory->ino;
        runs += !i || entries->at[i].ino != entries->at[i - 1].ino + 1;
    }
    rank(&survey->scattered, survey->most,
         (struct ranked){xstrdup(path), {groups, runs, entries->count}});
}

static void visit(struct tree_survey *survey, const struct source_object *object, const char *path,
                  unsigned depth);

static void visit_entry(struct tree_survey *survey, const struct source_object *directory,
                        const struct source_entry *entry, const char *path, unsigned depth)
{
    struct source_object object = BLANK_OBJECT;
    int err = depth > DEEPEST ? fail(-ELOOP, "%s is more than %d levels deep", entry->name, DEEPEST)
                              : survey->source->load(survey->source, directory, entry, &object);

    note_inode(survey, entry->ino);
    if (err || hash_find(&survey->directories, object.ino, struct seen_key, link))
        survey->skipped++;
    else
        visit(survey, &object, path, depth);
    if (!survey->err && err != -EACCES && err != -ENOENT && err != -EXDEV)
        survey->err = err;
    object_free(&object);
}

static void visit(struct tree_survey *survey, const struct source_object *object, const char *path,
                  unsigned depth)
{
    if (object->type == DT_REG)
        measure_file(survey, object, path);
    else if (object->type == DT_DIR)
        measure_directory(survey, object, path);
    else
        survey->others++;

    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    for (size_t i = 0; i < object->entries.count; i++) {
        const struct source_entry *entry = &object->entries.at[i];
        char *below = xformat("%s%s%s", path, slash, entry->name);
        visit_entry(survey, object, entry, below, depth + 1);
        free(below);
    }
}

static json_t *integer(uint64_t value)
{
    return json_integer((json_int_t)value);
}

/* Empties the ranking. `keys` name its figures, and end with NULL. */
static json_t *publish(struct ranking *ranking, size_t most, const char *const *keys)
{
    json_t *worst = json_array();

    keep_worst(ranking, most);
    for (size_t i = 0; i < ranking->count; i++) {
        char *path = text_escape(ranking->at[i].path);
        json_t *item = json_pack("{s:s}", "path", path);
        for (size_t j = 0; keys[j]; j++)
            json_object_set_new(item, keys[j], integer(ranking->at[i].figures[j]));
        json_array_append_new(worst, item);
        free(path);
    }
    json_t *result = json_pack(
        "{s:f, s:o, s:o}", "mean", (double)ranking->sum / (double)MAX(ranking->counted, 1), "max",
        integer(ranking->count ? ranking->at[0].figures[0] : 0), "worst", worst);
    keep_worst(ranking, 0);
    free(ranking->at);
    return result;
}

int survey_tree(struct source *source, const struct source_object *top, const char *path,
                size_t most, struct map *map, json_t **tree)
{
    static const char *const directory_keys[] = {"groups", "inode_runs", "entries", NULL};
    static const char *const file_keys[] = {"extents", "bytes", "shared_bytes", NULL};
    struct tree_survey survey = {.source = source, .map = map, .most = most};

    note_inode(&survey, top->ino);
    visit(&survey, top, path, 0);
    *tree = json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "files", integer(survey.files),
                      "directories", integer(survey.directories.count), "others",
                      integer(survey.others), "skipped", integer(survey.skipped), "bytes",
                      integer(survey.bytes), "groups", integer(survey.groups.count), "inode_runs",
                      integer(survey.inode_runs), "extents", integer(survey.fragmented.sum));
    json_object_set_new(*tree, "shared_bytes", integer(survey.shared_bytes));
    json_object_set_new(*tree, "groups_per_directory",
                        publish(&survey.scattered, most, directory_keys));
    json_object_set_new(*tree, "extents_per_file", publish(&survey.fragmented, most, file_keys));
    forget(&survey.groups);
    forget(&survey.directories);
    return survey.err;
}
