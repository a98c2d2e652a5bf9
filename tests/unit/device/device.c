/* What needs no LUN: the libaio device and its fences on an image file, and iSCSI addresses. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "device/iscsi/address.h"
#include "fence/open.h"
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
    CHECK_EQUAL(register_wait(&loop, fence, incarnation), 0);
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

/* A process that registers and then freezes. */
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
            !register_wait(&loop, fence, incarnation))
            raise(SIGSTOP);
        _exit(1);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static bool ended(struct fence *fence, uint64_t incarnation)
{
    return fence->ops->has_ended(fence, &(struct fence_target){.incarnation = incarnation});
}

static void fencing_kills_only_its_target(void)
{
    int status;

    start();
    pid_t victim = start_frozen_mount(UINT64_MAX), bystander = start_frozen_mount(2);
    struct device *device = open_image(false);
    struct fence *fence = open_fence(device, "auto", 3);
    CHECK(!ended(fence, UINT64_MAX) && !ended(fence, 2) && !ended(fence, 3));

    CHECK_EQUAL(fence_wait(&loop, fence, UINT64_MAX), 0);
    CHECK(waitpid(victim, &status, 0) == victim && WTERMSIG(status) == SIGKILL);
    CHECK_EQUAL(waitpid(bystander, &status, WNOHANG), 0);
    CHECK(ended(fence, UINT64_MAX) && !ended(fence, 2));
    CHECK_EQUAL(fence_wait(&loop, fence, UINT64_MAX), 0);

    CHECK(!kill(bystander, SIGKILL) && waitpid(bystander, &status, 0) == bystander);
    CHECK(ended(fence, 2));
    CHECK_EQUAL(unregister_wait(&loop, fence), 0);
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
    fence->ops->fence(fence, &(struct fence_target){2, .node_id = 7, .host = "victim"}, outcome_set,
                      &outcome);
    loop_step(&loop, 10 * MILLISECOND);
    CHECK(!outcome.finished && strstr(last_line, "node 7 (victim"));
    CHECK_EQUAL(fence_confirm(fence), 0);
    CHECK_EQUAL(fence_confirm(fence), -ENOENT);
    CHECK_EQUAL(outcome_wait(&loop, &outcome), 0);
    close_both(fence, device);
}

static void write_file(const char *path, mode_t mode, const char *text)
{
    unlink(path);
    int fd = open(path, O_CREAT | O_WRONLY, mode);
    CHECK(fd >= 0 && dprintf(fd, "%s", text) >= 0 && !close(fd));
}

