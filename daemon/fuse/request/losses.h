/* Telling the administrator which files have lost something: in the log, and in a list of the
 * latest for `shoalctl status`. */
#pragma once

#include "daemon/kcache/paths.h"

/* `flags` is of enum change_flag. `earlier` counts the losses that the same trouble has caused so
 * far, since only the first ones are named. */
void loss_report(struct saved_state *saved, const struct path_cache *paths, uint64_t ino,
                 unsigned flags, unsigned earlier);

/* Logs how many of that many losses were not named. */
void losses_conclude(unsigned count);

/* As in "writes". */
const char *loss_name(unsigned flags);

int losses_inherit(struct saved_state *saved, const struct saved_view *view);
