/* The rules that bind inodes together: names, link counts, orphans and reachability. */
#include <dirent.h>

#include "fsck/check.h"

/* ---- Where names lead */

static void follow(struct check *check, uint64_t ino, bool doubtful)
{
    struct group *group = group_at(check, inode_group(ino));
    unsigned index = inode_index(ino);

    if (!group)
        group = discover_group(check, inode_group(ino));
    if (!group || index >= group_records(group) || group->inodes[index].examined)
        return;
    if (group->headless && !doubtful)
        examine_inode(check, group, index);
    else if (group->headless)
        adopt_inode(check, group, index, false);
    else if (!doubtful && adopt_inode(check, group, index, false))
        problem(check, "inode %" PRIu64 " is in use but marked free", ino);
}

void follow_names(struct check *check)
{
    follow(check, get64(check->super->root), false);
    while (check->edges_followed < check->edges.count && !check->err) {
        struct edge edge = check->edges.at[check->edges_followed++];
        follow(check, edge.ino, edge.doubtful);
    }
}

bool root_exists(const struct check *check)
{
    const struct summary *root = summary_of(check, get64(check->super->root));
    return root && root->type == DT_DIR;
}

/* While no name is lost, an inode without a name has been freed. */
void salvage_unnamed(struct check *check)
{
    if (!check->names_lost && root_exists(check))
        return;
    hash_for_each (group, &check->groups, struct group, link)
        for (unsigned index = 1; group->headless && index < group_records(group); index++)
            if (!group->inodes[index].examined)
                adopt_inode(check, group, index, true);
}

/* ---- Entries */

/* Reports the entry, which is dropped or else given the type of its inode. */
static void correct_entry(struct check *check, const struct edge *edge, bool drop,
                          const char *complaint)
{
    struct object *directory = object_edit(check, edge->directory);
    struct item *item = flat_find(&directory->tree, make_key(KEY_ENTRY, edge->cookie));

    if (!item)
        return; /* after an error */
    problem(check, "%s: entry '%.*s' names inode %" PRIu64 ", %s", directory->what,
            ENTRY_NAME(item), edge->ino, complaint);
    directory->tree.changed = true;
    if (drop)
        flat_drop(&directory->tree, item);
    else
        ((struct disk_entry *)item->value)->type = summary_of(check, edge->ino)->type;
}

/* NULL, or why the entry cannot stay. */
static const char *objection(const struct check *check, const struct edge *edge,
                             const struct summary *target)
{
    if (!target || !target->type)
        return "which does not exist";
    if (target->type == DT_DIR && edge->ino == get64(check->super->root))
        return "which is the root";
    if (target->type == DT_DIR && target->names)
        return "a directory that has another name";
    if (edge->doubtful && (edge->type != target->type || target->names >= target->nlink))
        return "which is another file by now";
    return NULL;
}

static void judge(struct check *check, size_t number)
{
    struct edge *edge = &check->edges.at[number];
    struct summary *target = summary_of(check, edge->ino);
    const char *complaint = objection(check, edge, target);

    edge->judged = true;
    if (complaint) {
        correct_entry(check, edge, true, complaint);
        return;
    }
    if (edge->type != target->type)
        correct_entry(check, edge, false, "which is of another type");
    target->names++;
    target->edge = number;
    summary_of(check, edge->directory)->subdirectories += target->type == DT_DIR;
}

/* Of two entries that name one inode, the more credible is judged first. */
static bool has_first_claim(const struct check *check, const struct edge *edge)
{
    const struct summary *target = summary_of(check, edge->ino);

    return target && target->type == DT_DIR ? target->parent == edge->directory : !edge->doubtful;
}

static void check_entries(struct check *check)
{
    for (size_t i = 0; i < check->edges.count; i++)
        if (has_first_claim(check, &check->edges.at[i]))
            judge(check, i);
    for (size_t i = 0; i < check->edges.count; i++)
        if (!check->edges.at[i].judged)
            judge(check, i);
}

/* ---- Orphans */

/* The top of a tree that is being built or freed keeps its links, and is its own parent. */
static bool is_detached(const struct check *check, uint64_t ino, const struct summary *summary)
{
    return check->geometry.features & FEATURE_REFLINK && summary->type == DT_DIR &&
           summary->nlink && summary->parent == ino;
}

