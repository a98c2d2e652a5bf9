#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "tools/shoalctl/command.h"

#define LEAST_RATE (64 * KIB)

static struct size_text size_at(const json_t *answer, const char *key)
{
    return size_text(number_at(answer, key));
}

static void print_result(json_t *answer)
{
    bool dry_run = json_is_true(json_object_get(answer, "dry_run"));

    printf("files: %" PRIu64 ", with %s\n", number_at(answer, "files"),
           size_at(answer, "bytes").text);
    printf("%s: %s\n", dry_run ? "would move" : "moved", size_at(answer, "moved_bytes").text);
    printf("runs on the disk: %" PRIu64 " before, %s%" PRIu64 " after\n",
           number_at(answer, "runs_before"), dry_run ? "about " : "",
           number_at(answer, "runs_after"));
    if (json_object_get(answer, "scattered_free_bytes_before")) {
        printf("free space in runs of under 1 MiB: %s",
               size_at(answer, "scattered_free_bytes_before").text);
        if (!dry_run)
            printf(" before, %s after", size_at(answer, "scattered_free_bytes_after").text);
        putchar('\n');
    }
    if (number_at(answer, "shared_bytes"))
        printf("left in place, because clones share it: %s\n",
               size_at(answer, "shared_bytes").text);
    if (number_at(answer, "unplaced_bytes"))
        printf("left in place, for lack of long free runs: %s (%s)\n",
               size_at(answer, "unplaced_bytes").text,
               json_object_get(answer, "scattered_free_bytes_before")
                   ? "free some space first"
                   : "a defrag of the mount's root makes some");
}

static int run(const struct invocation *invocation)
{
    const char *path = invocation->operands[0], *rate_text = option_value(invocation, "rate");
    uint64_t rate = 0;
    struct stat status;
    json_t *answer;

    if (rate_text && (!parse_size(rate_text, &rate) || rate < LEAST_RATE || rate > INT64_MAX))
        return fail(MISUSE, "--rate takes a size of at least 64K, such as 50M, not '%s'",
                    rate_text);
    if (stat(path, &status))
        return fail(-errno, "cannot find %s: %m", path);
    TRY(ask_daemon(invocation,
                   json_pack("{sI sI sb}", "inode", (json_int_t)status.st_ino, "rate",
                             (json_int_t)rate, "dry_run",
                             option_value(invocation, "dry-run") != NULL),
                   &answer));

    uint64_t damaged = number_at(answer, "damaged");
    TRY(print_answer(invocation, answer, print_result));
    return damaged
               ? fail(DAMAGED,
                      "passed over %" PRIu64 " damaged or unreadable parts: see the daemon's log",
                      damaged)
               : 0;
}

const struct command defrag_command = {
    .name = "defrag",
    .operands = "PATH",
    .summary = "put a file's or a tree's data in order, or the whole volume's",
    .options = {{"dry-run", NULL, "only say what it would gain"},
                {"rate", "SIZE", "move at most this much in a second"}},
    .run = run,
};
