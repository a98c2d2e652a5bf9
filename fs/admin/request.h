/* The task that serves an administrator's request (fs/maintenance.h). */
#pragma once

#include "fs/maintenance.h"
#include "fs/state.h"
#include "store/task.h"

/* The first member of its user's state. */
struct admin_task {
    struct task task;
    struct fs *fs;
    struct fs_request *request;     /* NULL once it has been answered */
    void (*end)(struct task *task); /* optional; comes before the request's `done` */
    struct list link;
};

/* Returns zeroed state of `size` bytes, whose first step runs soon. It is freed at the end. */
void *admin_start(struct fs *fs, struct fs_request *request, size_t size, size_t buffer_size,
                  task_step *first, void (*end)(struct task *task));
void admin_tasks_destroy(struct fs *fs);

/* Tells the request's owner. -ECANCELED if the work is no longer wanted. */
int admin_progress(struct task *task, const char *step, uint64_t done, uint64_t total);

/* Has the step run again later if the volume is frozen. Unlike txn_admit_change, this notices when
 * the work is no longer wanted. */
int admin_await_thaw(struct task *task);

/* Sets the request's cause. admin_fail also yields `code`. */
void admin_explain(struct task *task, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define admin_fail(task, code, ...) (admin_explain(task, __VA_ARGS__), (code))

/* The result of the last batch, which was to do `what`. */
int admin_io_result(struct task *task, const char *what);
