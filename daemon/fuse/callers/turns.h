/* Turns at work that holds other users up. A user has one such job at a time, and then waits for as
 * long as the others have had to. So nobody can take more than half of the time from them. */
#pragma once

#include "base/hash.h"

/* It starts out zero. */
struct turns {
    struct hash by_account;
};

/* Returns false if the user has to ask again later. */
bool turn_take(struct turns *turns, uint32_t account, uint64_t now);
void turn_end(struct turns *turns, uint32_t account, uint64_t next_at);

void turns_destroy(struct turns *turns);
