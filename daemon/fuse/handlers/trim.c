/* FITRIM, the ioctl of fstrim. */
#include <linux/fs.h>
#include <stdlib.h>

#include "daemon/fuse/handlers/ioctls.h"
#include "daemon/fuse/request/permissions.h"
#include "fs/maintenance.h"

/* It outlives a request whose caller is killed. */
struct fitrim {
    struct fs_trimming trimming;
    struct request *request; /* NULL from then on */
};

static struct fitrim *fitrim_of(struct fs_request *work)
{
    return container_of(work, struct fitrim, trimming.request);
}

static bool go_on(struct fs_request *work, const char *step, uint64_t done, uint64_t total)
{
    const struct request *request = fitrim_of(work)->request;

    return request && !request->requests->refusal;
}

static void abandon(struct signal_poll *poll)
{
    struct request *request = container_of(poll, struct request, poll);

    request->fitrim->request = NULL;
    request_fail(request, -EINTR);
}

static void answer(struct request *request, uint64_t bytes, int err)
{
    signal_poll_stop(&request->poll);
    ((struct fstrim_range *)ioctl_payload(request))->len = bytes;
    if (err)
        request_fail(request, err);
    else
        ioctl_send_payload(request);
}

static void trimmed(struct fs_request *work, int err)
{
    struct fitrim *fitrim = fitrim_of(work);

    if (fitrim->request)
        answer(fitrim->request, fitrim->trimming.bytes, err);
    free(fitrim);
}

static int check(struct request *request, const struct fstrim_range *range)
{
    if (!caller_is_administrator(request))
        return -EPERM;
    uint64_t blocks = get64(fs_super(request->kcache->env.fs)->blocks);
    return range->len < BLOCK_BYTES || range->start / BLOCK_BYTES >= blocks ? -EINVAL : 0;
}

static void start_trim(struct request *request)
{
    const struct fstrim_range *range = ioctl_payload(request);
    int err = check(request, range);

    if (err) {
        request_fail(request, err);
        return;
    }
    struct fitrim *fitrim = request->fitrim = xalloc(sizeof(*fitrim));
    fitrim->request = request;
    fitrim->trimming = (struct fs_trimming){
        .request = {.done = trimmed, .go_on = go_on},
        .minimum = MIN(range->minlen, CHUNK_BLOCKS * BLOCK_BYTES),
        .from = div_round_up(range->start, BLOCK_BYTES),
        .to = (range->start + MIN(range->len, UINT64_MAX - range->start)) / BLOCK_BYTES,
    };
    request->poll = (struct signal_poll){.pid = (pid_t)request->header.pid, .dying = abandon};
    signal_poll_start(&request->requests->poller, &request->poll);
    fs_trim(request->kcache->env.fs, &fitrim->trimming);
}

/* The operation only waits for the volume, which may be away. */
void on_fitrim(struct request *request)
{
    request_submit(request, run_getattr, start_trim);
}
