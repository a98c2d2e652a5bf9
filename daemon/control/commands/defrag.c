#include "daemon/control/commands/maintenance.h"

static void set_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

static json_t *answer(struct maintenance *work)
{
    const struct fs_defragmenting *result = &work->defragmenting;
    json_t *out = json_pack("{sb}", "dry_run", result->dry_run);

    set_number(out, "files", result->files);
    set_number(out, "bytes", result->bytes);
    set_number(out, "runs_before", result->runs_before);
    set_number(out, "runs_after", result->runs_after);
    set_number(out, "moved_bytes", result->moved_bytes);
    set_number(out, "shared_bytes", result->shared_bytes);
    set_number(out, "unplaced_bytes", result->unplaced_bytes);
    set_number(out, "damaged", result->damaged);
    if (result->whole_volume)
        set_number(out, "scattered_free_bytes_before", result->scattered_before);
    if (result->whole_volume && !result->dry_run)
        set_number(out, "scattered_free_bytes_after", result->scattered_after);
    return out;
}

void handle_defrag(struct call *call)
{
    struct maintenance *work = maintenance_begin(call, answer);
    struct fs_defragmenting *job = &work->defragmenting;
    uint64_t ino = number_at(call->arguments, "inode");

    job->ino = ino ? ino : fs_root(call->volume->fs).ino;
    job->rate = number_at(call->arguments, "rate");
    job->dry_run = json_is_true(json_object_get(call->arguments, "dry_run"));
    fs_defragment(call->volume->fs, job);
}
