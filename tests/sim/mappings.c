/* Each program counts in two words of every page, in one by stores and in the other by write(2).
 *
 * It must always find its own latest counts. A count is *published* once the program has done what
 * an unlock and an fsync would. No node's kernel may have an older one after that, whether or not
 * anybody looks, and none may read one from the file.
 */
#include "tests/sim/mappings.h"

#include <stdlib.h>
#include <string.h>

#include "fs/file/page.h"
#include "tests/sim/kernel.h"

/* All programs wake together, so that they contend. */
#define PERIOD (12 * SECOND)

enum {
    HOSTS = 3,
    PROGRAMS = 2, /* on each */
    WORDS = 2 * HOSTS * PROGRAMS,
    BURST = 16,
};

enum action {
    ACTION_LOAD,
    ACTION_STORE,
    ACTION_WRITE,
    ACTION_WRITE_BACK,
    ACTION_EVICT,
    ACTION_PUBLISH,
    ACTIONS,
};

struct program {
    struct kernel *kernel;
    struct sleeper thread;
    struct waiter waiter;
    struct op op;
    struct fs_sync sync;

    bool busy;
    enum action action;
    unsigned page, first_word, burst;
    uint32_t counts[KERNEL_PAGES][2]; /* by stores and by writes; 0 until it has made one */
};

static struct {
    bool enabled;
    struct fs_attr attr;
    unsigned changes[KERNEL_PAGES][WORDS];
    uint32_t published[KERNEL_PAGES][WORDS];
    struct kernel *kernels[HOSTS];
    struct program programs[HOSTS][PROGRAMS];
} state;

static struct kernel *kernel_on(const struct host *host)
{
    return state.enabled && host->node->id <= HOSTS ? state.kernels[host->node->id - 1] : NULL;
}

static bool is_running(const struct host *host)
{
    return (host->state == HOST_UP || host->state == HOST_DRAINING) && !host->dead;
}

/* Changes are merged, and lost, byte by byte, so a word can mix the bytes of several counts. No
 * byte of a count ever falls, so such a mix is no older than the oldest count in it. The top byte
 * tells the words apart. */
static uint32_t next_count(unsigned page, unsigned word)
{
    unsigned changes = MIN(state.changes[page][word] + 1, 3 * UINT8_MAX);

    return (page * WORDS + word) << 24 | changes / 3 << 16 | (changes + 1) / 3 << 8 |
           (changes + 2) / 3;
}

static uint32_t take_count(struct program *program, unsigned which)
{
    unsigned page = program->page, word = program->first_word + which;

    program->counts[page][which] = next_count(page, word);
    state.changes[page][word]++;
    return program->counts[page][which];
}

/* ---- Checks */

/* A write that the disk refuses loses what was not published. One that fails for a fenced node
 * changes nothing, though the program has counted. */
static bool may_lose_data(const struct host *host)
{
    return host->wronged || host->has_refused_data || kernel_on(host)->write_failed;
}

static uint32_t word_at(const uint8_t *bytes, unsigned word)
{
    uint32_t value;

    memcpy(&value, bytes + word * sizeof(value), sizeof(value));
    return value;
}

static void check_page(const struct kernel *kernel, unsigned page)
{
    if (!is_running(kernel->host) || kernel_is_excused(kernel) || !kernel->pages[page].valid ||
        kernel->pages[page].locked)
        return;
    for (unsigned word = 0; word < WORDS; word++)
        REQUIRE(word_at(kernel->pages[page].bytes, word) >= state.published[page][word],
                "mappings: node %u has an old word %u in page %u", kernel->host->node->id, word,
                page);
}

static void check_own_counts(const struct program *program, const uint8_t *bytes)
{
    const struct host *host = program->kernel->host;

    for (unsigned i = 0; i < 2 && !may_lose_data(host); i++) {
        uint32_t count = program->counts[program->page][i];
        REQUIRE(!count || word_at(bytes, program->first_word + i) == count,
                "mappings: node %u has lost its word %u in page %u", host->node->id,
                program->first_word + i, program->page);
    }
}

static void publish(const struct program *program)
{
    for (unsigned page = 0; page < KERNEL_PAGES; page++) {
        for (unsigned i = 0; i < 2; i++) {
            uint32_t *published = &state.published[page][program->first_word + i];
            *published = MAX(*published, program->counts[page][i]);
        }
        for (unsigned i = 0; i < HOSTS; i++)
            if (state.kernels[i])
                check_page(state.kernels[i], page);
    }
}

/* ---- Programs */

static void rest(struct program *program)
{
    struct host *host = program->kernel->host;
    struct clock *clock = &host->node->clock.clock;
    uint64_t pause = draw_scaled(host->world, 20 * MILLISECOND, 10);

    program->busy = false;
    if (!program->burst) {
        program->burst = 1 + draw(host->world, BURST);
        pause += PERIOD - clock_now(clock) % PERIOD;
    }
    program->burst--;
    timer_start(clock, &program->thread.timer, pause);
}

static void written(struct waiter *waiter)
{
    rest(container_of(waiter, struct program, waiter));
}

static int run_sync(struct op *op, struct txn *txn)
{
    struct program *program = container_of(op, struct program, op);

    TRY(pages_await_merge(&program->kernel->file, txn));
    return fs_sync(txn, program->kernel->file.ref, &program->sync);
}

