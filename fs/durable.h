/* How far this mount's changes have become durable, for a front end that has to say after a crash
 * or a fence what was lost. Asking starts no I/O. */
#pragma once

#include "fs/fs.h"

/* A point in one mount's history of changes. File data and metadata reach the disk apart. */
struct fs_mark {
    uint64_t data, metadata;
};

/* Covers every change so far, with those of a run that has made some and is going to succeed. For a
 * change of metadata alone, the caller may set `data` to 0. */
struct fs_mark fs_mark_changes(struct fs *fs);

/* Each change that this mark covers is durable, or has failed as a write error. The mark may lag,
 * and catches up over later calls. */
struct fs_mark fs_mark_durable(struct fs *fs);

static inline bool fs_mark_covers(struct fs_mark mark, struct fs_mark other)
{
    return mark.data >= other.data && mark.metadata >= other.metadata;
}

/* Visits each file that has had a write error since the cursor (fs_error_cursor) was taken. */
void fs_visit_write_errors(struct fs *fs, uint64_t cursor,
                           void (*visit)(struct fs_ref ref, void *context), void *context);
