#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#include "base/log.h"
#include "format/features.h"
#include "tools/shoalctl/device.h"
#include "tools/shoalctl/retune.h"

#define MOST_EXPECTED_FILE_SIZE GIB

enum {
    MOST_EXPECTED_FILES = 1000000
};

static int take_number(const struct invocation *invocation, const char *option, uint64_t most,
                       json_t *arguments, const char *key)
{
    const char *text = option_value(invocation, option);
    uint64_t number;

    if (!text)
        return 0;
    if (!parse_number(text, 1, most, &number))
        return fail(MISUSE, "--%s takes a number from 1 to %u, not '%s'", option, (unsigned)most,
                    text);
    json_object_set_new(arguments, key, json_integer((json_int_t)number));
    return 0;
}

static int take_features(const struct invocation *invocation, const char *option, json_t *arguments)
{
    const char *list = option_value(invocation, option);
    uint64_t features = 0;

    if (!list)
        return 0;
    if (strchr(list, '^'))
        return fail(MISUSE, "--%s takes names without '^': use --enable and --disable", option);
    if (features_parse(list, &features))
        return MISUSE;
    json_object_set_new(arguments, option, json_integer((json_int_t)features));
    return 0;
}

static int take_reserve(const struct invocation *invocation, json_t *arguments)
{
    const char *given = option_value(invocation, "reserved");
    char copy[32], *end;

    if (!given)
        return 0;
    snprintf(copy, sizeof(copy), "%s", given);
    const char *text = text_unquote(copy);
    double parts = strtod(text, &end) * PARTS_PER_PERCENT;
    if (end == text || end != text + strspn(text, "0123456789.") || parts > MAX_ROOT_RESERVE ||
        (*end && strcmp(end + (*end == ' '), "%") != 0))
        return fail(MISUSE, "--reserved takes a percentage from 0 to %d, not '%s'",
                    MAX_ROOT_RESERVE / PARTS_PER_PERCENT, given);
    json_object_set_new(arguments, "root_reserve", json_integer((json_int_t)(parts + 0.5)));
    return 0;
}

static int take_options(const struct invocation *invocation, json_t *arguments)
{
    const char *label = option_value(invocation, "label");
    const char *size = option_value(invocation, "expected-file-size");
    uint64_t bytes = 0;

    TRY(take_number(invocation, "slots", MAX_SLOTS, arguments, "slots"));
    TRY(take_number(invocation, "expected-files", MOST_EXPECTED_FILES, arguments,
                    "expected_files"));
    TRY(take_reserve(invocation, arguments));
    TRY(take_features(invocation, "enable", arguments));
    TRY(take_features(invocation, "disable", arguments));
    if (number_at(arguments, "enable") & number_at(arguments, "disable"))
        return fail(MISUSE, "a feature cannot be both enabled and disabled");
    if (size && (!parse_size(size, &bytes) || !bytes || bytes > MOST_EXPECTED_FILE_SIZE))
        return fail(MISUSE, "--expected-file-size takes a size from 1 to 1G, not '%s'", size);
    if (size)
        json_object_set_new(arguments, "expected_file_size", json_integer((json_int_t)bytes));
    if (label && json_object_set_new(arguments, "label", json_string(label)))
        return fail(MISUSE, "the label is not valid UTF-8");
    if (!json_object_size(arguments) && !option_value(invocation, "new-uuid"))
        return fail(MISUSE, "tune needs something to change");
    return 0;
}

static int run(const struct invocation *invocation)
{
    json_t *arguments = json_object();
    int err = take_options(invocation, arguments);
    uuid_t uuid;

    if (err) {
        json_decref(arguments);
        return err;
    }
    uuid_generate_random(uuid);
    return retune(invocation, arguments, option_value(invocation, "new-uuid") ? uuid : NULL);
}

const struct command tune_command = {
    .name = "tune",
    .operands = "DIR|DEVICE",
    .summary = "add slots or features, or change the label, root's reserve, the hints or the UUID",
    .options =
        {
            {"slots", "N", "raise the number of nodes that can mount at once"},
            {"enable", "FEATURES", "turn them on, once every mount supports them"},
            {"disable", "FEATURES", "turn off lock_v2, to let release 0.1.0 mount again"},
            {"reserved", "PERCENT", "of the space, which only root may use (feature quota)"},
            {"label", "TEXT", "of up to 63 bytes"},
            {"expected-files", "N", "in a typical directory"},
            {"expected-file-size", "SIZE", "of a typical file"},
            {"new-uuid", NULL, "give a copy of a volume an identity of its own (DEVICE only)"},
            DEVICE_OPTIONS,
        },
    .run = run,
};
