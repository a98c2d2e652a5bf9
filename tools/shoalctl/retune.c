#include "tools/shoalctl/retune.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "alloc/policy.h"
#include "base/log.h"
#include "control/tuning.h"
#include "dlm/transports.h"
#include "format/superblock.h"
#include "tools/shoalctl/device.h"
#include "volume/recognise.h"

struct private_mount {
    struct offline_host host;
    struct transport *transport;
    struct fs *fs;
    int failure; /* of the mount */
    struct fs_tuning tuning;
    json_t *answer;
};

static void settled(void *context)
{
    offline_finish(&((struct private_mount *)context)->host.offline, 0);
}

static void failed(void *context, int err)
{
    struct private_mount *mount = context;

    mount->failure = err;
    offline_finish(&mount->host.offline, err);
}

static void invalidate(void *context, struct fs_invalidation *invalidation)
{
    fs_invalidated(((struct private_mount *)context)->fs, invalidation);
}

static bool in_use(void *context, uint64_t ino)
{
    return false;
}

static void tuned(struct fs_request *request, int err)
{
    offline_finish(&container_of(request, struct private_mount, tuning.request)->host.offline, err);
}

static int tune_mounted(struct private_mount *mount)
{
    mount->tuning.request.done = tuned;
    fs_tune(mount->fs, &mount->tuning);
    int err = offline_wait(&mount->host.offline);
    if (mount->failure)
        return mount->failure;
    if (err)
        log_error("%s", mount->tuning.request.cause);
    else
        mount->answer = tuning_answer(&mount->tuning, fs_super(mount->fs));
    fs_unmount(mount->fs);
    TRY(offline_wait(&mount->host.offline));
    return err;
}

static int mount_and_tune(struct private_mount *mount)
{
    static const struct fs_events events = {
        .mounted = settled,
        .unmounted = settled,
        .failed = failed,
        .invalidate = invalidate,
        .in_use = in_use,
    };
    struct offline *offline = &mount->host.offline;
    struct fs_config config = {
        .clock = offline->clock,
        .device = offline->device,
        .fence = offline->fence,
        .host = "shoalctl",
        .cluster = "shoalctl",
        .is_copy = mount->tuning.uuid != NULL,
        .commit_interval = SECOND,
        .cache_bytes = FS_MIN_CACHE_BYTES,
        .mechanisms = ALLOC_DEFAULT,
        .events = &events,
        .context = mount,
    };

    TRY(super_read(offline->context, offline->device, &config.super));
    TRY(offline_check_unused(offline, &(struct survey){0}));
    config.transport = mount->transport = transport_open_local(offline->clock);
    mount->fs = fs_mount(&config);
    TRY(offline_wait(offline));
    return tune_mounted(mount);
}

static int tune_device(const struct invocation *invocation, struct private_mount *mount)
{
    TRY(open_operand(invocation, false, &mount->host));
    int err = mount_and_tune(mount);
    offline_close_device(&mount->host);
    if (mount->fs) {
        fs_destroy(mount->fs);
        transport_close(mount->transport);
    }
    offline_close(&mount->host);
    return err;
}

static void print_change(const json_t *before, const json_t *after, const char *key,
                         const char *name)
{
    const json_t *old = json_object_get(before, key), *new = json_object_get(after, key);
    uint64_t from = json_integer_value(old), to = json_integer_value(new);

    if (json_equal(old, new))
        return;
    if (json_is_string(new))
        printf("%s: '%s' (was '%s')\n", name, json_string_value(new), json_string_value(old));
    else if (json_is_real(new))
        printf("%s: %g%% (was %g%%)\n", name, json_real_value(new), json_real_value(old));
    else if (strstr(name, "size"))
        printf("%s: %s (was %s)\n", name, size_text(to).text, size_text(from).text);
    else
        printf("%s: %" PRIu64 " (was %" PRIu64 ")\n", name, to, from);
}

/* Prints the features that `settings` has and `other` lacks. */
static void print_features_of(const json_t *settings, const json_t *other, const char *verb)
{
    const json_t *names = json_object_get(settings, "feature_names"),
                 *others = json_object_get(other, "feature_names");

    for (size_t i = 0; i < json_array_size(names); i++) {
        bool shared = false;
        for (size_t j = 0; j < json_array_size(others); j++)
            shared |= json_equal(json_array_get(names, i), json_array_get(others, j));
        if (!shared)
            printf("%s: %s\n", json_string_value(json_array_get(names, i)), verb);
    }
}

static void print_changes(json_t *answer)
{
    static const char *const names[][2] = {
        {"uuid", "UUID"},
        {"label", "label"},
        {"bytes", "size"},
        {"slots", "slots"},
        {"expected_files", "expected files"},
        {"expected_file_size", "expected file size"},
        {"reserved_percent", "reserved for root"},
    };
    const json_t *before = json_object_get(answer, "before"),
                 *after = json_object_get(answer, "after");

    if (!json_is_true(json_object_get(answer, "changed")))
        printf("nothing to change: the volume has %s and %" PRIu64 " slots\n",
               size_text(number_at(after, "bytes")).text, number_at(after, "slots"));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        print_change(before, after, names[i][0], names[i][1]);
    print_features_of(after, before, "enabled");
    print_features_of(before, after, "disabled");
}

/* An upgrade leaves the daemon running, and a daemon of release 0.1.0 would not say what it lacks.
 */
static int check_daemon_has_features(const char *path)
{
    json_t *status;

    TRY(control_ask(&(struct question){.path = path, .command = "status"}, &status));
    bool has_features = json_object_get(status, "feature_names");
    json_decref(status);
    return has_features ? 0
                        : fail(-EOPNOTSUPP,
                               "the daemon of %s is of shoal 0.1.0, which has no features: unmount "
                               "the volume and mount it again to run the new one",
                               path);
}

static int tune_online(const struct invocation *invocation, json_t *arguments)
{
    bool features = json_object_get(arguments, "enable") || json_object_get(arguments, "disable");
    int err = features ? check_daemon_has_features(invocation->operands[0]) : 0;

    if (!err)
        return ask_and_print(invocation, arguments, print_changes);
    json_decref(arguments);
    return err;
}

int retune(const struct invocation *invocation, json_t *arguments, const uint8_t *uuid)
{
    struct private_mount mount = {.tuning = {.uuid = uuid, .offline = true}};
    bool online = operand_is_directory(invocation);

    if (online && !uuid)
        return tune_online(invocation, arguments);

    bool understood = tuning_from_json(arguments, &mount.tuning);
    assert(understood);
    int err = online ? fail(MISUSE, "a new UUID needs a DEVICE that is mounted nowhere")
                     : tune_device(invocation, &mount);
    json_decref(arguments);
    if (err)
        json_decref(mount.answer);
    return err ? err : print_answer(invocation, mount.answer, print_changes);
}
