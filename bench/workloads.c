#include "bench/workloads.h"

#define OWN " \"$OWN\""
#define NEIGHBOUR " \"$NEIGHBOUR\""
#define SHARED(name) " \"$WORK-" name "\""

/* ---- The main job, and inode groups */

static const struct phase cycle[] = {
    {"tar", .script = "extract" OWN},
    {"verify", .script = "verify" NEIGHBOUR, .untimed = true},
    {"ls", .script = "list" OWN},
    {"rm", .script = "remove" OWN},
    {0},
};

/* The same six jobs, done both ways. Verifying also brings the access times up to date. */
static const struct phase stock_jobs[] = {
    {"tar x", .script = "extract" OWN},
    {"verify", "verify" NEIGHBOUR, .untimed = true},
    {"ls -lR", .script = "list" OWN},
    {"du -s", .script = "du -s" OWN},
    {"tar c", .script = "read_back" OWN},
    {"cp -a", .script = "cp -a" OWN OWN "-copy"},
    {"verify", "verify" NEIGHBOUR "-copy", .untimed = true},
    {"tidy", "remove" OWN "-copy", .untimed = true},
    {"rm -rf", .script = "remove" OWN},
    {0},
};

static const struct phase bulk_jobs[] = {
    {"unpack", .script = "mkdir" OWN "; shoalctl unpack \"$TARBALL\"" OWN},
    {"verify", "verify" NEIGHBOUR, .untimed = true},
    {"list", .script = "shoalctl list" OWN " >/dev/null"},
    {"du", .script = "shoalctl du" OWN},
    {"pack", .script = "report_rate shoalctl pack" OWN},
    {"(raw read)", .script = "read_raw" OWN},
    {"copy", .script = "shoalctl copy" OWN OWN "-copy"},
    {"verify", "verify" NEIGHBOUR "-copy", .untimed = true},
    {"tidy", "shoalctl remove" OWN "-copy", .untimed = true},
    {"remove", .script = "shoalctl remove" OWN "; test ! -e" OWN},
    {0},
};

/* Verifying between the timed phases would warm them, so it has a tree of its own. */
static const struct phase relay[] = {
    {"tar", "extract" SHARED("1"), .only_node = 1, .stays_mounted = true},
    {"ls", "list" SHARED("1"), .only_node = 2, .stays_mounted = true},
    {"rm", "remove" SHARED("1"), .only_node = 3},
    {"tar again", "extract" SHARED("1"), .only_node = 1, .untimed = true, .stays_mounted = true},
    {"verify", "verify" SHARED("1") "; remove" SHARED("1"), .only_node = 2, .untimed = true},
    {0},
};

static const struct phase full[] = {
    {"tar", .script = "fill_with_trees"},
    {"ls", .script = "list_and_count" OWN},
    {"rm", .script = "remove_and_count" OWN},
    {0},
};

/* ---- Aging */

#define MEASURE(label, tree)                                                                       \
    {label " ls", "list" SHARED(tree) "; report_groups" SHARED(tree), .only_node = 1},             \
    {                                                                                              \
        label " read", "read_back" SHARED(tree), .only_node = 1                                    \
    }

static const struct phase second_tree[] = {
    {"tar", "extract" SHARED("1"), .only_node = 1, .untimed = true},
    {"rm", "remove" SHARED("1"), .only_node = 1, .untimed = true},
    {"tar again", "extract" SHARED("1"), .only_node = 1, .untimed = true},
    {"ls one", "list_one" SHARED("1"), .only_node = 1},
    MEASURE("second", "1"),
    {0},
};

static const struct phase fresh_tree[] = {
    {"fresh tar", "extract" SHARED("first"), .only_node = 1},
    MEASURE("fresh", "first"),
    {0},
};

static const struct phase churn[] = {
    {"top up", "top_up", .untimed = true},
    {"thin", .script = "thin_out"},
    {0},
};

static const struct phase new_tree[] = {
    {"new tar", "extract" SHARED("new"), .only_node = 1},
    MEASURE("new", "new"),
    {"verify", "verify" SHARED("new") "; remove" SHARED("new"), .only_node = 2, .untimed = true},
    {"defrag", "defragment \"$DIR\"", .only_node = 1},
    {"later tar", "extract" SHARED("new"), .only_node = 1},
    MEASURE("later", "new"),
    {"verify", "verify" SHARED("first") "; verify" SHARED("new"), .only_node = 2, .untimed = true},
    {0},
};

static const struct phase pull[] = {
    {"pull", "pull" SHARED("first"), .untimed = true},
    {0},
};

