/* Makes entries below a directory, as tar or cp would for this user.
 *
 * Each entry becomes a change in a batch. A directory gets its attributes by a second change, once
 * an entry comes that is not below it, so only the directories on one path are remembered. */
#pragma once

#include "tools/shoalctl/bulk/changes.h"

struct maker;

/* `top` is what messages call the directory. Logs a failure, and then returns NULL. */
struct maker *maker_open(const char *top, enum manner manner);

/* The entry's path and link have no empty name, "." or "..". A copy finds its hard links by itself.
 * Failures go to the tally, and may do so only during a later call. */
void maker_add(struct maker *maker, const struct entry *entry);

/* Returns once all that was added has been made, but for the attributes of open directories. */
void maker_flush(struct maker *maker);

void maker_close(struct maker *maker);
