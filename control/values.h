/* Reading and writing the JSON values that the daemon and its clients exchange. */
#pragma once

#include <jansson.h>

#include "format/format.h"

/* These read a key of an object, and give 0 or "" if it is missing. */
uint64_t number_at(const json_t *object, const char *key);
const char *text_at(const json_t *object, const char *key);
double seconds_at(const json_t *object); /* the key "seconds" */

/* A user's text, as text_escape gives it. NULL becomes null. */
json_t *json_text(const char *text);

json_t *json_uuid(const uint8_t uuid[16]);

/* The names of those features that this version knows, as an array. */
json_t *json_features(uint64_t incompat);

/* What grow and tune can change. */
json_t *json_settings(const struct disk_super *super);
