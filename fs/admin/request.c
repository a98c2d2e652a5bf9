#include "fs/admin/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THAW_POLL (100 * MILLISECOND)

static struct admin_task *admin_of(struct task *task)
{
    return container_of(task, struct admin_task, task);
}

static void free_task(struct admin_task *admin)
{
    list_remove(&admin->link);
    store_wake(fs_store(admin->fs), &admin->fs->admin_waiters);
    task_destroy(&admin->task);
    free(admin);
}

static void answer(struct task *task, int err)
{
    struct admin_task *admin = admin_of(task);
    struct fs_request *request = admin->request;

    if (err && !*request->cause)
        admin_explain(task, "%s",
                      task->op.store->stopped ? "the mount has stopped: see its log"
                      : err == -EUCLEAN       ? "the volume is damaged: run fsck.shoal"
                                              : strerror(-err));
    if (admin->end)
        admin->end(task);
    admin->request = NULL;
    if (!batch_running(&task->batch)) /* or else the mount has stopped, and will free the task */
        free_task(admin);
    request->done(request, err);
}

void *admin_start(struct fs *fs, struct fs_request *request, size_t size, size_t buffer_size,
                  task_step *first, void (*end)(struct task *task))
{
    struct admin_task *admin = xalloc(size);

    *admin = (struct admin_task){.fs = fs, .request = request, .end = end};
    *request->cause = '\0';
    list_append(&fs->admin_tasks, &admin->link);
    task_init(&admin->task, fs_store(fs), IO_METADATA, buffer_size, answer);
    task_start(&admin->task, first);
    return admin;
}

void admin_tasks_destroy(struct fs *fs)
{
    list_for_each (admin, &fs->admin_tasks, struct admin_task, link) {
        if (admin->request)
            answer(&admin->task, -EIO);
        else
            free_task(admin);
    }
}

int admin_progress(struct task *task, const char *step, uint64_t done, uint64_t total)
{
    struct fs_request *request = admin_of(task)->request;

    if (request->go_on && !request->go_on(request, step, done, total))
        return admin_fail(task, -ECANCELED, "stopped before it had finished");
    return 0;
}

int admin_await_thaw(struct task *task)
{
    if (!task->op.store->holds_changes)
        return 0;
    TRY(admin_progress(task, "waiting for the volume to be thawed", 0, 0));
    return task_after_pause(task, THAW_POLL, task->step);
}

void admin_explain(struct task *task, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(admin_of(task)->request->cause, sizeof(admin_of(task)->request->cause), format,
              arguments);
    va_end(arguments);
}

int admin_io_result(struct task *task, const char *what)
{
    int err = task->io_err;
    return err ? admin_fail(task, err, "cannot %s: %s", what, strerror(-err)) : 0;
}
