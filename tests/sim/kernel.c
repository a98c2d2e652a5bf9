#include "tests/sim/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "store/store.h"

#define LEASE_CHECK_INTERVAL (100 * MILLISECOND)

struct page_request {
    struct list link;
    struct kernel *kernel;
    struct transfer transfer;
    struct op op;
    bool locks_page;
    struct fs_read read;
    struct fs_write write;
    uint8_t bytes[BLOCK_BYTES];
};

/* A worker thread in the middle of a notification. */
struct dropper {
    struct list link;
    struct sleeper thread;
    struct kernel *kernel;
    struct page_drop *drop;
    uint64_t page;
    bool in_range, laundering;
};

static struct clock *clock_of(const struct kernel *kernel)
{
    return &kernel->host->node->clock.clock;
}

static void run_soon(struct kernel *kernel, struct timer *timer)
{
    timer_start_within(clock_of(kernel), timer,
                       draw_scaled(kernel->host->world, 2 * MILLISECOND, 8));
}

static void sleep_on_pages(struct kernel *kernel, struct sleeper *thread)
{
    list_move_to_end(&kernel->sleepers, &thread->link);
}

static void wake_sleepers(struct kernel *kernel)
{
    for (struct sleeper *thread; (thread = list_pop(&kernel->sleepers, struct sleeper, link));)
        run_soon(kernel, &thread->timer);
}

/* ---- Requests, as daemon/fuse/handlers/data.c serves them */

static struct kernel_page *page_of(const struct page_request *request)
{
    return &request->kernel->pages[request->transfer.range.start / BLOCK_BYTES];
}

static void answer(struct page_request *request, int err)
{
    struct kernel *kernel = request->kernel;
    struct kernel_page *page = page_of(request);
    enum transfer_kind kind = request->transfer.kind;
    struct waiter *writer = kind == TRANSFER_WRITE ? kernel->writer : NULL;

    REQUIRE(!err || request->op.store->stopped || host_is_impaired(kernel->host) ||
                kernel->host->dead,
            "node %u cannot transfer a page: %s", kernel->host->node->id, strerror(-err));
    kernel->write_failed |= err && kind != TRANSFER_READ;
    kernel->cached |= kind != TRANSFER_WRITEBACK;
    if (kind == TRANSFER_READ && !err) {
        assert(request->read.segment_count == 1);
        memcpy(page->bytes, request->read.segments[0].iov_base, BLOCK_BYTES);
        page->valid = true;
    }
    if (kind == TRANSFER_WRITEBACK)
        page->in_writeback = false;
    else if (request->locks_page)
        page->locked = false;
    wake_sleepers(kernel);
    transfer_end(&request->transfer);
    list_remove(&request->link);
    free(request);
    if (writer) {
        kernel->writer = NULL;
        writer->resume(writer);
    }
}

static void save(struct page_request *request)
{
    pages_save(&request->kernel->file, request->write.offset, request->bytes, BLOCK_BYTES);
    answer(request, 0);
}

static int run_request(struct op *op, struct txn *txn)
{
    struct page_request *request = container_of(op, struct page_request, op);
    struct file_pages *file = &request->kernel->file;

    TRY(pages_await_merge(file, txn));
    if (request->transfer.kind != TRANSFER_READ)
        return fs_write(txn, file->ref, &request->write);
    TRY(transfer_await_writes(&request->transfer, txn));
    return fs_read(txn, file->ref, &request->read);
}

static void request_ran(struct op *op, int err)
{
    struct page_request *request = container_of(op, struct page_request, op);

    if (request->transfer.cancelled)
        save(request);
    else
        answer(request, err);
}

static void serve(struct page_request *request)
{
    struct kernel *kernel = request->kernel;

    list_move_to_end(&kernel->served, &request->link);
    if (request->transfer.kind == TRANSFER_WRITEBACK && pages_must_save(&kernel->file)) {
        save(request);
        return;
    }
    transfer_begin(&kernel->file, &request->transfer);
    fs_submit(kernel->cache.fs, &request->op);
}

