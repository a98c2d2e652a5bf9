#include "daemon/kcache/dentries.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "daemon/kcache/notify.h"

#define CALM_PERIOD (3 * SECOND)
#define SWEEP_INTERVAL (250 * MILLISECOND)

/* About 80 bytes each. The last ones are kept for directories, which every path walk needs. */
enum {
    MOST_FILE_DENTRIES = 128 * 1024,
    MOST_DENTRIES = 144 * 1024,

    /* Anyone can ask for any number of missing names, so they are counted apart. */
    MOST_NEGATIVE_DENTRIES = 64 * 1024,
};

/* A user who has negative dentries. */
struct dentry_account {
    struct hash_link link;
    size_t count;
};

struct cached_dentry {
    struct hash_link link;          /* by directory and name */
    struct list siblings;           /* roughly in order of expiry */
    uint64_t ino, expiry;           /* a negative dentry has inode 0 */
    struct dentry_account *account; /* that a negative dentry is charged to, while it is hashed */
    bool hashed, dropping;
    char name[];
};

/* A directory that has cached names, or was invalidated lately. */
struct directory_state {
    struct hash_link link; /* by vnode */
    struct list trusted, suspect, changed;
    struct list drops; /* that revalidation waits for, oldest first */
    uint64_t calm_from;
};

/* A job that has the kernel drop some names. It owns their dentries. */
struct name_drop {
    struct job job;
    struct dentries *dentries;
    uint64_t dir_node_id;
    struct list names;

    struct directory_state *state; /* NULL once revalidation no longer waits for the job */
    struct list link;
    struct list waiters;
    struct timer expiry;
};

/* ---- Cached names */

static uint64_t dentry_key(const struct dentries *dentries, struct kernel_name name)
{
    uint64_t parts[] = {(uintptr_t)name.dir,
                        XXH3_64bits_withSeed(name.name, strlen(name.name), dentries->seed)};
    return XXH3_64bits(parts, sizeof(parts));
}

static struct cached_dentry *find_dentry(const struct dentries *dentries, uint64_t key)
{
    return hash_find(&dentries->names, key, struct cached_dentry, link);
}

static struct directory_state *find_state(const struct dentries *dentries, const struct vnode *dir)
{
    return hash_find(&dentries->directories, (uintptr_t)dir, struct directory_state, link);
}

static struct dentry_account *find_account(const struct dentries *dentries, uint32_t number)
{
    return hash_find(&dentries->accounts, number, struct dentry_account, link);
}

static void charge(struct dentries *dentries, struct cached_dentry *dentry, uint32_t number)
{
    dentry->account = find_account(dentries, number);
    if (!dentry->account) {
        dentry->account = xalloc(sizeof(*dentry->account));
        hash_insert(&dentries->accounts, &dentry->account->link, number);
    }
    dentry->account->count++;
    dentries->negative_count++;
}

static void uncharge(struct dentries *dentries, struct dentry_account *account)
{
    dentries->negative_count--;
    if (--account->count)
        return;
    hash_remove(&dentries->accounts, &account->link);
    free(account);
}

/* Takes NULL. */
static void free_dentry(struct dentries *dentries, struct cached_dentry *dentry)
{
    if (!dentry)
        return;
    if (dentry->hashed) {
        hash_remove(&dentries->names, &dentry->link);
        if (dentry->account)
            uncharge(dentries, dentry->account);
    }
    dentry->hashed = false;
    if (!dentry->dropping) {
        list_remove(&dentry->siblings);
        free(dentry);
    }
}

static void free_expired(struct dentries *dentries, struct list *list, uint64_t now)
{
    list_for_each (dentry, list, struct cached_dentry, siblings) {
        if (dentry->expiry > now)
            break;
        free_dentry(dentries, dentry);
    }
}

static bool has_doubts(const struct directory_state *state)
{
    return state && !(list_empty(&state->suspect) && list_empty(&state->changed) &&
                      list_empty(&state->drops));
}

static void sweep_state(struct dentries *dentries, struct directory_state *state, uint64_t now)
{
    free_expired(dentries, &state->trusted, now);
    free_expired(dentries, &state->suspect, now);
    free_expired(dentries, &state->changed, now);
    if (list_empty(&state->trusted) && !has_doubts(state) && state->calm_from <= now) {
        hash_remove(&dentries->directories, &state->link);
        free(state);
    }
}

static void sweep_until(struct dentries *dentries, uint64_t now)
{
    hash_for_each (state, &dentries->directories, struct directory_state, link)
        sweep_state(dentries, state, now);
}

static void sweep(struct timer *timer)
{
    struct dentries *dentries = container_of(timer, struct dentries, sweep);

    sweep_until(dentries, clock_now(dentries->env->clock));
    if (dentries->directories.count)
        timer_start(dentries->env->clock, timer, SWEEP_INTERVAL);
}

void dentries_init(struct dentries *dentries, const struct kcache_env *env, struct workers *workers)
{
    *dentries = (struct dentries){
        .env = env, .workers = workers, .seed = clock_random(env->clock), .sweep.fire = sweep};
}