static const struct phase old_and_new_trees[] = {
    MEASURE("aged", "first"),
    {"new tar", "extract" SHARED("new"), .only_node = 1},
    MEASURE("new", "new"),
    {"defrag", "defragment" SHARED("first"), .only_node = 1},
    MEASURE("later", "first"),
    {"verify", "verify" SHARED("first") "; verify" SHARED("new"), .only_node = 2, .untimed = true},
    {0},
};

/* ---- Directory placement */

static const struct phase directories_first[] = {
    {"tar", .script = "extract_directories_first" OWN},
    {"verify", .script = "verify" NEIGHBOUR, .untimed = true},
    {"ls", .script = "list" OWN},
    {"rm", .script = "remove" OWN},
    {0},
};

static const struct phase tops[] = {
    {"make", .script = "make_top_directories"},
    {"ls", .script = "list_and_count" OWN "-*"},
    {"rm", .script = "remove_and_count" OWN "-*"},
    {0},
};

/* ---- A growing directory */

static const struct phase batch[] = {
    {"batch", "create_batch $ROUND $((SCALE / ROUNDS))", .only_node = 1, .stays_mounted = true},
    {0},
};

static const struct phase grown_directory[] = {
    {"thin", "remove_each $((SCALE < 2000 ? 2 : SCALE / 1000))" SHARED("1"), .only_node = 1,
     .untimed = true, .stays_mounted = true},
    {"refill", "create_batch again 1000", .only_node = 1, .stays_mounted = true},
    {"unmount", "true", .untimed = true},
    {"lookup", "test -e" SHARED("1/again-00000500"), .only_node = 2},
    {"empty", "empty_directory", .only_node = 2},
    {0},
};

/* ---- A Squid cache */

static const struct phase spool[] = {
    {"make", "make_spool", .untimed = true},
    {"ls -R", "walk -R", "cache=1G", .stays_mounted = true},
    {"ls -R again", "walk -R", .stays_mounted = true},
    {"ls -lR", "walk -lR", .stays_mounted = true},
    {"ls -lR again", "walk -lR", .stays_mounted = true},
    {"stream", "stream_past_cache", .stays_mounted = true},
    {"ls -lR after", .script = "walk -lR"},
    {"small cache", "walk -lR", .options = "cache=64M"},
    {0},
};

/* ---- Clustering */

static const struct phase readback[] = {
    {"tar", "extract" OWN, .untimed = true}, {"read", .script = "read_back" OWN},
    {"raw", .script = "read_raw" OWN},       {"verify", "verify" NEIGHBOUR, .untimed = true},
    {"rm", "remove" OWN, .untimed = true},   {0},
};

static const struct phase streams[] = {
    {"write", .script = "write_streams"},
    {"read", "read_streams", .only_node = 1},
    {0},
};

/* ---- Space. The nodes stay mounted, and so keep their windows. */

static const struct phase holes[] = {
    {"fill", "fill_with_small" SHARED("1"), .only_node = 1, .stays_mounted = true},
    {"halve", "remove_each 2" SHARED("1"), .only_node = 2, .stays_mounted = true},
    {"refill", "fill_with_small" SHARED("2"), .only_node = 3},
    {"thin", "remove_each 10" SHARED("1"), .only_node = 1, .untimed = true},
    {"write", "time_writes" SHARED("3"), .only_node = 2},
    {0},
};

static const struct phase inodes[] = {
    {"one file", "fill_with_one" SHARED("1"), .only_node = 1},
    {"fill", "fill_with_empty" SHARED("2"), .only_node = 1, .stays_mounted = true},
    {"rm", "remove_and_count" SHARED("2"), .only_node = 2, .stays_mounted = true},
    {"one again", "fill_with_one" SHARED("1"), .only_node = 3},
    {0},
};

/* ---- Against the limits */

static const struct phase copies[] = {
    {"tar", "extract_copies", .only_node = 1},
    {"verify", "verify" SHARED("1/$SCALE"), .only_node = 2, .untimed = true},
    {"ls", "list" SHARED("1") "; report_copies", .only_node = 1},
    {"rm", "remove" SHARED("1") "; report_copies", .only_node = 1},
    {0},
};

static const struct phase one_directory[] = {
    {"create", .script = "create_side_by_side"},
    {0},
};

static const struct phase large_file[] = {
    {"write", "transfer write 1M 8 ${SCALE}M", .only_node = 1},
    {"read", "transfer read 1M 8 ${SCALE}M", .only_node = 1},
    {"random read", "transfer randread 4K 32 $((SCALE / 8))M", .only_node = 1},
    {"random write", "transfer randwrite 4K 32 $((SCALE / 8))M", .only_node = 1},
    {0},
};

static const struct phase synced_writes[] = {
    {"one writer", "append_durably 1", .only_node = 1},
    {"8 writers", "append_durably 8", .only_node = 1},
    {0},
};

