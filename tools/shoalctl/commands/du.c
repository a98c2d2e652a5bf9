#include <fcntl.h>
#include <inttypes.h>

#include "tools/shoalctl/bulk/links.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

struct usage {
    uint64_t inodes, bytes, apparent_bytes;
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
    return 0;
}

static void print_usage(json_t *answer)
{
    printf("%" PRIu64 "\t%s\n", div_round_up(number_at(answer, "bytes"), KIB),
           text_at(answer, "path"));
}

static int run(const struct invocation *invocation)
{
    const char *top = invocation->operands[0];
    struct usage usage = {0};

    tally_show("counting");
    walk_tree(&(struct walk_plan){AT_FDCWD, top, top, .visit = count_entry, .context = &usage});
    links_clear(&usage.links);

    int err = tally_end();
    if (usage.inodes)
        TRY(print_answer(invocation,
                         json_pack("{so sI sI sI}", "path", json_text(top), "bytes",
                                   (json_int_t)usage.bytes, "apparent_bytes",
                                   (json_int_t)usage.apparent_bytes, "inodes",
                                   (json_int_t)usage.inodes),
                         print_usage));
    return err;
}

const struct command du_command = {
    .name = "du",
    .operands = "DIR",
    .summary = "print the KiB that a tree takes up, like du -s",
    .for_anyone = true,
    .run = run,
};
