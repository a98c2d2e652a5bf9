/* Having the kernel write back all that programs have stored to mappings so far. Stores that come
 * later cannot prolong that. */
#pragma once

#include "daemon/kcache/files.h"

/* `*pending` counts the files that have yet to be written back. It must outlast them. */
void files_flush_mappings(struct open_files *files, unsigned *pending);
