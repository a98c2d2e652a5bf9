#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/shoalctl/bulk/links.h"
#include "tools/shoalctl/bulk/pax.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

struct packing {
    const char *top;
    struct pax *pax;
    struct links links;
    struct stat output;
};

static int pack_entry(const struct entry *found, void *context)
{
    struct packing *packing = context;
    struct entry entry = *found;

    if (S_ISSOCK(entry.status.st_mode)) {
        tally_warning(packing->top, entry.path, "left out, since it is a socket");
    } else if (S_ISREG(entry.status.st_mode) && same_inode(&entry.status, &packing->output)) {
        tally_warning(packing->top, entry.path, "left out, since it is the archive itself");
    } else if (!entry.is_unreadable) {
        entry.link = links_meet(&packing->links, &entry.status, entry.path);
        return pax_add(packing->pax, &entry);
    }
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct packing packing = {.top = invocation->operands[0]};

    if (invocation->json)
        return fail(MISUSE, "pack prints the archive, so it has no --json");
    if (isatty(STDOUT_FILENO))
        return fail(MISUSE, "standard output is a terminal: send the archive to a file or a pipe");
    if (fstat(STDOUT_FILENO, &packing.output))
        return fail(-errno, "standard output: %m");

    int directory = open(packing.top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return fail(-errno, "%s: %m", packing.top);
    packing.pax = pax_open(STDOUT_FILENO);
    tally_show("packing");
    walk_tree(&(struct walk_plan){
        .directory = directory,
        .name = ".",
        .top = packing.top,
        .flags = BULK_WITH_TARGETS | BULK_WITH_ACLS | BULK_WITH_XATTRS | BULK_WITH_DATA,
        .wants_steady = true,
        .visit = pack_entry,
        .context = &packing,
    });
    pax_close(packing.pax);
    links_clear(&packing.links);
    close(directory);
    return tally_end();
}

const struct command pack_command = {
    .name = "pack",
    .operands = "DIR",
    .summary = "write a tree to standard output as a tar archive, like tar c",
    .for_anyone = true,
    .run = run,
};