static void serve_queued(struct timer *timer)
{
    struct kernel *kernel = container_of(timer, struct kernel, delivery);

    for (struct page_request *next; (next = list_pop(&kernel->queued, struct page_request, link));)
        serve(next);
}

static void send(struct kernel *kernel, enum transfer_kind kind, uint64_t offset, size_t length)
{
    struct page_request *request = xalloc(sizeof(*request));

    *request = (struct page_request){
        .kernel = kernel,
        .transfer = {.kind = kind, .range = {offset, offset + length}, .op = &request->op},
        .op = {.run = run_request, .done = request_ran},
        .read = {.offset = offset, .length = length, .flags = FS_IO_NOATIME},
        .write = {.offset = offset,
                  .data = request->bytes,
                  .length = length,
                  .flags = kind == TRANSFER_WRITEBACK ? FS_IO_WRITEBACK : 0},
    };

    struct kernel_page *page = page_of(request);
    memcpy(request->bytes, page->bytes + offset % BLOCK_BYTES, length);
    request->locks_page = !page->valid;
    page->locked |= request->locks_page;
    list_append(&kernel->queued, &request->link);
    run_soon(kernel, &kernel->delivery);
}

/* ---- What programs do */

uint8_t *kernel_fault(struct kernel *kernel, unsigned index, bool to_store, struct sleeper *thread)
{
    struct kernel_page *page = &kernel->pages[index];

    if (page->valid && !page->locked && !(to_store && page->in_writeback)) {
        page->dirty |= to_store;
        return page->bytes;
    }
    if (!page->valid && !page->locked && !page->in_writeback)
        send(kernel, TRANSFER_READ, (uint64_t)index * BLOCK_BYTES, BLOCK_BYTES);
    sleep_on_pages(kernel, thread);
    return NULL;
}

bool kernel_write(struct kernel *kernel, uint64_t offset, uint32_t value, struct sleeper *thread,
                  struct waiter *done)
{
    struct kernel_page *page = &kernel->pages[offset / BLOCK_BYTES];

    if (kernel->writer || page->locked || page->in_writeback) {
        sleep_on_pages(kernel, thread);
        return false;
    }
    kernel->writer = done;
    memcpy(page->bytes + offset % BLOCK_BYTES, &value, sizeof(value));
    send(kernel, TRANSFER_WRITE, offset, sizeof(value));
    return true;
}

static void write_page_back(struct kernel *kernel, uint64_t index)
{
    kernel->pages[index].dirty = false;
    kernel->pages[index].in_writeback = true;
    send(kernel, TRANSFER_WRITEBACK, index * BLOCK_BYTES, BLOCK_BYTES);
}

void kernel_write_back(struct kernel *kernel)
{
    for (unsigned index = 0; index < KERNEL_PAGES; index++)
        if (kernel->pages[index].dirty && !kernel->pages[index].locked)
            write_page_back(kernel, index);
}

/* ---- Dropping pages */

/* Returns false if the thread has to sleep. A clean page goes even while it is in write-back. */
static bool drop_page(struct dropper *dropper)
{
    struct kernel_page *page = &dropper->kernel->pages[dropper->page];

    if (dropper->laundering ? page->in_writeback : page->locked)
        return false;
    if (page->dirty) {
        dropper->laundering = page->locked = true;
        write_page_back(dropper->kernel, dropper->page);
        return false;
    }
    dropper->laundering = page->locked = page->valid = false;
    wake_sleepers(dropper->kernel);
    return true;
}

static void run_dropper(struct timer *timer)
{
    struct dropper *dropper = container_of(timer, struct dropper, thread.timer);
    struct kernel *kernel = dropper->kernel;
    struct page_drop *drop = dropper->drop;

    if (!dropper->in_range && (drop->done == drop->count || drop->cancelled)) {
        list_remove(&dropper->link);
        free(dropper);
        serve_queued(&kernel->delivery);
        pages_dropped(drop);
        return;
    }

    struct byte_range range = drop->ranges[drop->done];
    if (!dropper->in_range)
        dropper->page = range.start / BLOCK_BYTES;
    dropper->in_range = dropper->page < MIN(range.end / BLOCK_BYTES, KERNEL_PAGES);
    if (!dropper->in_range) {
        drop->done++;
    } else if (drop_page(dropper)) {
        dropper->page++;
    } else {
        sleep_on_pages(kernel, &dropper->thread);
        return;
    }
    run_soon(kernel, timer);
}

