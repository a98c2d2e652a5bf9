#include "bench/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "bench/shell.h"
#include "bench/workloads.h"
#include "format/format.h"

static const char usage[] =
    "Usage: shoal-bench [OPTION...]\n"
    "Times stock tools and bulk commands on several nodes at once, and counts what they cost.\n"
    "With neither --lab nor --dir it starts a lab of its own. It needs root on the nodes.\n"
    "\n"
    "Where:\n"
    "  --lab NAME          a running lab; its nodes are unmounted meanwhile\n"
    "  --dir DIR           the mount point, not mounted yet; %n stands for the node's number\n"
    "  --device DEVICE     what to mount there\n"
    "  --ssh HOST,...      the nodes, if not this machine\n"
    "  --node PREFIX       a node on which 'PREFIX COMMAND' runs a command; may be repeated\n"
    "  --format            ERASE the volume before each run, so that every run starts alike\n"
    "  --size SIZE         how much of the device to format (default: as the workload likes)\n"
    "  --drop-cache CMD    run on this machine before each phase, to empty the target's cache\n"
    "Another filesystem (commands see $DEVICE, $DIR, $OPTIONS, $NODE and $NODES):\n"
    "  --mount CMD, --umount CMD\n"
    "  --mkfs CMD          what --format runs, on the first node\n"
    "  --fsck CMD          run on the first node after each run\n"
    "What:\n"
    "  --tree TREE         standard, kernel, ports or any tarball (default: the workload's)\n"
    "  --generate FILES    a source-like tree instead, made from --seed NUMBER (default 1)\n"
    "  --workload NAME,... from the list below (default: cycle, and on shoal also bulk)\n"
    "  --nodes N,...       how many nodes take part (default: all, or 4 in its own lab)\n"
    "  -o OPTIONS          mount options\n"
    "  --variant OPTIONS   also measure with these further mount options; may be repeated\n"
    "  --rounds N          passes through the workload within a run\n"
    "  --scale N           the size of a workload that has a SCALE\n"
    "  --repeat N          runs, for the median and range (default 3)\n"
    "  --no-verify         do not compare what was extracted with the tarball\n"
    "  --timeout SECONDS   for any one step (default 3600)\n"
    "Output:\n"
    "  --json              JSON instead of the table\n"
    "  --report FILE.html  also write a page of charts; on shoal it implies --trace\n"
    "  --trace             trace shoal's disk commands, for plots and a rotating-disk model\n"
    "  --save-tree FILE    write the tree as a plain tarball, and do nothing else\n"
    "  --read-raw AT,BYTES print the rate of reading that much of --device, and do nothing else\n"
    "  -q, --quiet         show no progress\n"
    "  --help, --version\n"
    "\n"
    "Workloads:\n";

static const struct option long_options[] = {
    {"lab", required_argument, NULL, 'l'},      {"dir", required_argument, NULL, 'd'},
    {"device", required_argument, NULL, 'D'},   {"ssh", required_argument, NULL, 's'},
    {"node", required_argument, NULL, 'p'},     {"format", no_argument, NULL, 'F'},
    {"mount", required_argument, NULL, 'm'},    {"umount", required_argument, NULL, 'u'},
    {"mkfs", required_argument, NULL, 'f'},     {"fsck", required_argument, NULL, 'c'},
    {"tree", required_argument, NULL, 't'},     {"drop-cache", required_argument, NULL, 'C'},
    {"generate", required_argument, NULL, 'g'}, {"seed", required_argument, NULL, 'S'},
    {"workload", required_argument, NULL, 'w'}, {"nodes", required_argument, NULL, 'n'},
    {"variant", required_argument, NULL, 'v'},  {"rounds", required_argument, NULL, 'R'},
    {"repeat", required_argument, NULL, 'r'},   {"timeout", required_argument, NULL, 'T'},
    {"report", required_argument, NULL, 'H'},   {"save-tree", required_argument, NULL, 'W'},
    {"json", no_argument, NULL, 'j'},           {"trace", no_argument, NULL, 'x'},
    {"no-verify", no_argument, NULL, 'N'},      {"quiet", no_argument, NULL, 'q'},
    {"help", no_argument, NULL, 'h'},           {"size", required_argument, NULL, 'z'},
    {"scale", required_argument, NULL, 'k'},    {"read-raw", required_argument, NULL, 'a'},
    {"version", no_argument, NULL, 'V'},        {0},
};

