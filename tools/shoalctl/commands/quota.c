#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "control/mounts.h"
#include "format/quota.h"
#include "tools/shoalctl/bulk/owners.h"
#include "tools/shoalctl/command.h"

/* ---- The command line */

struct typed {
    char text[LOGIN_NAME_MAX];
};

/* An option's value without its quotes, in `copy`; NULL if the option was not given. */
static char *unquoted(const struct invocation *invocation, const char *option, struct typed *copy)
{
    const char *value = option_value(invocation, option);

    if (!value)
        return NULL;
    snprintf(copy->text, sizeof(copy->text), "%s", value);
    return text_unquote(copy->text);
}

/* As with setquota(8), k, M and G are powers of 1,000 here. */
static bool parse_count(const char *text, uint64_t *count)
{
    static const char units[] = "kmg";
    size_t digits = strspn(text, "0123456789.");
    const char *unit = text[digits] ? strchr(units, tolower((unsigned char)text[digits])) : NULL;
    char *end;

    if (!unit || text[digits + 1])
        return parse_number(text, 0, MAX_QUOTA, count);
    long double value = strtold(text, &end);
    for (const char *step = units; step <= unit; step++)
        value *= 1000;
    *count = (uint64_t)(MIN(value, MAX_QUOTA) + 0.5L);
    return digits && end == text + digits && value <= MAX_QUOTA && (*count || !value);
}

static int take_limit(const struct invocation *invocation, const char *option, json_t *arguments)
{
    struct typed copy;
    const char *text = unquoted(invocation, option, &copy);
    bool bytes = !strcmp(option, "bytes");
    uint64_t limit = 0;

    if (!text)
        return 0;
    if (strcasecmp(text, "none") != 0 && strcasecmp(text, "unlimited") != 0 &&
        (bytes ? !parse_size(text, &limit) || limit > MAX_QUOTA * BLOCK_BYTES
               : !parse_count(text, &limit)))
        return fail(MISUSE, "--%s takes %s, or none, but not '%s'", option,
                    bytes ? "a size of up to 4E, such as 100M or 1.5GiB"
                          : "a number such as 5000 or 10k",
                    text);
    json_object_set_new(arguments, option, json_integer((json_int_t)limit));
    return 0;
}

/* As with chown(1), a name comes before a number that is spelt the same. */
static int take_owner(const struct invocation *invocation, enum quota_kind kind, json_t *arguments)
{
    struct typed copy;
    const char *text = unquoted(invocation, quota_kind_word(kind), &copy);
    uint64_t number;

    if (!text)
        return 0;
    if (json_object_get(arguments, "kind"))
        return fail(MISUSE, "give --user or --group, not both");
    int64_t id = owner_id(kind == QUOTA_USER ? OWNER_USER : OWNER_GROUP, text,
                          parse_number(text, 0, UINT32_MAX - 1, &number) ? (int64_t)number : -1);
    if (id < 0)
        return fail(MISUSE, "'%s' is neither the name nor the number of a %s", text,
                    quota_kind_word(kind));
    json_object_set_new(arguments, "kind", json_string(quota_kind_word(kind)));
    json_object_set_new(arguments, "id", json_integer(id));
    return 0;
}

static int take_tree(const char *path, json_t *arguments)
{
    struct stat st;

    if (stat(path, &st))
        return fail(-errno, "%s: %m", path);
    if (!S_ISDIR(st.st_mode))
        return fail(-ENOTDIR, "%s is not a directory, so it heads no tree", path);
    json_object_set_new(arguments, "kind", json_string(quota_kind_word(QUOTA_PROJECT)));
    json_object_set_new(arguments, "inode", json_integer((json_int_t)st.st_ino));
    return 0;
}

/* ---- Reports */

static bool is_kind(const json_t *quota, enum quota_kind kind)
{
    return !strcmp(text_at(quota, "kind"), quota_kind_word(kind));
}

/* Gives each tree that lies within this mount of the volume its path there, unless it has one. */
static void add_paths(const struct mount_entry *mount, void *quotas)
{
    char *root = text_escape(strcmp(mount->root, "/") ? mount->root : "");
    char *target = text_escape(strcmp(mount->target, "/") ? mount->target : "");
    json_t *quota;
    size_t i;

    json_array_foreach ((json_t *)quotas, i, quota) {
        const char *path = text_at(quota, "volume_path");
        if (*text_at(quota, "path") || !*path || !has_prefix(path, root))
            continue;
        const char *rest = path + strlen(root);
        if (!*rest || *rest == '/')
            json_object_set_new(
                quota, "path",
                json_sprintf("%s%s", target, *target && !strcmp(rest, "/") ? "" : rest));
    }
    free(root);
    free(target);
}

/* Adds what only this host knows, and leaves out the quotas that were not asked for. */
static int complete(const char *path, const json_t *only, json_t *quotas)
{
    struct place place;

    for (size_t i = json_array_size(quotas); i--;) {
        json_t *quota = json_array_get(quotas, i);
        enum owner_kind kind = is_kind(quota, QUOTA_USER) ? OWNER_USER : OWNER_GROUP;
        if (json_object_get(only, "kind") &&
            (strcmp(text_at(only, "kind"), text_at(quota, "kind")) != 0 ||
             number_at(only, "id") != number_at(quota, "id")))
            json_array_remove(quotas, i);
        else if (is_kind(quota, QUOTA_PROJECT))
            json_object_set_new(quota, "path", json_null());
        else
            json_object_set_new(quota, "name", json_text(owner_name(kind, number_at(quota, "id"))));
    }
    TRY(place_identify(path, &place));
    mounts_visit("self", place.dev, add_paths, quotas);
    return 0;
}

