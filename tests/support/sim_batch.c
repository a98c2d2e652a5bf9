#include "tests/support/sim_batch.h"

#include "tests/support/unit.h"

const struct bulk_caller sim_superuser = {.capabilities = UINT64_MAX, .largest_file = UINT64_MAX};

static bool is_open(void *context, uint64_t ino)
{
    const struct sim_node *node = context;

    for (size_t i = 0; i < node->open_count; i++)
        if (node->open[i] == ino)
            return true;
    return false;
}

static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
}

static void removed(void *context, struct fs_name name, uint64_t ino, bool orphan)
{
}

struct bulk_batch sim_batch(struct sim_node *node, const struct bulk_caller *caller,
                            struct fs_ref directory, void *buffer, size_t bytes)
{
    static const struct bulk_events events = {is_open, changed, removed};

    return (struct bulk_batch){caller, &events, node, directory, .buffer = buffer, .bytes = bytes};
}

int batch_changes(struct txn *txn, void *batch)
{
    return fs_bulk_change(txn, batch);
}

int batch_walks(struct txn *txn, void *batch)
{
    return fs_bulk_walk(txn, batch);
}

static bool is_padded(const char *part, size_t bytes)
{
    return !memcmp(part + bytes, &(uint64_t){0}, bulk_padded(bytes) - bytes);
}

int sim_walk_on(struct bulk_batch *batch, entry_visitor *visit, void *context)
{
    const char *at = batch->buffer;

    batch->done_bytes = 0;
    TRY(sim_transact(batch->context, batch_walks, batch));
    CHECK(batch->done_bytes <= batch->bytes);

    const char *end = at + batch->done_bytes;
    for (const struct bulk_entry *entry; at < end; at += bulk_entry_bytes(entry)) {
        entry = (const void *)at;
        CHECK(entry->path_bytes == strlen(bulk_path(entry)) + 1 && entry->path_bytes <= PATH_MAX);
        CHECK(is_padded(bulk_path(entry), entry->path_bytes) &&
              is_padded(bulk_data(entry), entry->data_bytes));
        bulk_for_each_xattr (xattr, entry)
            CHECK(is_padded(bulk_xattr_name(xattr), xattr->name_bytes + xattr->value_bytes));
        visit(entry, context);
    }
    CHECK(at == end);
    return 0;
}
