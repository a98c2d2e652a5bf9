#include "control/tuning.h"

#include "control/values.h"

bool tuning_from_json(json_t *arguments, struct fs_tuning *tuning)
{
    json_int_t bytes = -1, slots = 0, files = 0, file_size = 0, enable = 0, disable = 0;
    json_int_t reserve = -1;
    int relative = false;

    if (json_unpack(arguments, "{s?I s?b s?I s?s s?I s?I s?I s?I s?I !}", "bytes", &bytes,
                    "relative", &relative, "slots", &slots, "label", &tuning->label,
                    "expected_files", &files, "expected_file_size", &file_size, "enable", &enable,
                    "disable", &disable, "root_reserve", &reserve))
        return false;
    tuning->grow = bytes >= 0;
    tuning->relative = relative;
    tuning->bytes = MAX(bytes, 0);
    tuning->slots = slots;
    tuning->expected_files = files;
    tuning->expected_file_size = file_size;
    tuning->enable = enable;
    tuning->disable = disable;
    tuning->reserves = reserve >= 0;
    tuning->root_reserve = MAX(reserve, 0);
    return (uint64_t)(slots | files | file_size | MAX(reserve, 0)) <= UINT32_MAX;
}

json_t *tuning_answer(const struct fs_tuning *tuning, const struct disk_super *after)
{
    return json_pack("{sb so so}", "changed",
                     get64(after->revision) != get64(tuning->before.revision), "before",
                     json_settings(&tuning->before), "after", json_settings(after));
}
