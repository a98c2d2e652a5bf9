#include "tools/shoalctl/bulk/entry.h"

#include <stdlib.h>
#include <string.h>

static size_t index_of(const struct xattrs *xattrs, const char *name)
{
    size_t i = 0;

    while (i < xattrs->count && strcmp(xattrs->items[i].name, name) != 0)
        i++;
    return i;
}

bool xattrs_have(const struct xattrs *xattrs, const char *name)
{
    return index_of(xattrs, name) < xattrs->count;
}

void xattrs_set(struct xattrs *xattrs, const char *name, const void *value, size_t size)
{
    size_t i = index_of(xattrs, name);

    if (i == xattrs->count) {
        xattrs->items = xgrow(xattrs->items, i, &xattrs->capacity, sizeof(struct xattr));
        xattrs->items[xattrs->count++] = (struct xattr){.name = xstrdup(name)};
    }

    struct xattr *xattr = &xattrs->items[i];
    xattr->value = xresize(xattr->value, size, 1);
    xattr->size = size;
    if (size)
        memcpy(xattr->value, value, size);
}

void xattrs_clear(struct xattrs *xattrs)
{
    for (size_t i = 0; i < xattrs->count; i++) {
        free(xattrs->items[i].name);
        free(xattrs->items[i].value);
    }
    free(xattrs->items);
    *xattrs = (struct xattrs){0};
}

bool xattr_is_acl(const char *name)
{
    return !strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) ||
           !strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT);
}
