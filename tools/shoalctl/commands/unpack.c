#include "tools/shoalctl/bulk/archive.h"
#include "tools/shoalctl/bulk/maker.h"
#include "tools/shoalctl/bulk/tally.h"

static int make_member(const struct entry *entry, void *maker)
{
    maker_add(maker, entry);
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct maker *maker = maker_open(invocation->operands[1], LIKE_TAR);

    if (!maker)
        return -EIO;
    tally_show("unpacking");
    archive_visit(invocation->operands[0], make_member, maker);
    maker_close(maker);
    return tally_answer(invocation);
}

const struct command unpack_command = {
    .name = "unpack",
    .operands = "ARCHIVE DIR",
    .summary = "extract a tar archive, or standard input for -, like tar x",
    .for_anyone = true,
    .run = run,
};
