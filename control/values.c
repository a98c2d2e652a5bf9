#include "control/values.h"

#include <stdlib.h>
#include <uuid/uuid.h>

#include "base/text.h"
#include "format/features.h"

uint64_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double seconds_at(const json_t *object)
{
    return json_number_value(json_object_get(object, "seconds"));
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();

    char *escaped = text_escape(text);
    json_t *string = json_string(escaped);

    free(escaped);
    return string;
}

json_t *json_uuid(const uint8_t uuid[16])
{
    char text[UUID_STR_LEN];

    uuid_unparse_lower(uuid, text);
    return json_string(text);
}

json_t *json_features(uint64_t incompat)
{
    uint64_t features = features_of_incompat(incompat);
    json_t *names = json_array();

    for (unsigned bit = 0; bit < 64; bit++)
        if (features >> bit & 1 && feature_name(bit))
            json_array_append_new(names, json_string(feature_name(bit)));
    return names;
}

json_t *json_settings(const struct disk_super *super)
{
    uint64_t bytes = get64(super->blocks) * BLOCK_BYTES;

    return json_pack("{so so sI sI sI sI sf so}", "uuid", json_uuid(super->uuid), "label",
                     json_text(super->label), "bytes", (json_int_t)bytes, "slots",
                     (json_int_t)get32(super->slot_count), "expected_files",
                     (json_int_t)get32(super->expected_files), "expected_file_size",
                     (json_int_t)get32(super->expected_file_size), "reserved_percent",
                     (double)get32(super->root_reserve) / PARTS_PER_PERCENT, "feature_names",
                     json_features(get64(super->incompat)));
}
