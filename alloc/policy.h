/* The placement mechanisms, which can be switched one by one to measure what each is worth. */
#pragma once

#include "base/util.h"

enum alloc_mechanism {
    /* Put an inode in its directory's last-used group. Without: in the slot's emptiest group. */
    ALLOC_DIRECTORY_GROUP = 1 << 0,
    /* Take inode groups from the global bitmap. Without: from the local window. */
    ALLOC_GLOBAL_GROUPS = 1 << 1,
    /* Make a group next to the last one. Without: in the emptiest chunk. */
    ALLOC_LAST_GROUP = 1 << 2,
    /* Give empty groups back. */
    ALLOC_FREE_GROUPS = 1 << 3,
    /* Keep a directory by its parent. Without: spread every directory. */
    ALLOC_ORLOV = 1 << 4,
    /* Leave room after a growing file. Without: files written at once interleave. */
    ALLOC_STREAMS = 1 << 5,
    /* Read ahead across small neighbouring files. */
    ALLOC_READ_AHEAD = 1 << 6,
    /* Keep file data out of a part of each chunk, so that groups find long runs. */
    ALLOC_RESERVE = 1 << 7,

    ALLOC_DEFAULT = (1 << 8) - 1,
};

/* The value of `alloc=`: a preset (default, emptiest, spread), then any number of +MECHANISM
 * and -MECHANISM, as in emptiest+dirgroup. Logs what is wrong with it. */
int alloc_policy_parse(const char *text, unsigned *mechanisms);