static void print_usage(const json_t *quota, const char *used_key, const char *limit_key)
{
    uint64_t used = number_at(quota, used_key), limit = number_at(quota, limit_key);
    uint64_t figures[] = {used, limit};

    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        if (i && !limit)
            printf(" %11s", "-");
        else if (has_prefix(used_key, "bytes"))
            printf(" %11s", size_text(figures[i]).text);
        else
            printf(" %11" PRIu64, figures[i]);
    }
    if (limit)
        printf(" %4.0f%%", 100.0 * (double)used / (double)limit);
    else
        printf(" %5s", "-");
}

static void print_report(json_t *answer)
{
    json_t *quotas = json_object_get(answer, "quotas"), *quota;
    size_t i;

    if (!json_array_size(quotas)) {
        puts("no quotas");
        return;
    }
    printf("%-5s %11s %11s %5s %11s %11s %5s  %s\n", "KIND", "USED", "LIMIT", "USE%", "INODES",
           "LIMIT", "USE%", "NAME");
    json_array_foreach (quotas, i, quota) {
        const char *name = text_at(quota, is_kind(quota, QUOTA_PROJECT) ? "path" : "name");
        printf("%-5s", text_at(quota, "kind"));
        print_usage(quota, "bytes_used", "bytes_limit");
        print_usage(quota, "inodes_used", "inodes_limit");
        if (*name)
            printf("  %s", name);
        else if (*text_at(quota, "volume_path"))
            printf("  %s of the volume", text_at(quota, "volume_path"));
        else
            printf("  %" PRIu64, number_at(quota, "id"));
        puts(json_is_true(json_object_get(quota, "counting")) ? " (still counting)" : "");
    }
    if (json_is_true(json_object_get(answer, "truncated")))
        puts("and more, which root can list");
}

/* `only` may name one quota. */
static int report(const struct invocation *invocation, const char *path, const json_t *only)
{
    struct question question = {path, "quotas", json_deep_copy(only), NULL};
    json_t *answer;

    json_object_set_new(question.arguments, "wait", json_true());
    TRY(control_ask(&question, &answer));
    int err = complete(path, only, json_object_get(answer, "quotas"));
    if (err) {
        json_decref(answer);
        return err;
    }
    return print_answer(invocation, answer, print_report);
}

/* ---- Changes */

static void show_progress(json_t *progress)
{
    fputs(ERASE_LINE, stderr);
    if (number_at(progress, "total"))
        fprintf(stderr, "counted %" PRIu64 " inodes", number_at(progress, "done"));
    else
        fputs(text_at(progress, "step"), stderr);
}

static void print_removal(json_t *answer)
{
    puts("the quota is removed");
}

static int change(const struct invocation *invocation, const char *path, json_t *arguments,
                  bool removes)
{
    struct question question = {path, "quota", NULL, isatty(STDERR_FILENO) ? show_progress : NULL};
    json_t *changed;

    if (geteuid())
        return fail(-EPERM, "only root may change a quota");
    if (!json_object_get(arguments, "kind"))
        TRY(take_tree(path, arguments));
    question.arguments = json_incref(arguments);
    TRY(control_ask(&question, &changed));
    if (removes)
        return print_answer(invocation, changed, print_removal);
    int err = report(invocation, path, changed);
    json_decref(changed);
    return err;
}

static int run_action(const struct invocation *invocation, json_t *arguments)
{
    const char *action = invocation->operands[0], *path = invocation->operands[1];
    bool sets = !strcasecmp(action, "set"), removes = !strcasecmp(action, "remove");

    if (!sets && !removes && strcasecmp(action, "report") != 0)
        return fail(MISUSE, "quota takes set, report or remove, not '%s'", action);
    TRY(take_limit(invocation, "bytes", arguments));
    TRY(take_limit(invocation, "inodes", arguments));
    if (sets != (json_object_size(arguments) > 0))
        return fail(MISUSE, sets ? "quota set needs --bytes or --inodes"
                                 : "only quota set takes --bytes and --inodes");
    TRY(take_owner(invocation, QUOTA_USER, arguments));
    TRY(take_owner(invocation, QUOTA_GROUP, arguments));
    if (!sets && !removes)
        return report(invocation, path ? path : ".", arguments);
    if (!path)
        return fail(MISUSE, "quota %s needs a PATH: the tree, or any directory of the volume",
                    action);
    if (removes) {
        json_object_set_new(arguments, "bytes", json_integer(0));
        json_object_set_new(arguments, "inodes", json_integer(0));
    }
    return change(invocation, path, arguments, removes);
}

static int run(const struct invocation *invocation)
{
    json_t *arguments = json_object();
    int err = run_action(invocation, arguments);

    json_decref(arguments);
    return err;
}

const struct command quota_command = {
    .name = "quota",
    .operands = "set|report|remove [PATH]",
    .summary = "limit the space and the inodes of the tree at PATH, of a user or of a group",
    .options =
        {
            {"bytes", "SIZE", "the most space, or none"},
            {"inodes", "N", "the most files and directories, or none"},
            {"user", "USER", "a name or a number: limit that user, on the whole volume"},
            {"group", "GROUP", "likewise for a group"},
        },
    .for_anyone = true,
    .run = run,
};
