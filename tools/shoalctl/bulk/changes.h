/* The changes of a batch, made by ordinary calls. This is what happens to whatever the daemon
 * declines, so it is also where existing files are dealt with and failures are put into words. */
#pragma once

#include "fs/bulk/entry.h"
#include "tools/shoalctl/bulk/entry.h"

/* Whose rules hold for owners, modes and files that are in the way. */
enum manner {
    LIKE_TAR,
    LIKE_CP,
};

struct changes {
    int directory;   /* all paths are below this */
    const char *top; /* what messages call it */
    enum manner manner;

    char *abandoned; /* the last directory that could not be made */
    bool warned_of_xattrs;
};

/* In a copy, a change names the inode that it copies, so that none is written over itself. */
void change_set_source(struct bulk_entry *change, const struct stat *source);
struct stat change_source(const struct bulk_entry *change);

/* A regular file's data comes from `contents`, or else from the change. For `begun`, see
 * bulk_fallback. A directory's BULK_SET without BULK_SET_MODE takes away those of the owner's
 * permissions that `mode` lacks. Returns true if the name and the data were made. */
bool changes_make(struct changes *changes, const struct bulk_entry *change,
                  struct contents *contents, bool begun);
