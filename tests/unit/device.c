/* The libaio device and the fences that need no LUN, on an image file. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "tests/support/device_checks.h"
#include "tests/support/unit.h"

static struct loop loop;
static char directory[] = "/var/tmp/shoal-device-XXXXXX";
static char last_line[1024];

static void remember(int level, const char *line)
{
    snprintf(last_line, sizeof(last_line), "%s", line);
}

static void remove_directory(void)
{
    const char *const files[] = {"image", "fifo", "agent", "agent.input", "secrets"};

    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        unlink(files[i]);
    rmdir(directory);
}

/* Leaves the test in a directory of its own, with a blank file "image". */
static void start(void)
{
    if (!loop.clock.ops) {
        CHECK(mkdtemp(directory) && !chdir(directory) && !loop_init(&loop));
        atexit(remove_directory);
        log_set_sink(remember);
    }
    unlink("image");
    int fd = open("image", O_CREAT | O_WRONLY, 0600);
    CHECK(fd >= 0 && !ftruncate(fd, EXERCISE_BYTES + 100) && !close(fd));
}

static struct device *open_image(bool read_only)
{
    struct device *device;

    CHECK_EQUAL(
        device_open(&loop, "image", &(struct device_options){.read_only = read_only}, &device), 0);
    return device;
}

static struct fence *open_fence(struct device *device, const char *method, uint64_t incarnation)
{
    struct fence *fence;

    CHECK_EQUAL(fence_open(&loop, device, method, false, &fence), 0);
    CHECK_EQUAL(enroll_wait(&loop, fence, incarnation), 0);
    return fence;
}

static void close_both(struct fence *fence, struct device *device)
{
    fence->ops->close(fence);
    device_close(device);
}

static void check_refused(const char *name, int err, const char *message)
{
    struct device *device;

    CHECK_EQUAL(device_open(&loop, name, &(struct device_options){0}, &device), err);
    CHECK(strstr(last_line, message));
}

static void data_survives_any_shape_of_command(void)
{
    start();
    struct device *device = open_image(false);
    CHECK_EQUAL(device->size, EXERCISE_BYTES);
    CHECK_EQUAL(exercise_device(&loop, device, unit_seed()), 0);
    device_close(device);
}

static void long_buffers_are_split(void)
{
    size_t length = 2 * IO_MAX_BYTES + 4096;
    uint8_t *written = xalloc_io(length), *read = xalloc_io(length);

    start();
    struct device *device = open_image(false);
    for (size_t i = 0; i < length; i++)
        written[i] = i % 251;
    CHECK_EQUAL(device_write_wait(&loop, device, 4096, written, length), 0);
    CHECK_EQUAL(device_read_wait(&loop, device, 4096, read, length), 0);
    CHECK(!memcmp(written, read, length));
    CHECK_EQUAL(device->counts[IO_METADATA].writes, 3);
    device_close(device);
    free(written);
    free(read);
}

static void bad_paths_are_explained(void)
{
    start();
    check_refused("missing", -ENOENT, "cannot open missing: No such file");
    check_refused(".", -EISDIR, "is a directory");
    check_refused("/dev/null", -ENOTBLK, "neither a block device nor an image");
    CHECK(!mkfifo("fifo", 0600));
    check_refused("fifo", -ENOTBLK, "neither a block device nor an image");

    bool root = !geteuid();
    struct device *device;
    CHECK(!chmod(".", 0711) && !chmod("image", 0444) && (!root || !seteuid(65534)));
    int err = device_open(&loop, "image", &(struct device_options){0}, &device);
    CHECK(!root || !seteuid(0));
    CHECK_EQUAL(err, -EACCES);
    CHECK(strstr(last_line, "for writing: Permission denied"));
}

static void failures_are_reported(void)
{
    void *buffer = xalloc_io(8192);

    start();
    struct device *device = open_image(true);
    CHECK_EQUAL(device_read_wait(&loop, device, 0, buffer, 8192), 0);
    CHECK_EQUAL(device_write_wait(&loop, device, 0, buffer, 8192), -EROFS);
    CHECK(!truncate("image", 4096)); /* a short read, then an empty one */
    CHECK_EQUAL(device_read_wait(&loop, device, 0, buffer, 8192), -EIO);
    CHECK(strstr(last_line, "has shrunk"));
    device_close(device);
    free(buffer);
}