static const char *orphan_objection(const struct check *check, uint64_t ino)
{
    const struct summary *summary = summary_of(check, ino);

    if (!summary || !summary->type)
        return "does not exist";
    if (summary->orphan)
        return "is listed by another slot too";
    if (summary->names || ino == get64(check->super->root))
        return "has links";
    return summary->nlink && !is_detached(check, ino, summary) ? "has links" : NULL;
}

static void check_orphans(struct check *check)
{
    for (size_t i = 0; i < check->orphans.count; i++) {
        struct orphan *orphan = &check->orphans.at[i];
        if (!inode_index(orphan->ino))
            continue;
        const char *complaint = orphan_objection(check, orphan->ino);
        orphan->dropped = complaint;
        if (complaint)
            problem(check, "slot %u lists inode %" PRIu64 " as an orphan, but it %s", orphan->slot,
                    orphan->ino, complaint);
        else
            summary_of(check, orphan->ino)->orphan = true;
    }
}

/* ---- Reachability */

static struct summary *parent_of(const struct check *check, const struct summary *directory)
{
    return directory->names ? summary_of(check, check->edges.at[directory->edge].directory) : NULL;
}

/* A directory has one name at most, so a climb ends at the top of a tree or goes round. */
static void break_loop_above(struct check *check, struct summary *directory)
{
    struct summary *top = directory;

    for (; top && !top->placed && !top->climbing; top = parent_of(check, top))
        top->climbing = true;
    bool loop = top && !top->placed;
    for (struct summary *at = directory; at && !at->placed; at = parent_of(check, at))
        at->placed = true;
    if (loop) {
        correct_entry(check, &check->edges.at[top->edge], true, "a directory above it");
        parent_of(check, top)->subdirectories--;
        top->names = 0;
    }
}

static void check_unnamed(struct check *check, uint64_t ino, struct summary *summary)
{
    if (summary->nlink || summary->type == DT_DIR) {
        problem(check, "inode %" PRIu64 " is in no directory", ino);
        summary->lost = true;
        vector_add(&check->lost, ino);
    } else {
        problem(check, "inode %" PRIu64 " is deleted, but no slot lists it as an orphan", ino);
        summary->orphan = true;
        vector_add(&check->orphans, (struct orphan){ino, 0, false});
    }
}

static void check_parent(struct check *check, uint64_t ino, const struct summary *summary)
{
    uint64_t parent = summary->names ? check->edges.at[summary->edge].directory : ino;

    if (summary->parent == parent)
        return;
    problem(check, "inode %" PRIu64 " gives %" PRIu64 " as its parent, but is in %" PRIu64, ino,
            summary->parent, parent);
    object_edit(check, ino)->inode->directory.parent = to_le64(parent);
}

/* A lost inode is counted with the name that it is about to get. */
static void check_links(struct check *check, uint64_t ino, struct summary *summary)
{
    bool directory = summary->type == DT_DIR;

    if (!summary->names && !summary->orphan && !(directory && ino == get64(check->super->root)))
        check_unnamed(check, ino, summary);
    if (summary->orphan && !summary->nlink)
        return;
    if (directory && !summary->lost)
        check_parent(check, ino, summary);

    uint32_t links = directory ? 2 + summary->subdirectories : MAX(summary->names, 1);
    if (summary->nlink != links) {
        problem(check, "inode %" PRIu64 " counts %u links, but has %u", ino, summary->nlink, links);
        object_edit(check, ino)->inode->nlink = to_le32(links);
    }
}

void check_names(struct check *check)
{
    progress(check, "names", 0, 1);
    if (!root_exists(check))
        problem(check, "the root directory is lost");
    check_entries(check);
    check_orphans(check);
    hash_for_each (group, &check->groups, struct group, link)
        for (unsigned index = 1; index < group_records(group); index++)
            if (group->inodes[index].type == DT_DIR)
                break_loop_above(check, &group->inodes[index]);
    hash_for_each (group, &check->groups, struct group, link)
        for (unsigned index = 1; index < group_records(group); index++)
            if (group->inodes[index].type)
                check_links(check, inode_number(group->start, index), &group->inodes[index]);
}