static void an_agent_decides(void)
{
    struct outcome outcome = {0};
    struct fence *fence;
    char method[PATH_MAX], input[256] = "";

    start();
    struct device *device = open_image(false);
    snprintf(method, sizeof(method), "agent:%s/agent", directory);
    CHECK_EQUAL(fence_open(&loop, device, method, false, &fence), -ENOENT);
    CHECK_EQUAL(fence_open(&loop, device, "agent:agent", false, &fence), -EINVAL);
    CHECK_EQUAL(fence_open(&loop, device, "agent:/", false, &fence), -EINVAL);
    CHECK_EQUAL(fence_open(&loop, device, "none", false, &fence), -EINVAL);

    write_file("agent", 0700, "#!/bin/sh\ncat >agent.input\ntest -z \"$SHOAL_CHAP_PASSWORD\"\n");
    fence = open_fence(device, method, 1);
    CHECK(!setenv("SHOAL_CHAP_PASSWORD", "sesame", 1));
    CHECK_EQUAL(fence_wait(&loop, fence, 2), 0);
    CHECK(!unsetenv("SHOAL_CHAP_PASSWORD"));
    int fd = open("agent.input", O_RDONLY);
    CHECK(read(fd, input, sizeof(input) - 1) > 0 && !close(fd));
    CHECK(!strcmp(input, "action=off\nnodename=victim\nplug=victim\nnodeid=7\n"));
    CHECK_EQUAL(fence_confirm(fence), -EOPNOTSUPP);

    fence->ops->fence(fence, &(struct fence_target){2, .node_id = 7, .host = "a\naction=on"},
                      outcome_set, &outcome);
    CHECK_EQUAL(outcome_wait(&loop, &outcome), -EINVAL);

    write_file("agent", 0700, "#!/bin/sh\nseq 100000\necho no such plug >&2\nexit 3\n");
    CHECK_EQUAL(fence_wait(&loop, fence, 2), -EIO);
    CHECK(strstr(last_line, "status 3") && strstr(last_line, "no such plug"));

    write_file("agent", 0700, "#!/bin/sh\nexec sleep 1000\n");
    fence->ops->fence(fence, &(struct fence_target){2, .node_id = 7, .host = "victim"}, outcome_set,
                      &outcome);
    close_both(fence, device);
    CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static void urls_are_parsed_and_never_repeated(void)
{
    static const char *const bad[] = {
        "iscsi://alice%sesame@localhost/iqn/1",
        "iscsi://alice:se/same@localhost/iqn/1",
        "iscsi://localhost/iqn/1?target_password=sesame",
        "iscsi://localhost:sesame/iqn/1",
        "iscsi://localhost:0/iqn/1",
        "iscsi://[::1/sesame/1",
        "iscsi:///sesame/1",
        "iscsi://localhost/sesame",
        "iscsi://localhost//1",
        "iscsi://localhost/se%0Asame/1",
        "iscsi://localhost:3260,sesame/iqn/1",
        "iscsi://localhost/sesame/16384",
        "iscsi:/localhost/sesame/1",
        "nbd://localhost/sesame/1",
    };
    struct device_options options = {.initiator = "iqn.own"};
    struct iscsi_address address;

    start();
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        CHECK(device_is_url(bad[i]));
        CHECK_EQUAL(iscsi_address_parse(bad[i], &options, &address), -EINVAL);
        CHECK(strstr(last_line, "URL") && !strstr(last_line, "same"));
    }
    CHECK(!device_is_url("/dev/disk/by-path/ip-127.0.0.1:3260-iscsi-iqn:a-lun-1"));
    CHECK_EQUAL(iscsi_address_parse("iscsi://[::1]:860/iqn.a:b/300", &options, &address), 0);
    CHECK(!strcmp(address.host, "::1") && !strcmp(address.target, "iqn.a:b"));
    CHECK(address.port == 860 && address.lun == 300 && !strcmp(address.initiator, "iqn.own"));
    options.initiator = "\"iqn.quoted\"";
    CHECK_EQUAL(iscsi_address_parse("iscsi://[::1]:860,1/iqn.a%3Ab%3ac%/2/", &options, &address),
                0);
    CHECK(!strcmp(address.host, "::1") && !strcmp(address.target, "iqn.a:b:c%"));
    CHECK(address.port == 860 && address.lun == 2 && !strcmp(address.initiator, "iqn.quoted"));
    CHECK_EQUAL(iscsi_address_parse("iscsi://host,1/iqn/1", &options, &address), 0);
    CHECK(!strcmp(address.host, "host") && address.port == 3260);
    options.initiator = "two words";
    CHECK_EQUAL(iscsi_address_parse("iscsi://localhost/iqn/1", &options, &address), -EINVAL);
}

static int parse_secrets(const char *text, struct iscsi_address *address)
{
    write_file("secrets", 0600, text);
    return iscsi_address_parse("iscsi://localhost/iqn/1",
                               &(struct device_options){.credentials = "secrets"}, address);
}

static void credentials_are_read_leniently_and_never_repeated(void)
{
    static const char *const bad[] = {"", "sesame", "sesame = x", "username = sesame",
                                      "username=a\npassword=b\ntarget_password=sesame"};
    struct iscsi_address address;

    start();
    CHECK_EQUAL(parse_secrets("\xef\xbb\xbf# array\r\n\r\n  Username\t= alice \r\n; x\r\n"
                              "password=a=b #c\r\ntarget_username='t'\ntarget_password=\" p \"",
                              &address),
                0);
    CHECK(!strcmp(address.chap.username, "alice") && !strcmp(address.chap.password, "a=b #c"));
    CHECK(!strcmp(address.target_chap.username, "t"));
    CHECK(!strcmp(address.target_chap.password, " p "));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        CHECK_EQUAL(parse_secrets(bad[i], &address), -EINVAL);
        CHECK(!strstr(last_line, "sesame"));
    }
    char text[400];
    snprintf(text, sizeof(text), "username=a\npassword=%0256d", 0);
    CHECK_EQUAL(parse_secrets(text, &address), -EINVAL);
    CHECK(strstr(last_line, "line 2"));
}

UNIT_MAIN(TEST(data_survives_any_shape_of_command), TEST(long_buffers_are_split),
          TEST(bad_paths_are_explained), TEST(failures_are_reported),
          TEST(a_callback_may_close_the_device), TEST(fencing_kills_only_its_target),
          TEST(an_unknown_mount_has_not_ended), TEST(manual_waits_for_confirmation),
          TEST(an_agent_decides), TEST(urls_are_parsed_and_never_repeated),
          TEST(credentials_are_read_leniently_and_never_repeated))
