#include "control/bulk.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/mounts.h"

enum {
    /* Batches start short, and stay so without data, so that the two sides soon work together. */
    FIRST_WALK_BYTES = 256 << 10,
    MOST_CHANGES = 1024,
};

/* Two buffers in a memfd, and the call that is under way on one of them. */
struct channel {
    char *memory;
    size_t buffer_bytes;
    bool usable;

    unsigned long command;
    struct bulk_call call;
    int err;
    pthread_t thread;
    bool threaded;
};

/* A memfd is subject to the limit on the size of files, and passing that would raise a signal. */
static int create_memfd(int directory, size_t bytes)
{
    struct stat st;
    struct rlimit limit;

    if (fstat(directory, &st) || !mounts_of(st.st_dev) || getrlimit(RLIMIT_FSIZE, &limit) ||
        limit.rlim_cur < bytes)
        return -1;
    int fd = memfd_create("shoal-batch", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)bytes)) {
        close(fd);
        return -1;
    }
    return fd;
}

static void channel_open(struct channel *channel, int directory, unsigned long command,
                         size_t buffer_bytes)
{
    int fd = create_memfd(directory, 2 * buffer_bytes);
    void *memory = mmap(NULL, 2 * buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    *channel = (struct channel){
        .memory = memory == MAP_FAILED ? xalloc_raw(2 * buffer_bytes) : memory,
        .buffer_bytes = buffer_bytes,
        .usable = memory != MAP_FAILED,
        .command = command,
        .call = {.directory = directory, .memfd = memory == MAP_FAILED ? -1 : fd},
    };
    if (!channel->usable && fd >= 0)
        close(fd);
}

static void *make_call(void *context)
{
    struct channel *channel = context;

    channel->err = ioctl(channel->call.directory, channel->command, &channel->call) ? -errno : 0;
    return NULL;
}

/* Signals go to the caller's threads, since they would not interrupt the call anyway. */
static void channel_start(struct channel *channel, size_t offset, size_t bytes, bool in_background)
{
    sigset_t all, former;

    channel->call.offset = offset;
    channel->call.bytes = bytes;
    if (in_background) {
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &former);
        channel->threaded = !pthread_create(&channel->thread, NULL, make_call, channel);
        pthread_sigmask(SIG_SETMASK, &former, NULL);
    }
    if (!channel->threaded)
        make_call(channel);
}

static int channel_wait(struct channel *channel)
{
    if (channel->threaded)
        pthread_join(channel->thread, NULL);
    channel->threaded = false;
    return channel->err;
}

static void channel_close(struct channel *channel)
{
    channel_wait(channel);
    if (channel->call.memfd < 0) {
        free(channel->memory);
        return;
    }
    munmap(channel->memory, 2 * channel->buffer_bytes);
    close(channel->call.memfd);
}

static size_t other_buffer(const struct channel *channel, size_t offset)
{
    return offset ? 0 : channel->buffer_bytes;
}

/* ---- Walking */

struct bulk_walk {
    struct channel channel;
    size_t next, end; /* the entries at hand */
    bool ended;       /* no batch follows them */
};

/* Each batch goes on from the cursors in one buffer, and fills the other. */
static void walk_start(struct channel *channel, size_t bytes, bool in_background)
{
    channel->call.cursors = channel->call.offset;
    channel_start(channel, other_buffer(channel, channel->call.offset), bytes, in_background);
}

/* Takes the entries of the batch that is under way, and starts the next. A batch can be repeated,
 * which carries a walk over a restart of the daemon. */
static int walk_advance(struct bulk_walk *walk)
{
    struct channel *channel = &walk->channel;

    walk->ended = true;
    if (channel_wait(channel) == -EIO)
        make_call(channel);
    TRY(channel->err);

    const struct bulk_cursors *cursors = (void *)(channel->memory + channel->call.offset);
    walk->next = channel->call.offset + sizeof(*cursors);
    walk->end = walk->next + channel->call.done_bytes;
    walk->ended = cursors->yielding.ended;
    if (!walk->ended)
        walk_start(channel, MIN(2 * (size_t)channel->call.bytes, channel->buffer_bytes), true);
    return 0;
}

struct bulk_walk *bulk_walk_open(int directory, unsigned flags)
{
    struct bulk_walk *walk = xalloc(sizeof(*walk));
    size_t room = flags & BULK_WITH_DATA ? BULK_MAX_WALK_BYTES : FIRST_WALK_BYTES;

    channel_open(&walk->channel, directory, BULK_WALK_IOCTL, room);
    if (walk->channel.usable) {
        walk->channel.call.walk_flags = flags;
        walk_start(&walk->channel, FIRST_WALK_BYTES, false);
        if (!walk_advance(walk))
            return walk;
    }
    bulk_walk_close(walk);
    return NULL;
}

int bulk_walk_next(struct bulk_walk *walk, const struct bulk_entry **entry)
{
    *entry = NULL;
    while (walk->next == walk->end && !walk->ended)
        TRY(walk_advance(walk));
    if (walk->next < walk->end) {
        *entry = (const void *)(walk->channel.memory + walk->next);
        walk->next += bulk_entry_bytes(*entry);
    }
    return 0;
}

