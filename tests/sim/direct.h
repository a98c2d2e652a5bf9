/* Programs that share a file through direct I/O while the faults strike. */
#pragma once

#include "tests/sim/world.h"

#define DIRECT_FILE "direct" /* in the root; the model leaves it out */

/* Before any node has mounted. Only some runs have the file. */
void direct_begin(struct world *world, uint64_t seed);
bool direct_is_enabled(void);

/* The host has mounted; its process has ended. */
void direct_start(struct host *host);
void direct_end(struct host *host);

/* Whether the host may unmount. If so, its programs have gone. */
bool direct_let_go(struct host *host);

void direct_invalidate(struct host *host, const struct fs_invalidation *invalidation);
void direct_note_power_cut(void);
