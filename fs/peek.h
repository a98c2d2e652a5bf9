/* The one read that fs_peek has under way. */
#pragma once

#include "disk/batch.h"
#include "store/op.h"

struct peek {
    const struct op *reader; /* NULL if there is none */
    struct batch batch;
    void *buffer;
    int err;
    struct list waiters;
};

void peek_init(struct peek *peek, struct device *device);
void peek_destroy(struct peek *peek);
