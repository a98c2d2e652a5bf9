/* Making direct writes durable. They change no record, so they need only a flush of the disk's
 * cache. One flush runs at a time, and all who ask meanwhile share the next.
 *
 * Tickets are drawn from the page cache's `dirtyings`, so a struct fs_mark covers them too.
 */
#pragma once

#include "fs/state.h"

void flusher_init(struct fs *fs);
void flusher_destroy(struct fs *fs);

/* A write has completed. Returns its ticket. */
uint64_t flush_note_write(struct fs *fs);

/* The ticket of the latest write; 0 is that of none. */
uint64_t flush_last_ticket(const struct fs *fs);

bool flush_covers(const struct fs *fs, uint64_t ticket);

/* Every write with a ticket up to this one is durable. */
uint64_t flush_horizon(const struct fs *fs);

/* Both see to it that a flush will cover the ticket. The mount stops if that flush fails. */
void flush_start(struct fs *fs, uint64_t ticket);
int flush_await(struct txn *txn, uint64_t ticket);
