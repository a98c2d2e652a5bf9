#include "bench/workloads.h"

#define EXTRACT(tree) "mkdir \"" tree "\"; tar -xf \"$TARBALL\" -C \"" tree "\""
#define VERIFY(tree) "tar -df \"$TARBALL\" -C \"" tree "\""
#define LIST(tree) "ls -lR \"" tree "\" >/dev/null"
#define REMOVE(tree) "rm -rf \"" tree "\"; test ! -e \"" tree "\""

static const struct phase cycle[] = {
    {.name = "tar", .script = EXTRACT("$OWN")},
    {.name = "verify", .script = VERIFY("$NEIGHBOUR"), .untimed = true},
    {.name = "ls", .script = LIST("$OWN")},
    {.name = "rm", .script = REMOVE("$OWN")},
    {0},
};

/* GNU tar reads no file when it writes to /dev/null. */
static const struct phase readback[] = {
    {.name = "tar", .script = EXTRACT("$OWN"), .untimed = true},
    {.name = "read", .script = "tar -cf /dev/zero -C \"$OWN\" ."},
    {.name = "verify", .script = VERIFY("$NEIGHBOUR"), .untimed = true},
    {.name = "rm", .script = REMOVE("$OWN"), .untimed = true},
    {0},
};

/* Verifying between the timed phases would warm them, so it has a tree of its own. */
static const struct phase relay[] = {
    {.name = "tar", .script = EXTRACT("$WORK-1"), .only_node = 1, .stays_mounted = true},
    {.name = "ls", .script = LIST("$WORK-1"), .only_node = 2, .stays_mounted = true},
    {.name = "rm", .script = REMOVE("$WORK-1"), .only_node = 3},
    {.name = "tar again",
     .script = EXTRACT("$WORK-1"),
     .only_node = 1,
     .untimed = true,
     .stays_mounted = true},
    {.name = "verify",
     .script = VERIFY("$WORK-1") "; " REMOVE("$WORK-1"),
     .only_node = 2,
     .untimed = true},
    {0},
};

const struct workload workloads[] = {
    {"cycle", "tar x, cold ls -lR and rm -rf of a tree per node", 2, cycle},
    {"readback", "cold tar c of a tree per node", 1, readback},
    {"relay", "one node extracts, the next lists, a third removes; no remount", 1, relay},
    {0},
};
