#include "device/tags.h"

#include <blkid.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static char *link_of(const char *folder, const char *typed)
{
    size_t room = 4 * strlen(typed) + sizeof("\\x00");
    char *copy = xstrdup(typed), *value = text_unquote(copy), *encoded = xalloc(room);

    for (char *c = value; *c && strstr(folder, "uuid"); c++)
        *c = (char)tolower((unsigned char)*c);
    blkid_encode_string(value, encoded, room);
    char *link = xformat("/dev/disk/by-%s/%s", folder, encoded);
    free(encoded);
    free(copy);
    return link;
}

char *device_path_of(const char *name)
{
    static const char *const tags[] = {"label", "uuid", "partlabel", "partuuid"};
    size_t length = strcspn(name, "=");

    /* An image may have such a name. */
    for (size_t i = 0; i < ARRAY_SIZE(tags) && name[length]; i++)
        if (length == strlen(tags[i]) && !strncasecmp(name, tags[i], length) && access(name, F_OK))
            return link_of(tags[i], name + length + 1);
    return xstrdup(name);
}
