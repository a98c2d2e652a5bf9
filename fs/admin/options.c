#include "fs/options.h"

#include "fs/admin/discard.h"
#include "fs/dir/orphan.h"
#include "fs/mount/heartbeat.h"

/* A mount that was read-only from its start has left all cleaning up to others. */
static void start_writing(struct fs *fs)
{
    const struct slot_table *table = newest_slot_table(fs);

    fs->config.read_only = false;
    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++)
        if (slot == fs->alloc.slot || get32(table->slots[slot].entry.flags) & SLOT_NEEDS_CLEANUP)
            reaper_sweep(fs, slot);
}

void fs_set_options(struct fs *fs, const struct fs_options *options)
{
    fs->options = *options;
    fs->config.relatime = !options->noatime;
    fs->config.commit_interval = options->commit_interval;
    if (fs->phase != FS_MOUNTED)
        return;
    if (fs->config.read_only && !options->read_only)
        start_writing(fs);
    heartbeat_set_flag(fs, SLOT_READ_ONLY, options->read_only);
    discard_later(fs);
}
