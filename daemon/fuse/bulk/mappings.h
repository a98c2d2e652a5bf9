/* Pausing the programs that store to mappings of some files.
 *
 * The kernel writes a file's pages back and drops them, and may not read any of them again until
 * the pause is over. A program stops at its first access to a page that has gone, so the file then
 * has all of its stores.
 */
#pragma once

#include "daemon/kcache/kcache.h"

struct paused_mappings {
    struct kcache *kcache;
    void (*written_back)(struct paused_mappings *mappings);

    struct list due, paused, resumed; /* a file passes through these in turn */
    bool owes_answer;
    struct waiter waiter;
    struct timer timer;
};

void mappings_init(struct paused_mappings *mappings, struct kcache *kcache,
                   void (*written_back)(struct paused_mappings *mappings));

/* Both may be called within a run. If mappings_pause returns true, `written_back` follows once the
 * file has the stores, or else after mappings_resume. */
bool mappings_pause(struct paused_mappings *mappings, uint64_t ino);
void mappings_resume(struct paused_mappings *mappings);

/* Resumes them at once, and calls nothing back. Not within a run. */
void mappings_close(struct paused_mappings *mappings);
