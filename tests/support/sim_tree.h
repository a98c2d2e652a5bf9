/* A tree like a kernel's sources, and what tar, ls and rm do to it, on a simulated mount. */
#pragma once

#include "tests/support/sim_call.h"

struct numbered {
    char name[32];
};

/* As in sim_create(node, dir, numbered(7).name). */
struct numbered numbered(uint64_t number);

/* Writes that many bytes of no interest; returns the first error. */
int sim_fill(struct sim_node *node, struct fs_ref file, uint64_t offset, uint64_t bytes);

/* Makes a top-level directory with that many files, of 12 KiB on average. */
struct fs_ref sim_extract(struct sim_node *node, const char *name, unsigned files);

/* Each returns the number of files. */
size_t sim_list_tree(struct sim_node *node, struct fs_ref dir);
size_t sim_read_tree(struct sim_node *node, struct fs_ref dir, uint64_t *bytes);

/* Of a tree's files, at random. */
void sim_remove_a_third(struct sim_node *node, struct fs_ref dir, struct random *random);

/* A phase starts from a fresh mount and ends with an unmount. Its cost leaves out the mount's. */
struct io_counts phase_begin(struct sim_node *node);
struct io_counts phase_end(struct sim_node *node, struct io_counts begun);
