/* Changing a range of a file's bytes in the data cache: first planned, which may fail or wait,
 * and then applied, which cannot. */
#pragma once

#include "fs/file/page.h"

enum {
    EDIT_PAGES = FS_MAX_IO / BLOCK_BYTES + 1
};

struct edit {
    uint64_t offset, length;
    const char *data; /* NULL for zeros */

    struct {
        uint8_t mapping, reserved;
    } pages[EDIT_PAGES];
    char inlined[MAX_VALUE_BYTES]; /* what page 0 starts out with */
    unsigned inlined_length;
};

/* With `may_shorten`, shortens the edit to the space that there is, down to one page. Of the
 * edits of one transaction, only one may need space. Preallocated blocks need none, but on a full
 * volume this may first return OP_MORE for them (see zeroout.h). So it may for shared blocks (see
 * unshare.h). */
int edit_plan(struct inode *inode, struct edit *edit, bool may_shorten);

/* Plans to zero a range within one page, or makes the edit empty if the range reads as zeros
 * whatever the file's size. Inline data is left alone, since it never reaches past the size. The
 * edit needs no space: a shared block is zeroed in a step of its own, which returns OP_MORE. */
int edit_plan_zeros(struct inode *inode, struct edit *edit, uint64_t from, uint64_t to);

/* Plans what has to be zeroed for a file to grow over the bytes up to `to`. */
int edit_plan_growth(struct inode *inode, struct edit *edit, uint64_t to);

/* The inode is ready for a change, and its tree is as it was at the planning but for its
 * attributes. `size` is the file's from now on; it is no less than before. */
void edit_apply(struct inode *inode, const struct edit *edit, uint64_t size);

/* The end of edit_apply, for a caller that has dirtied pages itself. */
void edit_finish(struct inode *inode, struct file *file, uint64_t size);