static const struct phase usage[] = {
    {"df", .script = "df \"$DIR\""},
    {0},
};

/* ---- Virtual machines */

#define ON_LUN(job) "LUN " job, .script = "vm_job '" job "' \"$(vm_lun)\""
#define ON_IMAGE(format, job)                                                                      \
    format " " job, "vm_job '" job "' \"$(vm_image " format ")\"", .against = "LUN " job

static const struct phase vm_on_lun[] = {
    {ON_LUN("first writes")},
    {ON_LUN("write")},
    {ON_LUN("read")},
    {ON_LUN("random read")},
    {ON_LUN("random write")},
    {ON_LUN("flush")},
    {0},
};

static const struct phase vm_on_images[] = {
    {"create", "vm_create raw", .untimed = true},
    {ON_IMAGE("raw", "first writes")},
    {ON_IMAGE("raw", "write")},
    {ON_IMAGE("raw", "read")},
    {ON_IMAGE("raw", "random read")},
    {ON_IMAGE("raw", "random write")},
    {ON_IMAGE("raw", "flush")},
    {"verify", "vm_verify raw", .untimed = true},
    {"create", "vm_create qcow2", .untimed = true},
    {ON_IMAGE("qcow2", "first writes")},
    {ON_IMAGE("qcow2", "write")},
    {ON_IMAGE("qcow2", "read")},
    {ON_IMAGE("qcow2", "random read")},
    {ON_IMAGE("qcow2", "random write")},
    {ON_IMAGE("qcow2", "flush")},
    {"verify", "vm_verify qcow2", .untimed = true},
    {0},
};

const struct workload workloads[] = {
    {"cycle", "tar x, cold ls -lR and rm -rf of a tree per node", "standard", .rounds = 2,
     .each_round = cycle},
    {"bulk", "shoalctl unpack, list, du, pack, copy and remove of a tree per node", "standard",
     .rounds = 1, .is_bulk = true, .each_round = bulk_jobs},
    {"stock", "the same six jobs, by tar, ls, du, cp and rm", "standard", .rounds = 1,
     .each_round = stock_jobs},
    {"relay", "one node extracts, the next lists, a third removes; no remount", "standard",
     .rounds = 1, .each_round = relay},
    {"full", "the cycle, with as many trees as the volume holds", "standard", .rounds = 2,
     .volume_bytes = 512 * MIB, .each_round = full},
    {"scatter", "one directory and all data of a tree that took another's place", "standard",
     .before = second_tree},
    {"churn", "a new tree after random deletes and refills to 90%", "standard", .rounds = 5,
     .volume_bytes = GIB, .before = fresh_tree, .each_round = churn, .after = new_tree},
    {"history", "a tree after a replay of source-control-like updates", "standard", .rounds = 100,
     .before = fresh_tree, .each_round = pull, .after = old_and_new_trees},
    {"ports", "the cycle, on a tree of many small directories", "ports", .rounds = 1,
     .each_round = cycle},
    {"dirs-first", "the same, with every directory made before any file", "ports", .rounds = 1,
     .each_round = directories_first},
    {"tops", "SCALE (100) small top-level directories", .scale = 100, .before = tops},
    {"creates", "SCALE (5000) files made in one directory, a batch to a round", .rounds = 5,
     .scale = 5000, .each_round = batch, .after = grown_directory},
    {"spool", "repeated listings of SCALE (1572864) files, 384 to a directory",
     .scale = 64 * 64 * 384, .before = spool},
    {"readback", "cold tar c of a tree per node, and the device's raw rate", "standard",
     .rounds = 1, .each_round = readback},
    {"streams", "two files of SCALE (512) MiB written at once", .scale = 512, .before = streams},
    {"holes", "fill with small files, delete every other one, and refill",
     .volume_bytes = 256 * MIB, .before = holes},
    {"inodes", "one file as large as fits, before and after filling with empty files",
     .volume_bytes = 256 * MIB, .before = inodes},
    {"copies", "the cycle, on SCALE (1) trees, by one node while the others idle", "standard",
     .rounds = 1, .scale = 1, .each_round = copies},
    {"one-dir", "SCALE (20000) files made by all nodes in one directory", .scale = 20000,
     .before = one_directory},
    {"large", "sequential and random O_DIRECT on a file of SCALE (1024) MiB; needs fio",
     .scale = 1024, .before = large_file},
    {"fsync", "SCALE (1000) small appends with fsync, by one writer and by 8; needs fio",
     .scale = 1000, .before = synced_writes},
    {"vm", "raw and qcow2 disks of SCALE (1024) MiB, and the bare LUN; needs qemu-img",
     .scale = 1024, .bare = vm_on_lun, .before = vm_on_images},
    {"df", "mounting, and df", .rounds = 1, .each_round = usage},
    {0},
};