static void print_help(void)
{
    fputs(usage, stdout);
    for (const struct workload *workload = workloads; workload->name; workload++)
        printf("  %-19s %s\n", workload->name, workload->summary);
}

static int parse_count(const char *option, const char *text, unsigned most, unsigned *count)
{
    uint64_t number;
    if (!parse_number(text, 1, most, &number))
        return fail(-EINVAL, "--%s takes a number from 1 to %u, not '%s'", option, most, text);
    *count = number;
    return 0;
}

static int check_room(unsigned count, unsigned most, const char *what)
{
    return count < most ? 0 : fail(-EINVAL, "at most %u %s are possible", most, what);
}

static int add_prefix(struct options *options, const char *prefix)
{
    TRY(check_room(options->prefix_count, MAX_NODES, "nodes"));
    options->prefixes[options->prefix_count++] = xstrdup(prefix);
    return 0;
}

static int add_host(struct options *options, const char *host)
{
    if (!*host)
        return fail(-EINVAL, "--ssh has an empty host name");
    char *word = shell_quote(host), *prefix = xformat("ssh -T -o BatchMode=yes -- %s", word);
    int error = add_prefix(options, prefix);
    free(prefix);
    free(word);
    return error;
}

static int add_workload(struct options *options, const char *name)
{
    TRY(check_room(options->workload_count, MAX_CHOICES, "workloads"));
    for (const struct workload *workload = workloads; workload->name; workload++) {
        if (strcmp(workload->name, name) == 0) {
            options->workloads[options->workload_count++] = workload;
            return 0;
        }
    }
    return fail(-EINVAL, "unknown workload '%s': --help lists them", name);
}

static int add_node_count(struct options *options, const char *text)
{
    TRY(check_room(options->node_count_count, MAX_CHOICES, "node counts"));
    return parse_count("nodes", text, MAX_NODES,
                       &options->node_counts[options->node_count_count++]);
}

static int add_each(struct options *options, const char *list,
                    int (*add)(struct options *options, const char *item))
{
    char *copy = xstrdup(list), *rest = copy;
    int error = 0;
    while (rest && !error)
        error = add(options, strsep(&rest, ","));
    free(copy);
    return error;
}

/* Where an option that only keeps its text does so, or NULL. */
static const char **text_option(struct options *options, int letter)
{
    const struct {
        int letter;
        const char **field;
    } fields[] = {
        {'l', &options->lab},
        {'d', &options->directory},
        {'D', &options->device},
        {'m', &options->commands.mount},
        {'u', &options->commands.unmount},
        {'f', &options->commands.format},
        {'c', &options->commands.check},
        {'C', &options->commands.drop_cache},
        {'t', &options->tree},
        {'o', &options->mount_options},
        {'H', &options->report},
        {'W', &options->save_tree},
        {'a', &options->read_raw},
    };
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        if (fields[i].letter == letter)
            return fields[i].field;
    }
    return NULL;
}

static int apply(struct options *options, int letter, const char *value)
{
    const char **field = text_option(options, letter);
    if (field) {
        *field = value;
        return 0;
    }
    switch (letter) {
    case 's':
        return add_each(options, value, add_host);
    case 'p':
        return add_prefix(options, value);
    case 'w':
        return add_each(options, value, add_workload);
    case 'n':
        return add_each(options, value, add_node_count);
    case 'v':
        TRY(check_room(options->variant_count - 1, MAX_CHOICES - 1, "variants"));
        options->variants[options->variant_count++] = value;
        return 0;
    case 'g':
        return parse_count("generate", value, 10000000, &options->generated_files);
    case 'S':
        return parse_count("seed", value, UINT32_MAX, &options->seed);
    case 'R':
        return parse_count("rounds", value, 1000, &options->rounds);
    case 'k':
        return parse_count("scale", value, 100000000, &options->scale);
    case 'z':
        if (!parse_size(value, &options->volume_bytes) || options->volume_bytes < MIN_VOLUME_BYTES)
            return fail(-EINVAL, "--size takes a size from 256M up, not '%s'", value);
        return 0;
    case 'r':
        return parse_count("repeat", value, 1000, &options->repeats);
    case 'T':
        return parse_count("timeout", value, 1000000, &options->timeout);
    case 'F':
        options->format = true;
        return 0;
    case 'j':
        options->json = true;
        return 0;
    case 'x':
        options->trace = true;
        return 0;
    case 'N':
        options->no_verify = true;
        return 0;
    case 'q':
        options->quiet = true;
        return 0;
    case 'h':
        print_help();
        exit(EXIT_SUCCESS);
    case 'V':
        puts("shoal-bench " SHOAL_VERSION);
        exit(EXIT_SUCCESS);
    default:
        return fail(-EINVAL, "see --help"); /* getopt has named the cause */
    }
}