static struct kernel *kernel_of(struct file_pages *file)
{
    return container_of(file, struct kernel, file);
}

static void start_dropper(struct page_drop *drop)
{
    struct kernel *kernel = kernel_of(drop->pages);
    struct dropper *dropper = xalloc(sizeof(*dropper));

    *dropper = (struct dropper){.thread.timer.fire = run_dropper, .kernel = kernel, .drop = drop};
    list_append(&kernel->droppers, &dropper->link);
    run_soon(kernel, &dropper->thread.timer);
}

void kernel_flush(struct kernel *kernel, struct waiter *done)
{
    if (kernel->cached) {
        kernel->cached = false;
        pages_invalidate(&kernel->file);
    }
    if (!pages_wait(&kernel->file, done))
        done->resume(done);
}

void kernel_revoke(struct kernel *kernel)
{
    bool cached = kernel->cached;

    kernel->cached = false;
    pages_revoke(&kernel->file, cached);
}

/* ---- The lease, as daemon/kcache/expiry.c watches it */

static void check_lease(struct timer *timer)
{
    struct kernel *kernel = container_of(timer, struct kernel, lease_timer);
    uint64_t now = clock_now(clock_of(kernel)), end = fs_lease_end(kernel->cache.fs);

    if (now > timer->deadline)
        kernel->excused_until = now + DLM_CACHE_GRACE / 2;
    timer_start(clock_of(kernel), timer, now < end ? end - now : LEASE_CHECK_INTERVAL);
    if (now >= end && end != kernel->expired_lease) {
        kernel->expired_lease = end;
        kernel_revoke(kernel);
    }
}

bool kernel_is_excused(const struct kernel *kernel)
{
    uint64_t now = clock_now(clock_of(kernel));

    return kernel->host->node->clock.frozen || now > kernel->lease_timer.deadline ||
           now < kernel->excused_until;
}

/* ---- Life */

static void hold(struct file_pages *file)
{
    kernel_of(file)->holds++;
}

static void release(struct file_pages *file)
{
    REQUIRE(kernel_of(file)->holds--, "an open file is released too often");
}

static void revoked(struct file_pages *file)
{
    trace("node %u: mappings: the pages have been revoked", kernel_of(file)->host->node->id);
}

struct kernel *kernel_create(struct host *host, const struct fs_attr *attr)
{
    static const struct pagecache_ops ops = {start_dropper, hold, release, revoked};
    struct kernel *kernel = xalloc(sizeof(*kernel));

    kernel->host = host;
    kernel->cache = (struct pagecache){
        .ops = &ops, .clock = clock_of(kernel), .fs = host->node->fs, .page_bytes = BLOCK_BYTES};
    kernel->delivery.fire = serve_queued;
    kernel->lease_timer.fire = check_lease;
    list_init(&kernel->sleepers);
    list_init(&kernel->droppers);
    list_init(&kernel->queued);
    list_init(&kernel->served);
    pages_init(&kernel->file, &kernel->cache, attr, false);
    timer_start(clock_of(kernel), &kernel->lease_timer, 0);
    return kernel;
}

bool kernel_is_idle(const struct kernel *kernel)
{
    return !kernel->holds && list_empty(&kernel->queued);
}

void kernel_destroy(struct kernel *kernel)
{
    list_for_each (request, &kernel->queued, struct page_request, link)
        free(request);
    list_for_each (dropper, &kernel->droppers, struct dropper, link) {
        free(dropper->drop);
        free(dropper);
    }
    timer_stop(&kernel->delivery);
    timer_stop(&kernel->lease_timer);
    REQUIRE(list_empty(&kernel->served) && !kernel->cache.saved_pages,
            "work on pages outlives node %u", kernel->host->node->id);
    free(kernel);
}
