#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "tools/shoalctl/command.h"
#include "tools/shoalctl/device.h"
#include "tools/shoalctl/layout/survey.h"

enum {
    USUAL_WORST = 10
};

static struct size_text size_at(const json_t *object, const char *key)
{
    return size_text(number_at(object, key));
}

static void print_count(const json_t *object, const char *key, const char *label)
{
    printf("%-22s %" PRIu64 "\n", label, number_at(object, key));
}

static void print_spread(const json_t *spread, const char *label)
{
    printf("%-22s mean %.2f, most %" PRIu64 "\n", label,
           json_real_value(json_object_get(spread, "mean")), number_at(spread, "max"));
}

static void print_tree(const json_t *tree)
{
    const json_t *directories = json_object_get(tree, "groups_per_directory");
    const json_t *files = json_object_get(tree, "extents_per_file"), *item;
    size_t i;

    printf("%-22s %" PRIu64 " (%s)\n", "files", number_at(tree, "files"),
           size_at(tree, "bytes").text);
    if (number_at(tree, "shared_bytes"))
        printf("%-22s %s\n", "shared", size_at(tree, "shared_bytes").text);
    print_count(tree, "directories", "directories");
    if (number_at(tree, "skipped"))
        print_count(tree, "skipped", "skipped");
    print_count(tree, "groups", "groups");
    print_count(tree, "inode_runs", "runs of inodes");
    print_count(tree, "extents", "extents");
    print_spread(directories, "groups per directory");
    print_spread(files, "extents per file");

    json_array_foreach (json_object_get(directories, "worst"), i, item) {
        if (!i)
            printf("\n%8s %10s %10s  %s\n", "groups", "runs", "entries", "directory");
        printf("%8" PRIu64 " %10" PRIu64 " %10" PRIu64 "  %s\n", number_at(item, "groups"),
               number_at(item, "inode_runs"), number_at(item, "entries"), text_at(item, "path"));
    }
    json_array_foreach (json_object_get(files, "worst"), i, item) {
        if (!i)
            printf("\n%8s %10s  %s\n", "extents", "size", "file");
        printf("%8" PRIu64 " %10s  %s\n", number_at(item, "extents"), size_at(item, "bytes").text,
               text_at(item, "path"));
    }
}

static void print_volume(const json_t *volume)
{
    const json_t *space = json_object_get(volume, "free"), *item;
    size_t i;

    printf("\n%8s %10s %10s %10s\n", "slot", "groups", "taking", "window");
    json_array_foreach (json_object_get(volume, "slots"), i, item)
        printf("%8zu %10" PRIu64 " %10s %10s\n", i, number_at(item, "groups"),
               size_at(item, "group_bytes").text, size_at(item, "window_bytes").text);

    printf("\n%s of %s is free outside windows, in %" PRIu64 " runs of at most %s\n",
           size_at(space, "bytes").text, size_at(volume, "bytes").text, number_at(space, "runs"),
           size_at(space, "longest_bytes").text);
    printf("%12s %10s %10s\n", "runs from", "number", "total");
    json_array_foreach (json_object_get(space, "sizes"), i, item)
        if (number_at(item, "runs"))
            printf("%12s %10" PRIu64 " %10s\n", size_at(item, "least_bytes").text,
                   number_at(item, "runs"), size_at(item, "bytes").text);
}

static void print_report(json_t *report)
{
    const json_t *volume = json_object_get(report, "volume");

    printf("%-22s %s\n", "path", text_at(report, "path"));
    print_tree(json_object_get(report, "tree"));
    if (json_is_object(volume))
        print_volume(volume);
    else
        puts("\nOnly root sees the slots and the free space.");
}

/* What could be read is printed even if something else could not. */
static int report_on(const struct invocation *invocation, struct source *source,
                     const struct source_object *top, const char *path)
{
    size_t most = option_value(invocation, "all") ? SIZE_MAX : USUAL_WORST;
    struct map *map = map_create(source->geometry.blocks);
    json_t *tree, *volume = json_null();
    int tree_err = survey_tree(source, top, path, most, map, &tree);
    int err = source->read ? survey_volume(source, map, &volume) : 0;
    char *shown = text_escape(path);
    json_t *report = json_pack("{s:s, s:o, s:o}", "path", shown, "tree", tree, "volume", volume);

    if (option_value(invocation, "svg")) {
        map_print_svg(stdout, map, report);
        json_decref(report);
    } else if (print_answer(invocation, report, print_report)) {
        err = -EIO;
    }
    free(shown);
    free(map);
    return tree_err ? tree_err : err;
}

static int run(const struct invocation *invocation)
{
    const char *where = invocation->operands[0], *path = invocation->operands[1];
    struct device_options options = operand_options(invocation, true);
    struct source_object top = BLANK_OBJECT;
    struct source *source;

    if (invocation->json && option_value(invocation, "svg"))
        return fail(MISUSE, "--json and --svg exclude each other");
    bool is_mount = operand_is_directory(invocation);
    TRY(is_mount ? source_open_mount(where, &source)
                 : source_open_device(where, &options, &source));

    if (!path || !*path)
        path = is_mount ? "." : "/";
    int err = source->find(source, path, &top);
    if (!err)
        err = report_on(invocation, source, &top, path);
    object_free(&top);
    source->close(source);
    return err;
}

const struct command layout_command = {
    .name = "layout",
    .operands = "DIR|DEVICE [PATH]",
    .summary = "how inodes, file data and free space lie on the disk",
    .options = {{"svg", NULL, "draw a map of the disk"},
                {"all", NULL, "list every directory and file, not only the ten worst"},
                DEVICE_OPTIONS},
    .for_anyone = true,
    .run = run,
};
