/* Where a copy goes. As with cp, it goes into a destination that is a directory, and otherwise
 * takes the destination's name. */
#pragma once

#include "base/util.h"

struct destination {
    char *parent; /* "" for the working directory */
    char *name;   /* "" if the copy is the parent itself */
};

/* Logs the cause of a failure. `place` starts out zero, and is to be freed in any case. */
int destination_choose(struct destination *place, const char *source, bool is_directory,
                       const char *destination);

char *destination_path(const struct destination *place); /* to be freed */
void destination_free(struct destination *place);
