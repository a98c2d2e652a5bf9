/* Reading a tar archive, which may be compressed, through libarchive. */
#pragma once

#include "tools/shoalctl/bulk/entry.h"

/* Visits each member of the file, or of standard input for "-". Paths and hard links come relative
 * and without "." or "..", and a member that has ".." is refused. Owners are this host's ids for
 * the archive's names, where it has them. Failures go to the tally. */
void archive_visit(const char *path, entry_visitor *visit, void *context);