static const char *find_conflict(const struct options *options)
{
    const struct fs_scripts *given = &options->commands;
    if (options->read_raw)
        return options->device ? NULL : "--read-raw needs --device";
    if (options->lab && options->directory)
        return "--lab and --dir exclude each other";
    if (!options->directory && (options->device || options->prefix_count || given->mount))
        return "--device, --ssh, --node and --mount need --dir";
    if (options->directory && options->directory[0] != '/')
        return "--dir needs an absolute path";
    if (options->directory && !options->device && !given->mount)
        return "--dir needs --device, or --mount and --umount";
    if (!given->mount != !given->unmount)
        return "--mount and --umount go together";
    if (given->format && options->directory && !options->format)
        return "--mkfs erases the volume: confirm that with --format";
    if (given->mount && options->format && !given->format)
        return "--format needs --mkfs on another filesystem";
    if (given->mount && options->trace)
        return "--trace works on shoal only, not with --mount";
    if (options->tree && options->generated_files)
        return "--tree and --generate exclude each other";
    return NULL;
}

static int check_workloads(const struct options *options)
{
    if (options->volume_bytes && !options->format)
        return fail(-EINVAL, "--size needs --format");
    for (unsigned i = 0; i < options->workload_count; i++) {
        const struct workload *workload = options->workloads[i];
        if (workload->volume_bytes && !options->format)
            return fail(-EINVAL, "the workload %s fills the volume, so it needs --format",
                        workload->name);
    }
    return 0;
}

/* One tree serves all of the workloads. */
static int choose_tree(struct options *options)
{
    if (options->tree)
        return 0;
    if (options->generated_files) {
        options->tree = "generated";
        return 0;
    }
    for (unsigned i = 0; i < options->workload_count; i++) {
        const char *usual = options->workloads[i]->tree;
        if (usual && options->tree && strcmp(usual, options->tree) != 0)
            return fail(-EINVAL, "these workloads use different trees: choose one with --tree");
        if (usual)
            options->tree = usual;
    }
    return options->tree || !options->save_tree ? 0 : fail(-EINVAL, "there is no tree to save");
}

int options_parse(struct options *options, int argc, char **argv)
{
    *options = (struct options){
        .seed = 1,
        .mount_options = "",
        .variants = {""},
        .variant_count = 1,
        .repeats = 3,
        .timeout = 3600,
    };
    for (int letter; (letter = getopt_long(argc, argv, "ho:q", long_options, NULL)) != -1;)
        TRY(apply(options, letter, optarg));
    if (optind < argc)
        return fail(-EINVAL, "unexpected argument '%s': see --help", argv[optind]);
    const char *conflict = find_conflict(options);
    if (conflict)
        return fail(-EINVAL, "%s", conflict);

    if (!options->workload_count)
        TRY(add_each(options, options->commands.mount ? "cycle" : "cycle,bulk", add_workload));
    options->format |= !options->lab && !options->directory;
    options->trace |= options->report && !options->commands.mount;
    TRY(check_workloads(options));
    return choose_tree(options);
}

void options_free(struct options *options)
{
    for (unsigned i = 0; i < options->prefix_count; i++)
        free(options->prefixes[i]);
}

unsigned options_most_nodes(const struct options *options)
{
    unsigned most = 0;
    for (unsigned i = 0; i < options->node_count_count; i++)
        most = MAX(most, options->node_counts[i]);
    return most;
}

char *join_options(const char *first, const char *second)
{
    return xformat("%s%s%s", first, *first && *second ? "," : "", second);
}
