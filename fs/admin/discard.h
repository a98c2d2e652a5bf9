/* The mount option `discard`: a while after this node has freed blocks, it trims their chunks. */
#pragma once

#include "fs/state.h"

void discarder_init(struct fs *fs);
void discarder_destroy(struct fs *fs);

/* Blocks may have gone back to the global bitmap, or be about to. */
void discard_later(struct fs *fs);
