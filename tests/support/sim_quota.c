#include "tests/support/sim_quota.h"

#include <limits.h>
#include <stdio.h>

#include "tests/support/unit.h"

#define PATIENCE (600 * SECOND)

static void changed(struct fs_request *ended, int err)
{
    struct sim_quota_change *request = container_of(ended, struct sim_quota_change, change.request);

    request->finished = true;
    request->result = err;
}

void sim_start_quota_change(struct sim_node *node, struct sim_quota_change *request)
{
    request->change.request.done = changed;
    fs_change_quota(node->fs, &request->change);
}

static uint32_t change_quota(struct sim_node *node, struct fs_quota_change change)
{
    struct sim_quota_change request = {.change = change};

    sim_start_quota_change(node, &request);
    CHECK(sim_time_await(&node->cluster->time, &request.finished, PATIENCE));
    CHECK_EQUAL(request.result, 0);
    return request.change.number;
}

uint32_t sim_limit_tree(struct sim_node *node, struct fs_ref top, uint64_t blocks, uint64_t inodes)
{
    return change_quota(node, (struct fs_quota_change){
                                  .kind = QUOTA_PROJECT, .top = top, .most = {blocks, inodes}});
}

void sim_limit(struct sim_node *node, enum quota_kind kind, uint32_t number, uint64_t blocks,
               uint64_t inodes)
{
    change_quota(
        node, (struct fs_quota_change){.kind = kind, .number = number, .most = {blocks, inodes}});
}

struct lookup {
    struct fs_quota_report report;
    struct fs_quota quota;
    bool finished;
};

static void found(struct fs_quota_report *report, const struct fs_quota *quota)
{
    static char path[PATH_MAX];
    struct lookup *lookup = container_of(report, struct lookup, report);

    snprintf(path, sizeof(path), "%s", quota->path ? quota->path : "");
    lookup->quota = *quota;
    lookup->quota.path = path;
}

static void reported(struct fs_request *request, int err)
{
    CHECK_EQUAL(err, 0);
    container_of(request, struct lookup, report.request)->finished = true;
}

struct fs_quota sim_quota(struct sim_node *node, enum quota_kind kind, uint32_t number)
{
    struct lookup lookup = {.report = {.request.done = reported,
                                       .only_one = true,
                                       .kind = kind,
                                       .number = number,
                                       .found = found}};

    fs_report_quotas(node->fs, &lookup.report);
    CHECK(sim_time_await(&node->cluster->time, &lookup.finished, PATIENCE));
    return lookup.quota;
}