void dentries_close(struct dentries *dentries)
{
    sweep_until(dentries, NEVER);
    timer_stop(&dentries->sweep);
    hash_destroy(&dentries->names);
    hash_destroy(&dentries->directories);
    hash_destroy(&dentries->accounts);
}

static struct directory_state *obtain_state(struct dentries *dentries, struct vnode *dir)
{
    struct directory_state *state = find_state(dentries, dir);
    if (state)
        return state;

    state = xalloc(sizeof(*state));
    list_init(&state->trusted);
    list_init(&state->suspect);
    list_init(&state->changed);
    list_init(&state->drops);
    hash_insert(&dentries->directories, &state->link, (uintptr_t)dir);
    timer_start_within(dentries->env->clock, &dentries->sweep, SWEEP_INTERVAL);
    return state;
}

/* Replaces any dentry of that name. */
static struct cached_dentry *record(struct dentries *dentries, struct kernel_name name,
                                    uint64_t ino, uint64_t expiry)
{
    uint64_t key = dentry_key(dentries, name);
    size_t size = strlen(name.name) + 1;
    struct cached_dentry *dentry = xalloc(sizeof(*dentry) + size);

    free_dentry(dentries, find_dentry(dentries, key));
    *dentry = (struct cached_dentry){.ino = ino, .expiry = expiry, .hashed = true};
    memcpy(dentry->name, name.name, size);
    hash_insert(&dentries->names, &dentry->link, key);
    list_append(&obtain_state(dentries, name.dir)->trusted, &dentry->siblings);
    return dentry;
}

static bool is_calm(const struct dentries *dentries, const struct vnode *dir, uint64_t now)
{
    const struct directory_state *state = find_state(dentries, dir);

    return !dentries->env->uncached && (!state || now >= state->calm_from);
}

bool dentry_add(struct dentries *dentries, struct kernel_name name, const struct fs_attr *attr)
{
    uint64_t now = clock_now(dentries->env->clock);
    size_t most = S_ISDIR(attr->st.st_mode) ? MOST_DENTRIES : MOST_FILE_DENTRIES;

    if (!is_calm(dentries, name.dir, now) ||
        dentries->names.count - dentries->negative_count >= most)
        return false;
    record(dentries, name, attr->st.st_ino, now + REPLY_LIFE);
    return true;
}

/* A user gets no more than remain for the others: the first a half, the next a quarter. */
bool dentry_add_negative(struct dentries *dentries, struct kernel_name name, uint32_t account)
{
    const struct dentry_account *user = find_account(dentries, account);
    uint64_t now = clock_now(dentries->env->clock);

    if (!is_calm(dentries, name.dir, now) ||
        (user ? user->count : 0) >= MOST_NEGATIVE_DENTRIES - dentries->negative_count)
        return false;
    charge(dentries, record(dentries, name, 0, now + REPLY_LIFE), account);
    return true;
}

/* A LOOKUP may be revalidating an older dentry of the name, and then leaves the negative one as it
 * is. So only a negative dentry that has timed out is taken to be replaced. */
void dentry_remove_negative(struct dentries *dentries, struct kernel_name name, bool by_lookup)
{
    struct cached_dentry *dentry = find_dentry(dentries, dentry_key(dentries, name));

    if (!dentry || dentry->ino)
        return;

    uint64_t recorded_at = dentry->expiry - REPLY_LIFE;
    if (!by_lookup || clock_now(dentries->env->clock) >= recorded_at + KERNEL_TIMEOUT)
        free_dentry(dentries, dentry);
}

void dentry_remove(struct dentries *dentries, struct kernel_name name)
{
    free_dentry(dentries, find_dentry(dentries, dentry_key(dentries, name)));
}

struct dentry_terms {
    uint64_t ino, expiry; /* no inode if the dentry was negative, or there was none */
};

static struct dentry_terms take_terms(struct dentries *dentries, struct kernel_name name)
{
    struct cached_dentry *dentry = find_dentry(dentries, dentry_key(dentries, name));
    struct dentry_terms terms =
        dentry ? (struct dentry_terms){dentry->ino, dentry->expiry} : (struct dentry_terms){0};

    free_dentry(dentries, dentry);
    return terms;
}

/* The kernel moves a name together with its timeout. */
void dentry_move(struct dentries *dentries, struct kernel_name from, struct kernel_name to,
                 bool exchange)
{
    struct dentry_terms source = take_terms(dentries, from), target = take_terms(dentries, to);

    if (source.ino)
        record(dentries, to, source.ino, source.expiry);
    if (target.ino && exchange)
        record(dentries, from, target.ino, target.expiry);
}

int dentry_check(struct dentries *dentries, struct txn *txn, struct kernel_name name)
{
    if (!has_doubts(find_state(dentries, name.dir)))
        return 0;

    struct cached_dentry *dentry = find_dentry(dentries, dentry_key(dentries, name));
    uint64_t ino;
    if (!dentry || !dentry->ino)
        return 0;
    TRY(fs_resolve(txn, (struct fs_name){vnode_ref(name.dir), name.name}, &ino));
    return ino == dentry->ino ? 0 : -ESTALE;
}

