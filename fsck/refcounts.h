/* The reference counts of shared blocks. They follow wholly from the extents and the free logs, so
 * repair writes them anew, and what the disk said decides nothing about a sound file. */
#pragma once

#include "fsck/blockset.h"

struct check;

void refcounts_init(struct check *check);
void refcounts_destroy(struct check *check);

/* Reads the planes that a sound bitmap leads to. */
void load_refcounts(struct check *check, const struct disk_bitmap *bitmap);

/* A shared extent in a free log. */
void note_logged_reference(struct check *check, struct run run);

/* Claims the blocks of those planes and entries. Comes after the sound files, which thus lose
 * nothing to a wrong one. */
void claim_refcounts(struct check *check);

/* The first block of the range that is in use and cannot take another reference, or `to`. */
uint64_t find_unshareable(const struct check *check, uint64_t from, uint64_t to);

/* Claims blocks that are not in use, or can take another reference. */
void claim_reference(struct check *check, struct run run);

/* How many of the run's first blocks the disk counts as shared, or are neither used nor free. */
uint64_t vouched_blocks(const struct check *check, struct run run);

void check_refcounts(struct check *check);

/* ---- Repair */

/* Gives up the old planes, and the references of the free logs, which repair empties. */
void release_refcounts(struct check *check);
void write_refcounts(struct check *check);

/* The block of the chunk's new plane 0, or 0. */
uint64_t first_plane_of(const struct check *check, uint64_t chunk);
