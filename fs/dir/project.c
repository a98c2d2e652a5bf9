#include "fs/dir/project.h"

#include <string.h>

#include "fs/quota/allowance.h"

static bool is_tree_project(uint32_t project)
{
    return project - FIRST_TREE_PROJECT < TREE_PROJECTS;
}

uint32_t project_outer_for(const struct inode *directory)
{
    return is_tree_project(project_inherited(directory)) ? project_inherited(directory) : 0;
}

int project_limit(struct inode *inode, struct disk_limit *limit)
{
    uint32_t project = get32(inode->disk->project);

    *limit = (struct disk_limit){0};
    return is_tree_project(project) && quotas_enabled(inode->tree.txn)
               ? quota_limit(inode->tree.txn, quota_id(QUOTA_PROJECT, project), limit)
               : 0;
}

int project_is_top(struct inode *inode, bool *is_top)
{
    struct disk_limit limit;

    TRY(project_limit(inode, &limit));
    *is_top = S_ISDIR(inode_mode(inode)) && get64(limit.top) == inode->ino;
    return 0;
}

int project_retire(struct inode *inode)
{
    uint64_t id = quota_id(QUOTA_PROJECT, get32(inode->disk->project));
    uint8_t weights[MAX_SLOTS];
    struct disk_limit limit;

    if (!S_ISDIR(inode_mode(inode)))
        return 0;
    TRY(project_limit(inode, &limit));
    if (get64(limit.top) != inode->ino)
        return 0;
    memset(weights, 1, sizeof(weights));
    TRY(allowance_hand_out(inode->tree.txn, id, (struct disk_limit){.outer = limit.outer},
                           weights));
    return OP_MORE;
}

static int spread_later(struct inode *directory)
{
    struct disk_spread spread = {.generation = directory->disk->generation};
    struct tree tree;

    TRY(quota_own_tree(directory->tree.txn, &tree));
    TRY(tree_put(&tree, make_key(KEY_SPREAD, directory->ino), &spread, sizeof(spread)));
    quota_count_later(directory->fs, directory->fs->alloc.slot);
    return 0;
}

int project_assign(struct inode *inode, uint32_t project, enum quota_rule rule)
{
    struct disk_inode before = *inode->disk;
    bool is_directory = S_ISDIR(inode_mode(inode));

    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    inode->disk->project = to_le32(project);
    inode_set_flag(inode, INODE_COUNTED, true);
    inode_set_flag(inode, INODE_PROJECT_INHERIT, is_directory && project);
    TRY(quota_transfer(inode->tree.txn, &before, inode->disk, rule));
    return is_directory && get64(inode->disk->size) ? spread_later(inode) : 0;
}

/* The tree that a directory lies in, even if the tree's project has yet to reach it. */
struct enclosing {
    uint32_t project; /* 0 if there is none */
    bool counting;
};

/* A way from a directory up to the root. Meeting the landmark again shows a circle. */
struct ascent {
    struct inode at;
    uint64_t steps, landmark;
};

static bool is_at_root(const struct ascent *ascent)
{
    return ascent->at.ino == get64(ascent->at.fs->config.super.root);
}

static int ascend(struct ascent *ascent)
{
    struct inode *at = &ascent->at;

    if (at->ino == ascent->landmark || !S_ISDIR(inode_mode(at)))
        return corrupt(at->tree.root, "its parents do not lead to the root");
    if (!(ascent->steps & (ascent->steps + 1)))
        ascent->landmark = at->ino;
    ascent->steps++;
    return inode_read(at->tree.txn, get64(at->disk->directory.parent), LOCK_SHARED, KNOWN_TO_EXIST,
                      at);
}

static int find_enclosing(const struct inode *directory, struct enclosing *enclosing)
{
    struct ascent ascent = {.at = *directory};
    struct disk_limit limit;

    for (;;) {
        TRY(project_limit(&ascent.at, &limit));
        bool is_top = get64(limit.top) == ascent.at.ino;
        if (is_top || is_at_root(&ascent)) {
            *enclosing = (struct enclosing){is_top ? get32(ascent.at.disk->project) : 0,
                                            is_top && get32(limit.counting)};
            return 0;
        }
        TRY(ascend(&ascent));
    }
}

int project_nesting(const struct inode *directory, uint64_t new_top, unsigned *trees)
{
    struct ascent ascent = {.at = *directory};
    bool is_top;

    for (*trees = 0;;) {
        TRY(project_is_top(&ascent.at, &is_top));
        *trees += is_top || ascent.at.ino == new_top;
        if (is_at_root(&ascent))
            return 0;
        TRY(ascend(&ascent));
    }
}

/* Whether the child stays in its tree. A link does not tell where the file's other names are, so
 * the file's project must, and that may still be on its way. */
static int stays_in_tree(struct inode *source, struct inode *child, struct enclosing to,
                         bool *stays)
{
    uint32_t project = get32(child->disk->project);
    struct disk_limit limit;
    struct enclosing from;

    if (source) {
        TRY(find_enclosing(source, &from));
        *stays = from.project == to.project;
        return 0;
    }
    TRY(project_limit(child, &limit));
    *stays = limit_is_set(&limit) ? project == to.project
                                  : !to.project || to.counting || is_tree_project(project);
    return 0;
}

int project_admit(struct inode *source, struct inode *directory, struct inode *child)
{
    uint32_t project = get32(child->disk->project), wanted = project_inherited(directory);
    struct disk_limit limit;
    bool stays;
    struct enclosing to = {0};

    if (project == wanted)
        return 0;
    if (quotas_enabled(child->tree.txn))
        TRY(find_enclosing(directory, &to));
    if (!quotas_enabled(child->tree.txn) ||
        (!to.project && !is_tree_project(project) && !is_tree_project(wanted)))
        return wanted ? -EXDEV : 0; /* the projects are an administrator's own */
    TRY(stays_in_tree(source, child, to, &stays));
    bool is_directory = S_ISDIR(inode_mode(child));
    bool has_other_names = !is_directory && get32(child->disk->nlink) > (source ? 1 : 0);
    if (!stays && (is_directory || has_other_names))
        return -EXDEV;

    TRY(project_limit(child, &limit));
    if (get64(limit.top) == child->ino && is_directory)
        return get32(limit.outer) == project_outer_for(directory) ? 0 : spread_later(directory);

    /* Moving one name of a file must not take the file out of the tree that has another. */
    if (has_other_names && !(to.project && wanted == to.project))
        return 0;
    return project_assign(child, wanted, stays && source ? REGARDLESS_OF_LIMITS : WITHIN_LIMITS);
}
