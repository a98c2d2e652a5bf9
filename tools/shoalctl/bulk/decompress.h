/* An archive's bytes, from a file or a pipe, with any compression undone. */
#pragma once

#include <archive.h>

struct decompressor;

/* Opens `tar`, which is ready but for its input, on the descriptor. Returns libarchive's status,
 * and leaves the cause of this and any later failure in `tar`. */
int decompressor_open(struct decompressor **decompressor, int fd, struct archive *tar);

/* Reads what follows the archive's end. A compressor's checksum is there, and a pipe's writer
 * would be killed if nobody read it. Returns libarchive's status. */
int decompressor_finish(struct decompressor *decompressor, struct archive *tar);

void decompressor_close(struct decompressor *decompressor);