void bulk_walk_close(struct bulk_walk *walk)
{
    channel_close(&walk->channel);
    free(walk);
}

/* ---- Changing */

struct bulk_queue {
    struct channel channel;
    bulk_fallback *fallback;
    void *context;

    size_t start, end;      /* the entries that are being queued */
    size_t next, sent_end;  /* those of the other buffer that have yet to be made */
    size_t window;          /* so many bytes are sent at once, but at least one entry */
    size_t entries, skips;  /* how many are queued; how many are not even offered to the daemon */
    size_t declined_in_row; /* batches that achieved nothing */
    bool has_failed;        /* a batch has met EIO */
};

static struct bulk_entry *entry_at(const struct bulk_queue *queue, size_t offset)
{
    return (void *)(queue->channel.memory + offset);
}

static void fall_back(struct bulk_queue *queue, bool begun)
{
    const struct bulk_entry *entry = entry_at(queue, queue->next);

    queue->next += bulk_entry_bytes(entry);
    queue->fallback(entry, begun, queue->context);
}

/* Leaves a batch under way, unless no sent entry is left. */
static void offer(struct bulk_queue *queue, bool in_background)
{
    while (queue->next < queue->sent_end && (queue->skips || !queue->channel.usable)) {
        queue->skips -= queue->skips > 0;
        fall_back(queue, false);
    }

    size_t end = queue->next;
    while (end < queue->sent_end && end - queue->next <= queue->window)
        end += bulk_entry_bytes(entry_at(queue, end));
    if (end > queue->next)
        channel_start(&queue->channel, queue->next, end - queue->next, in_background);
}

/* The daemon copies all that it is offered. So the offers shrink after a decline, and become rare
 * while they achieve nothing, which keeps their cost below that of the ordinary calls. */
static void take_result(struct bulk_queue *queue)
{
    enum {
        FREE_DECLINES = 2,
        MOST_DOUBLINGS = 8
    };
    const struct bulk_call *call = &queue->channel.call;
    int err = channel_wait(&queue->channel);

    queue->has_failed |= err ? err == -EIO : call->error == EIO;
    if (err) {
        queue->channel.usable = false;
        return;
    }
    queue->next += call->done_bytes;
    queue->declined_in_row = call->done_bytes ? 0 : queue->declined_in_row + 1;
    queue->window = call->error ? 2 * (size_t)call->done_bytes + 16 * KIB
                                : MIN(2 * queue->window, BULK_MAX_BYTES);
    if (queue->declined_in_row > FREE_DECLINES)
        queue->skips = (size_t)1 << MIN(queue->declined_in_row - FREE_DECLINES, MOST_DOUBLINGS);
    if (call->error)
        fall_back(queue, call->begun);
}

static void finish_sent(struct bulk_queue *queue)
{
    while (queue->next < queue->sent_end) {
        take_result(queue);
        offer(queue, false);
    }
}

static void send_queued(struct bulk_queue *queue, bool in_background)
{
    finish_sent(queue);
    queue->next = queue->start;
    queue->sent_end = queue->end;
    queue->start = queue->end = other_buffer(&queue->channel, queue->start);
    queue->entries = 0;
    offer(queue, in_background);
}

struct bulk_queue *bulk_queue_open(int directory, bulk_fallback *fallback, void *context)
{
    struct bulk_queue *queue = xalloc(sizeof(*queue));

    *queue =
        (struct bulk_queue){.fallback = fallback, .context = context, .window = BULK_MAX_BYTES};
    channel_open(&queue->channel, directory, BULK_CHANGE_IOCTL, BULK_MAX_BYTES);
    return queue;
}

struct bulk_entry *bulk_queue_reserve(struct bulk_queue *queue, const struct bulk_entry *head,
                                      const char *path)
{
    struct bulk_entry whole = *head;
    size_t path_bytes = strlen(path) + 1;

    whole.path_bytes = MIN(path_bytes, BULK_MAX_BYTES);
    size_t bytes = bulk_entry_bytes(&whole);
    if (bytes > BULK_MAX_BYTES)
        return NULL;
    if (queue->entries == MOST_CHANGES || queue->end - queue->start + bytes > BULK_MAX_BYTES)
        send_queued(queue, true);

    struct bulk_entry *entry = entry_at(queue, queue->end);
    *entry = whole;
    memcpy(bulk_path(entry), path, path_bytes);
    return entry;
}

void bulk_queue_commit(struct bulk_queue *queue)
{
    queue->end += bulk_entry_bytes(entry_at(queue, queue->end));
    queue->entries++;
}

void bulk_queue_flush(struct bulk_queue *queue)
{
    send_queued(queue, false);
    finish_sent(queue);
}

int bulk_queue_close(struct bulk_queue *queue)
{
    int err = queue->has_failed ? -EIO : 0;

    channel_close(&queue->channel);
    free(queue);
    return err;
}
