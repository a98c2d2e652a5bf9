/* The whole-cluster simulator. docs/testing.md says what it does and how to use it. */
#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/sim/world.h"

enum {
    CPU_SECONDS_FOR_A_RUN = 300
};

static const char usage[] =
    "Usage: simulate [OPTION]...\n"
    "Runs a simulated cluster for each seed in turn, and stops at the first that fails.\n"
    "  --seed N      the first seed (1)\n"
    "  --crashes N   go on until there have been this many (without it, one seed)\n"
    "  --keep-going  go on after a failure\n"
    "  --trace       show each call, fault and log line\n";

/* Shared with the process that does the runs, so that it outlasts any way of failing. */
struct campaign {
    uint64_t seed, crashes_wanted;
    struct tally tally;
};

static uint64_t crashes(const struct tally *tally)
{
    uint64_t sum = 0;

    for (unsigned activity = 0; activity < ACTIVITIES; activity++)
        sum += tally->crashes[activity];
    return sum;
}

static bool wants_more(const struct campaign *campaign)
{
    return crashes(&campaign->tally) < campaign->crashes_wanted;
}

static void run_seeds(struct campaign *campaign)
{
    /* Each mount and each replay takes megabytes, which the kernel would clear every time. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, GIB);
    do {
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS_FOR_A_RUN},
                  NULL);
        simulate(campaign->seed, &campaign->tally);
        campaign->seed++;
    } while (wants_more(campaign));
}

static bool seeds_pass(struct campaign *campaign)
{
    pid_t child = fork();
    int status;

    if (!child) {
        run_seeds(campaign);
        exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("simulate");
        exit(EXIT_FAILURE);
    }
    return !status;
}

static void print_tally(const struct tally *tally)
{
    printf("%" PRIu64 " runs passed: %" PRIu64 " calls and %" PRIu64 " steps in %" PRIu64
           " simulated seconds\n",
           tally->runs, tally->calls, tally->steps, tally->seconds);
    printf("%" PRIu64 " crashes: %" PRIu64 " at work, %" PRIu64 " in a recovery, %" PRIu64
           " in a mount, %" PRIu64 " in an unmount; %" PRIu64 " of them power cuts\n",
           crashes(tally), tally->crashes[WHILE_WORKING], tally->crashes[WHILE_RECOVERING],
           tally->crashes[WHILE_MOUNTING], tally->crashes[WHILE_UNMOUNTING], tally->power_cuts);
    printf("%" PRIu64 " other faults, which stopped %" PRIu64 " mounts\n", tally->other_faults,
           tally->evictions);
    printf("%" PRIu64 " mounts parked, and %" PRIu64 " successors lost nothing\n", tally->parkings,
           tally->resumptions);
    printf("digest %016" PRIx64 "\n", tally->digest);
}

static bool parse(int argc, char **argv, struct campaign *campaign, bool *keep_going)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'},
        {"crashes", required_argument, NULL, 'c'},
        {"keep-going", no_argument, NULL, 'k'},
        {"trace", no_argument, NULL, 't'},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        uint64_t *number = option == 's' ? &campaign->seed : &campaign->crashes_wanted;
        if (option == 'k')
            *keep_going = true;
        else if (option == 't')
            tracing = true;
        else if (option == '?' || !parse_number(optarg, 1, INT64_MAX, number))
            return false;
    }
    return optind == argc;
}

int main(int argc, char **argv)
{
    struct campaign *campaign =
        mmap(NULL, sizeof(*campaign), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bool keep_going = false, failed = false;

    assert(campaign != MAP_FAILED);
    campaign->seed = 1;
    if (!parse(argc, argv, campaign, &keep_going)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (!seeds_pass(campaign)) {
        printf("FAILED: seed %" PRIu64 "; to see it again: %s --seed %" PRIu64 " --trace\n",
               campaign->seed, argv[0], campaign->seed);
        campaign->seed++;
        failed = true;
        if (!keep_going || !wants_more(campaign))
            break;
    }
    print_tally(&campaign->tally);
    return failed;
}
