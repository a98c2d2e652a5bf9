#include "fs/status.h"

#include "fs/mount/heartbeat.h"
#include "fs/mount/key_check.h"
#include "fs/mount/recovery.h"

/* Without the disk, this node can speak only for itself. */
static bool is_stalled(const struct fs *fs, const struct slot_view *view)
{
    if (get64(view->entry.incarnation) != fs->incarnation)
        return view->still_for > HEARTBEAT_TIMEOUT;
    return heartbeat_is_stalled(fs);
}

static enum node_state state_of(const struct fs *fs, enum dlm_node_state state,
                                const struct slot_view *view)
{
    if (state == DLM_NODE_PARKED)
        return NODE_PARKED;
    if (state >= DLM_NODE_EVICTED)
        return NODE_RECOVERING;
    if (state != DLM_NODE_PRESENT)
        return state == DLM_NODE_SILENT ? NODE_SILENT : NODE_UNREACHABLE;
    if (!view)
        return NODE_MOUNTING;
    if (!slot_is_mounted(view) || get32(view->entry.flags) & SLOT_LEAVING)
        return NODE_UNMOUNTING;
    return is_stalled(fs, view) ? NODE_STALLED : NODE_MOUNTED;
}

static struct fs_member describe_member(const struct fs *fs, const struct dlm_member *member)
{
    const struct slot_table *table = newest_slot_table(fs);
    int slot = slot_table_find(table, member->incarnation);
    const struct slot_view *view = slot < 0 ? NULL : &table->slots[slot];
    const char *own_host = member->incarnation == fs->incarnation ? fs->config.host : NULL;

    return (struct fs_member){
        .incarnation = member->incarnation,
        .node_id = member->node_id,
        .state = state_of(fs, member->state, view),
        .slot = slot,
        .host = view ? view->entry.host : own_host,
        .release = view ? slot_release(&view->entry) : NULL,
        .protocol = view ? slot_protocol(&view->entry) : 0,
    };
}

static void describe_recovery(const struct fs *fs, struct fs_status *status)
{
    if (recovery_describe(fs, status))
        return;
    for (size_t i = status->member_count; i--;) {
        const struct fs_member *member = &status->members[i];
        if (member->state < NODE_UNREACHABLE)
            status->recovery.by = member->node_id;
        if (member->state == NODE_RECOVERING)
            status->recovery.node_id = member->node_id;
    }
    if (status->recovery.node_id)
        status->recovery.step =
            status->recovery.by == status->node_id ? RECOVERY_EXPIRING : RECOVERY_ELSEWHERE;
}

bool fs_status(struct fs *fs, struct fs_status *status)
{
    const struct geometry *geometry = &fs_store(fs)->geometry;
    struct dlm_members membership;
    uint64_t free = allocator_free_blocks(&fs->alloc);

    if (!dlm_of(fs))
        return false;
    dlm_members(dlm_of(fs), &membership);
    *status = (struct fs_status){
        .uuid = fs->config.super.uuid,
        .label = fs->config.super.label,
        .node_id = dlm_node_id(dlm_of(fs)),
        .quorate = membership.quorate,
        .slots = geometry->slot_count,
        .features = geometry->features,
        .protocol = dlm_protocol(dlm_of(fs)),
        .bytes = (geometry->blocks - get64(fs->config.super.fixed_blocks)) * BLOCK_BYTES,
        .free_bytes = free * BLOCK_BYTES,
        .available_bytes = allocator_available_blocks(&fs->alloc) * BLOCK_BYTES,
        .read_only = fs_is_read_only(fs),
        .fencing_error = key_check_trouble(fs),
        .member_count = membership.count,
    };
    for (size_t i = 0; i < membership.count; i++)
        status->members[i] = describe_member(fs, &membership.members[i]);
    describe_recovery(fs, status);
    return true;
}

bool fs_status_refreshed(struct fs *fs, uint64_t *progress)
{
    return fs->phase != FS_MOUNTED || heartbeat_has_read(fs, progress);
}
