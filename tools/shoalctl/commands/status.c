#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/shoalctl/device.h"
#include "tools/shoalctl/health.h"

enum {
    VERSION_COLUMN = 49
};

static void print_recovery(const json_t *recovery, const char *fencing)
{
    uint64_t node = number_at(recovery, "node"), by = number_at(recovery, "by");
    const char *step = text_at(recovery, "step"), *error = text_at(recovery, "error");

    printf("recovery  ");
    if (json_is_null(recovery))
        puts("none");
    else if (!*step)
        printf("node %" PRIu64 " is recovering node %" PRIu64 ", and its status says more\n", by,
               node);
    else if (!strcmp(step, "fencing") && !strcmp(fencing, "manual"))
        printf("once node %" PRIu64 " cannot write, run 'shoalctl fence --confirm' here\n", node);
    else if (!strcmp(step, "expiring"))
        printf("waiting out the lease of node %" PRIu64 "\n", node);
    else
        printf("%s node %" PRIu64 "\n", step, node);
    if (*error)
        printf("          the last try failed: %s\n", error);
}

static void print_member(const json_t *member, uint64_t self)
{
    const char *version = text_at(member, "version");
    char slot[24] = "-";

    if (json_is_integer(json_object_get(member, "slot")))
        snprintf(slot, sizeof(slot), "%" PRIu64, number_at(member, "slot"));
    int width = printf("%4" PRIu64 "  %4s  %-11s  %s%s", number_at(member, "node"), slot,
                       text_at(member, "state"), text_at(member, "host"),
                       number_at(member, "node") == self ? " (this node)" : "");
    printf("%*s  %s\n", MAX(VERSION_COLUMN - width, 0), "", *version ? version : "-");
}

static void print_versions(const json_t *status)
{
    const json_t *features = json_object_get(status, "feature_names");
    const json_t *members = json_object_get(status, "members");
    uint64_t protocol = number_at(status, "protocol");
    bool held_back = false;

    if (!protocol) {
        puts("protocol  1; this node's daemon is of shoal 0.1.0, and knows no versions");
        return;
    }
    printf("features ");
    for (size_t i = 0; i < json_array_size(features); i++)
        printf(" %s", json_string_value(json_array_get(features, i)));
    puts(json_array_size(features) ? "" : " none");
    for (size_t i = 0; i < json_array_size(members); i++)
        held_back |= number_at(json_array_get(members, i), "protocol") > protocol;
    printf("protocol  %" PRIu64 "%s\n", protocol,
           held_back ? ", while an older mount remains" : "");
}

static void print_paths(const json_t *status)
{
    const json_t *paths = json_object_get(status, "paths");

    if (*text_at(status, "fencing_error"))
        printf("warning   fencing is not safe: %s\n", text_at(status, "fencing_error"));
    for (size_t i = 0; i < json_array_size(paths); i++)
        printf("%-8s  %s: %s\n", i ? "" : "paths", text_at(json_array_get(paths, i), "name"),
               text_at(json_array_get(paths, i), "state"));
}

static void print_losses(const json_t *losses)
{
    const json_t *latest = json_object_get(losses, "latest");
    uint64_t count = number_at(losses, "count");

    for (size_t i = 0; i < json_array_size(latest); i++) {
        const json_t *loss = json_array_get(latest, i);
        time_t time = (time_t)number_at(loss, "time");
        char when[32];
        strftime(when, sizeof(when), "%F %T", localtime(&time));
        printf("%-8s  %s  %-6s  inode %" PRIu64 "  %s\n", i ? "" : "lost", when,
               text_at(loss, "lost"), number_at(loss, "inode"), text_at(loss, "path"));
    }
    if (count > json_array_size(latest))
        printf("%-8s  %" PRIu64 " in all: the daemon's log names them\n",
               json_array_size(latest) ? "" : "lost", count);
}

static void print_freeze(const json_t *status)
{
    const json_t *freeze = json_object_get(status, "freeze");

    if (json_is_object(freeze))
        printf("frozen    by node %" PRIu64 ": changes wait for 'shoalctl thaw'\n",
               number_at(freeze, "node"));
    if (json_is_true(json_object_get(status, "snapshot")))
        puts("snapshot  read-only, and outside the cluster");
}

static void print_status(json_t *status)
{
    json_t *space = json_object_get(status, "space"), *members = json_object_get(status, "members");

    printf("device    %s\n", text_at(status, "device"));
    printf("uuid      %s\n", text_at(status, "uuid"));
    if (*text_at(status, "label"))
        printf("label     %s\n", text_at(status, "label"));
    printf("space     %s used of %s, %s free\n", size_text(number_at(space, "used_bytes")).text,
           size_text(number_at(space, "bytes")).text,
           size_text(number_at(space, "free_bytes")).text);
    print_versions(status);
    printf("syncfs    %s\n", json_is_true(json_object_get(status, "syncfs"))
                                 ? "durable"
                                 : "not durable: use 'shoalctl sync'");
    printf("slots     %" PRIu64 "\n", number_at(status, "slots"));
    printf("quorum    %s\n",
           json_is_true(json_object_get(status, "quorum")) ? "yes" : "no: every call waits");
    printf("fencing   %s\n", text_at(status, "fencing"));
    print_recovery(json_object_get(status, "recovery"), text_at(status, "fencing"));
    print_freeze(status);
    print_paths(status);
    print_losses(json_object_get(status, "losses"));
    printf("\n%-*s  version\n", VERSION_COLUMN, "node  slot  state        host");
    for (size_t i = 0; i < json_array_size(members); i++)
        print_member(json_array_get(members, i), number_at(status, "node"));
}

static void print_verdict(json_t *answer)
{
    const json_t *problems = json_object_get(answer, "problems");

    printf("%s", text_at(answer, "verdict"));
    for (size_t i = 0; i < json_array_size(problems); i++)
        printf("%s %s", i ? ";" : ":", json_string_value(json_array_get(problems, i)));
    putchar('\n');
}

/* It exits by itself, since a monitor's codes mean other things to main. */
static _Noreturn void check(const struct invocation *invocation)
{
    static const char *const verdicts[] = {"OK", "WARNING", "CRITICAL", "UNKNOWN"};
    json_t *problems = json_array();
    struct health health = {0};
    char *directory = NULL;

    if (operand_directory(invocation, &directory))
        health_give_up(&health, -ENOTCONN);
    else
        health_take(directory, &health);
    enum verdict verdict = health_judge(&health, problems);
    int err = print_answer(invocation,
                           json_pack("{ss sb sb so}", "verdict", verdicts[verdict], "up", health.up,
                                     "waiting", health.waiting, "problems", problems),
                           print_verdict);
    health_free(&health);
    free(directory);
    exit(err || fflush(stdout) ? VERDICT_UNKNOWN : (int)verdict);
}

static int run(const struct invocation *invocation)
{
    json_t *status;
    char *directory;

    if (option_value(invocation, "check"))
        check(invocation);
    TRY(operand_directory(invocation, &directory));
    int err = control_ask(&(struct question){.path = directory, .command = "status"}, &status);
    free(directory);
    return err ? err : print_answer(invocation, status, print_status);
}

const struct command status_command = {
    .name = "status",
    .operands = "DIR|DEVICE",
    .summary = "the nodes, quorum, fencing, recovery and space",
    .options = {{"check", NULL, "print one line, and exit as a Nagios plugin does"}},
    .for_anyone = true,
    .run = run,
};
