/* Telling whether a copy is of one instant. A writer puts the numbers from 1 on into cells, one
 * after the other, in an order that jumps about. At any instant the cells hold the latest numbers
 * and no others. The cells are a power of two, and start out 0. */
#pragma once

#include "base/util.h"

static inline size_t stamp_cell(uint64_t stamp, size_t cells)
{
    return stamp * 40503 % cells;
}

/* Returns the latest stamp, or -1 if the cells never were like that. */
static inline int64_t stamps_instant(const uint64_t *stamps, size_t cells)
{
    uint64_t latest = 0;

    for (size_t i = 0; i < cells; i++)
        latest = MAX(latest, stamps[i]);
    for (uint64_t age = 0; age < cells; age++)
        if (stamps[stamp_cell(latest + cells - age, cells)] != (age < latest ? latest - age : 0))
            return -1;
    return (int64_t)latest;
}
