#pragma once

#include "fs/inode/direct_file.h"
#include "fs/inode/inode.h"

/* Comes before a direct write sets the times. Writes the file back, as file_write_back does, and
 * then notes which commit has its changes up to now. Takes a NULL `file`. */
int sync_note_changes(struct inode *inode, struct direct_file *file);