static void synced(struct op *op, int err)
{
    struct program *program = container_of(op, struct program, op);
    const struct host *host = program->kernel->host;

    if (!err && is_running(host) && !may_lose_data(host))
        publish(program);
    rest(program);
}

static void flushed(struct waiter *waiter)
{
    struct program *program = container_of(waiter, struct program, waiter);

    program->op = (struct op){.run = run_sync, .done = synced};
    program->sync = (struct fs_sync){0};
    fs_submit(program->kernel->cache.fs, &program->op);
}

static void access_page(struct program *program)
{
    bool stores = program->action == ACTION_STORE;
    uint8_t *bytes = kernel_fault(program->kernel, program->page, stores, &program->thread);

    if (!bytes)
        return;
    check_page(program->kernel, program->page);
    check_own_counts(program, bytes);
    if (stores) {
        uint32_t count = take_count(program, 0);
        memcpy(bytes + program->first_word * sizeof(count), &count, sizeof(count));
    }
    rest(program);
}

/* The daemon's own cache is far smaller than the kernel's. */
static void evict(struct fs *fs)
{
    for (uint64_t index = 0; index < KERNEL_PAGES; index++) {
        struct file *file = file_find(fs, state.attr.st.st_ino);
        const struct page *page = page_find(file, index);
        if (page && page->state == PAGE_CLEAN)
            file_drop_pages(fs, file, index, index + 1);
    }
}

static void act(struct timer *timer)
{
    static const unsigned weights[ACTIONS] = {4, 5, 3, 1, 3, 2};
    struct program *program = container_of(timer, struct program, thread.timer);
    struct kernel *kernel = program->kernel;
    struct host *host = kernel->host;

    if (!is_running(host) || (!program->busy && host->state == HOST_DRAINING))
        return;
    if (!program->busy) {
        program->busy = true;
        program->page = draw(host->world, KERNEL_PAGES);
        program->action =
            host->read_only ? ACTION_LOAD : draw_weighted(host->world, weights, ACTIONS);
        trace("node %u: mappings: action %u on page %u", host->node->id, program->action,
              program->page);
    }

    uint64_t offset =
        (uint64_t)program->page * BLOCK_BYTES + (program->first_word + 1) * sizeof(uint32_t);
    switch (program->action) {
    case ACTION_WRITE:
        program->waiter.resume = written;
        if (kernel_write(kernel, offset, next_count(program->page, program->first_word + 1),
                         &program->thread, &program->waiter))
            take_count(program, 1);
        break;
    case ACTION_WRITE_BACK:
        kernel_write_back(kernel);
        rest(program);
        break;
    case ACTION_EVICT:
        evict(kernel->cache.fs);
        rest(program);
        break;
    case ACTION_PUBLISH:
        program->waiter.resume = flushed;
        kernel_flush(kernel, &program->waiter);
        break;
    default:
        access_page(program);
    }
}

/* ---- The host's life */

void mappings_begin(struct world *world)
{
    static const uint8_t zeros[KERNEL_PAGES * BLOCK_BYTES];
    struct sim_node *node = &world->cluster->nodes[0];
    struct call call = {.kind = CALL_GETATTR};

    memset(&state, 0, sizeof(state));
    if (!one_in(world, 4))
        return;
    REQUIRE(!sim_mount(node), "cannot mount a new volume");
    call.ref = sim_create(node, fs_root(node->fs), MAPPED_FILE);
    REQUIRE(!sim_write(node, call.ref, 0, zeros, sizeof(zeros)) && !call_run(node, &call) &&
                !sim_unmount(node),
            "cannot make the mapped file");
    state.attr = call.attr;
    state.enabled = true;
}

bool mappings_are_enabled(void)
{
    return state.enabled;
}

void mappings_start(struct host *host)
{
    unsigned index = host->node->id - 1;

    if (!state.enabled || index >= HOSTS)
        return;
    state.kernels[index] = kernel_create(host, &state.attr);
    for (unsigned i = 0; i < PROGRAMS; i++) {
        state.programs[index][i] = (struct program){
            .kernel = state.kernels[index],
            .thread.timer.fire = act,
            .first_word = 2 * (index * PROGRAMS + i),
        };
        rest(&state.programs[index][i]);
    }
}

void mappings_end(struct host *host)
{
    struct kernel *kernel = kernel_on(host);

    if (!kernel)
        return;
    for (unsigned i = 0; i < PROGRAMS; i++)
        timer_stop(&state.programs[host->node->id - 1][i].thread.timer);
    kernel_destroy(kernel);
    state.kernels[host->node->id - 1] = NULL;
}

bool mappings_let_go(struct host *host)
{
    const struct kernel *kernel = kernel_on(host);

    for (unsigned i = 0; kernel && i < PROGRAMS; i++)
        if (state.programs[host->node->id - 1][i].busy || !kernel_is_idle(kernel))
            return false;
    mappings_end(host);
    return true;
}

static bool concerns_file(const struct host *host, const struct fs_invalidation *invalidation)
{
    return kernel_on(host) && invalidation->group == inode_group(state.attr.st.st_ino) &&
           lock_set_has(&invalidation->inodes, inode_index(state.attr.st.st_ino));
}

void mappings_revoke(struct host *host, const struct fs_invalidation *invalidation)
{
    if (concerns_file(host, invalidation))
        kernel_revoke(kernel_on(host));
}

bool mappings_are_revoking(const struct host *host, const struct fs_invalidation *invalidation)
{
    return concerns_file(host, invalidation) && kernel_on(host)->file.revoking;
}