static struct device *closing;

static void close_on_completion(struct io *io, int err)
{
    assert(closing);
    device_close(closing);
    closing = NULL;
}

static void a_callback_may_close_the_device(void)
{
    struct iovec segment = {xalloc_io(4096), 4096};
    struct io reads[300];

    start();
    closing = open_image(true);
    for (size_t i = 0; i < ARRAY_SIZE(reads); i++) {
        reads[i] = (struct io){
            .length = 4096, .segments = &segment, .segment_count = 1, .done = close_on_completion};
        device_submit(closing, &reads[i]);
    }
    while (closing)
        loop_step(&loop, NEVER);
    CHECK_EQUAL(clock_next_deadline(&loop.clock), NEVER);
    free(segment.iov_base);
}

/* A process that enrolls and then freezes. */
static pid_t start_frozen_mount(uint64_t incarnation)
{
    int status;
    pid_t child = fork();

    if (!child) {
        struct device *device;
        struct fence *fence;
        if (!loop_init(&loop) &&
            !device_open(&loop, "image", &(struct device_options){0}, &device) &&
            !fence_open(&loop, device, "auto", false, &fence) &&
            !enroll_wait(&loop, fence, incarnation))
            raise(SIGSTOP);
        _exit(1);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static bool ended(struct fence *fence, uint64_t incarnation)
{
    return fence->ops->has_ended(fence, &(struct fence_target){incarnation, 0, ""});
}

static void expel_kills_only_its_target(void)
{
    int status;

    start();
    pid_t victim = start_frozen_mount(UINT64_MAX), bystander = start_frozen_mount(2);
    struct device *device = open_image(false);
    struct fence *fence = open_fence(device, "auto", 3);
    CHECK(!ended(fence, UINT64_MAX) && !ended(fence, 2) && !ended(fence, 3));

    CHECK_EQUAL(expel_wait(&loop, fence, UINT64_MAX), 0);
    CHECK(waitpid(victim, &status, 0) == victim && WTERMSIG(status) == SIGKILL);
    CHECK_EQUAL(waitpid(bystander, &status, WNOHANG), 0);
    CHECK(ended(fence, UINT64_MAX) && !ended(fence, 2));
    CHECK_EQUAL(expel_wait(&loop, fence, UINT64_MAX), 0);

    CHECK(!kill(bystander, SIGKILL) && waitpid(bystander, &status, 0) == bystander);
    CHECK(ended(fence, 2));
    CHECK_EQUAL(withdraw_wait(&loop, fence), 0);
    close_both(fence, device);
}

/* It may be alive behind an iSCSI target that serves this image. */
static void an_unknown_mount_has_not_ended(void)
{
    start();
    struct device *device = open_image(false);
    struct fence *fence = open_fence(device, "auto", 1);
    CHECK(!ended(fence, 99));
    close_both(fence, device);
}

static void manual_waits_for_confirmation(void)
{
    struct outcome outcome = {0};

    start();
    struct device *device = open_image(false);
    struct fence *fence = open_fence(device, "manual", 1);
    CHECK_EQUAL(fence_confirm(fence), -ENOENT);
    fence->ops->expel(fence, &(struct fence_target){2, 7, "victim"}, outcome_set, &outcome);
    loop_step(&loop, 10 * MILLISECOND);
    CHECK(!outcome.finished && strstr(last_line, "node 7 (victim"));
    CHECK_EQUAL(fence_confirm(fence), 0);
    CHECK_EQUAL(fence_confirm(fence), -ENOENT);
    CHECK_EQUAL(outcome_wait(&loop, &outcome), 0);
    close_both(fence, device);
}

UNIT_MAIN(TEST(data_survives_any_shape_of_command), TEST(long_buffers_are_split),
          TEST(bad_paths_are_explained), TEST(failures_are_reported),
          TEST(a_callback_may_close_the_device), TEST(expel_kills_only_its_target),
          TEST(an_unknown_mount_has_not_ended), TEST(manual_waits_for_confirmation))