/* ---- Revalidation */

void dentries_invalidate(struct dentries *dentries, struct vnode *dir)
{
    struct directory_state *state = obtain_state(dentries, dir);

    list_splice(&state->suspect, &state->trusted);
    state->calm_from = clock_now(dentries->env->clock) + CALM_PERIOD;
}

bool dentries_need_revalidation(const struct dentries *dentries, const struct vnode *dir)
{
    return has_doubts(find_state(dentries, dir));
}

void dentries_forget(struct dentries *dentries, const struct vnode *dir)
{
    struct directory_state *state = find_state(dentries, dir);

    if (state)
        sweep_state(dentries, state, NEVER);
}

/* A verdict may outlast a run that is rolled back: it holds until the next invalidation. An
 * equal number means the same inode, because an inode that was handed out lately is not freed. */
int dentries_revalidate(struct dentries *dentries, struct txn *txn, struct vnode *dir)
{
    struct directory_state *state = find_state(dentries, dir);
    if (!state)
        return 0;

    list_for_each (dentry, &state->suspect, struct cached_dentry, siblings) {
        uint64_t ino;
        int result = fs_resolve(txn, (struct fs_name){vnode_ref(dir), dentry->name}, &ino);
        if (result > 0)
            return result;
        bool same = dentry->ino ? !result && ino == dentry->ino : result == -ENOENT;
        list_move_to_end(same ? &state->trusted : &state->changed, &dentry->siblings);
    }
    return 0;
}

static void disown(struct directory_state *state, struct list *list, uint64_t ino)
{
    list_for_each (dentry, list, struct cached_dentry, siblings)
        if (dentry->ino == ino)
            list_move_to_end(&state->changed, &dentry->siblings);
}

void dentries_disown(struct dentries *dentries, const struct vnode *dir, uint64_t ino)
{
    struct directory_state *state = find_state(dentries, dir);

    if (state) {
        disown(state, &state->trusted, ino);
        disown(state, &state->suspect, ino);
    }
}

/* A drop's waiters need the earlier drops to be over too. */
static void settle(struct name_drop *drop)
{
    struct directory_state *state = drop->state;
    if (!state)
        return;

    struct name_drop *earlier =
        list_entry_at(&state->drops, drop->link.prev, offsetof(struct name_drop, link));
    drop->state = NULL;
    list_remove(&drop->link);
    timer_stop(&drop->expiry);
    if (earlier)
        list_splice(&earlier->waiters, &drop->waiters);
    waiters_resume(&drop->waiters);
}

static void drop_expired(struct timer *timer)
{
    struct name_drop *drop = container_of(timer, struct name_drop, expiry);

    drop->dentries->timeouts_awaited++;
    settle(drop);
}

static void run_drop(struct job *job)
{
    struct name_drop *drop = container_of(job, struct name_drop, job);

    list_for_each (dentry, &drop->names, struct cached_dentry, siblings)
        notify_drop_name(drop->dentries->env->fd, drop->dir_node_id, dentry->name);
}

static void drop_done(struct job *job)
{
    struct name_drop *drop = container_of(job, struct name_drop, job);

    list_for_each (dentry, &drop->names, struct cached_dentry, siblings) {
        dentry->dropping = false;
        free_dentry(drop->dentries, dentry);
    }
    drop->dentries->jobs--;
    settle(drop);
    free(drop);
}

static void start_drop(struct dentries *dentries, struct directory_state *state, struct vnode *dir)
{
    struct name_drop *drop = xalloc(sizeof(*drop));
    uint64_t now = clock_now(dentries->env->clock), expiry = now + SWEEP_INTERVAL;

    *drop = (struct name_drop){
        .job = {.run = run_drop, .done = drop_done},
        .dentries = dentries,
        .dir_node_id = vnode_node_id(dentries->env->vnodes, dir),
        .state = state,
        .expiry.fire = drop_expired,
    };
    list_init(&drop->names);
    list_init(&drop->waiters);
    list_splice(&drop->names, &state->changed);
    list_for_each (dentry, &drop->names, struct cached_dentry, siblings) {
        dentry->dropping = true;
        expiry = MAX(expiry, dentry->expiry);
    }
    list_append(&state->drops, &drop->link);
    timer_start(dentries->env->clock, &drop->expiry, expiry - now);
    dentries->jobs++;
    workers_submit(dentries->workers, &drop->job);
}

bool dentries_drop_changed(struct dentries *dentries, struct vnode *dir, struct waiter *waiter)
{
    struct directory_state *state = find_state(dentries, dir);
    if (!state)
        return false;

    if (!list_empty(&state->changed))
        start_drop(dentries, state, dir);
    struct name_drop *latest = list_last(&state->drops, struct name_drop, link);
    if (latest)
        list_append(&latest->waiters, &waiter->link);
    return latest;
}
