#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "tools/shoalctl/bulk/links.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

struct usage {
    uint64_t inodes, bytes, apparent_bytes, shared_bytes;
    struct links links;
};

static int count_entry(const struct entry *entry, void *context)
{
    struct usage *usage = context;

    if (links_meet(&usage->links, &entry->status, ""))
        return 0;
    usage->inodes++;
    usage->bytes += (uint64_t)entry->status.st_blocks * S_BLKSIZE;
    usage->apparent_bytes += entry->status.st_size;
    usage->shared_bytes += MIN(entry->shared_bytes, (uint64_t)entry->status.st_blocks * S_BLKSIZE);
    return 0;
}

static void print_usage(json_t *answer)
{
    printf("%" PRIu64 "\t%s\n", div_round_up(number_at(answer, "bytes"), KIB),
           text_at(answer, "path"));
}

static void print_columns(json_t *answer)
{
    printf("%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%s\n",
           div_round_up(number_at(answer, "bytes"), KIB),
           div_round_up(number_at(answer, "exclusive_bytes"), KIB),
           number_at(answer, "shared_bytes") / KIB, text_at(answer, "path"));
}

/* A script gets the one line of du. */
static void print_for_terminal(json_t *answer)
{
    print_usage(answer);
    if (number_at(answer, "shared_bytes"))
        printf("%" PRIu64 "\tof that shared with other files\n",
               number_at(answer, "shared_bytes") / KIB);
}

static int run(const struct invocation *invocation)
{
    const char *top = invocation->operands[0];
    bool in_columns = option_value(invocation, "shared"), on_terminal = isatty(STDOUT_FILENO);
    unsigned flags = in_columns || on_terminal || invocation->json ? BULK_WITH_SHARING : 0;
    struct usage usage = {0};

    tally_show("counting");
    walk_tree(
        &(struct walk_plan){AT_FDCWD, top, top, flags, .visit = count_entry, .context = &usage});
    links_clear(&usage.links);

    int err = tally_end();
    if (usage.inodes)
        TRY(print_answer(invocation,
                         json_pack("{so sI sI sI sI sI}", "path", json_text(top), "bytes",
                                   (json_int_t)usage.bytes, "apparent_bytes",
                                   (json_int_t)usage.apparent_bytes, "inodes",
                                   (json_int_t)usage.inodes, "shared_bytes",
                                   (json_int_t)usage.shared_bytes, "exclusive_bytes",
                                   (json_int_t)(usage.bytes - usage.shared_bytes)),
                         in_columns    ? print_columns
                         : on_terminal ? print_for_terminal
                                       : print_usage));
    return err;
}

const struct command du_command = {
    .name = "du",
    .operands = "DIR",
    .summary = "print the KiB that a tree takes up, like du -s",
    .options = {{"shared", NULL,
                 "print three columns: all, exclusive, and shared with other files"}},
    .for_anyone = true,
    .run = run,
};
