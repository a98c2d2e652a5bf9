/* The program stays in the C locale. In a UTF-8 locale libarchive would normalise names. Here it
 * warns that it cannot convert them, and gives their bytes as they are. */
#include "tools/shoalctl/bulk/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <endian.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/shoalctl/bulk/decompress.h"
#include "tools/shoalctl/bulk/owners.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"

struct reader {
    struct contents contents;
    struct archive *archive;
    const char *name; /* for messages */
    struct path path, link;
    uint64_t size; /* of the member being read */
    bool broken, warned_of_slash;
};

static const char *cause(const struct reader *reader)
{
    const char *text = archive_error_string(reader->archive);
    return text ? text : "the archive is damaged";
}

static int read_next(struct contents *contents, struct span *span, const void **bytes)
{
    struct reader *reader = container_of(contents, struct reader, contents);
    size_t length = 0;
    la_int64_t offset = 0;
    int status;

    do
        status = archive_read_data_block(reader->archive, bytes, &length, &offset);
    while (status == ARCHIVE_OK && !length);
    *span = (struct span){offset, status == ARCHIVE_OK ? length : 0};
    if (status == ARCHIVE_EOF ||
        (status == ARCHIVE_OK && offset >= 0 && offset + length <= reader->size))
        return 0;
    tally_failure("", reader->path.text, "cannot read it from %s: %s", reader->name, cause(reader));
    reader->broken = status == ARCHIVE_FATAL;
    return -EIO;
}

/* Returns false for a name that has "..". */
static bool clean_path(struct reader *reader, const char *name, struct path *path)
{
    if (*name == '/' && !reader->warned_of_slash) {
        tally_warning(reader->name, "", "removing the leading '/' from names");
        reader->warned_of_slash = true;
    }
    path_cut(path, 0);
    for (size_t length; *name; name += length + (name[length] == '/')) {
        length = strcspn(name, "/");
        if (length == 2 && has_prefix(name, ".."))
            return false;
        if (length > 1 || (length && *name != '.'))
            path_push(path, name, length);
    }
    return true;
}

/* ---- Extended attributes and ACLs */

/* A header cannot have "=" in a key, so writers put %XX for that, and for "%". */
static char *decode_name(const char *encoded)
{
    char *name = xstrdup(encoded), *out = name;

    for (const char *in = encoded; *in; in++) {
        bool is_escape =
            *in == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2]);
        *out++ = (char)(is_escape ? strtol((char[]){in[1], in[2], '\0'}, NULL, 16) : *in);
        in += is_escape ? 2 : 0;
    }
    *out = '\0';
    return name;
}

/* As with tar, files get their SELinux labels from this host's policy. */
static void read_xattrs(struct archive_entry *member, struct xattrs *xattrs)
{
    const char *encoded;
    const void *value;
    size_t size;

    archive_entry_xattr_reset(member);
    while (archive_entry_xattr_next(member, &encoded, &value, &size) == ARCHIVE_OK) {
        char *name = decode_name(encoded);
        if (strcmp(name, XATTR_NAME_SELINUX) != 0)
            xattrs_set(xattrs, name, value, size);
        free(name);
    }
}

static uint16_t kernel_tag(int tag)
{
    switch (tag) {
    case ARCHIVE_ENTRY_ACL_USER_OBJ:
        return ACL_USER_OBJ;
    case ARCHIVE_ENTRY_ACL_USER:
        return ACL_USER;
    case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
        return ACL_GROUP_OBJ;
    case ARCHIVE_ENTRY_ACL_GROUP:
        return ACL_GROUP;
    case ARCHIVE_ENTRY_ACL_MASK:
        return ACL_MASK;
    default:
        return ACL_OTHER;
    }
}

static int compare_rules(const void *left, const void *right)
{
    const struct posix_acl_xattr_entry *a = left, *b = right;

    if (a->e_tag != b->e_tag)
        return le16toh(a->e_tag) - le16toh(b->e_tag);
    return (le32toh(a->e_id) > le32toh(b->e_id)) - (le32toh(a->e_id) < le32toh(b->e_id));
}

static void read_acl(struct archive_entry *member, int type, const char *name, struct entry *entry)
{
    int most = archive_entry_acl_reset(member, type), count = 0, kind, permissions, tag, number;
    const char *who;

    if (most <= 0)
        return;

    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry rules[];
    } *acl = xalloc(sizeof(*acl) + most * sizeof(*acl->rules));

    acl->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
    while (count < most && archive_entry_acl_next(member, type, &kind, &permissions, &tag, &number,
                                                  &who) == ARCHIVE_OK) {
        bool is_named = tag == ARCHIVE_ENTRY_ACL_USER || tag == ARCHIVE_ENTRY_ACL_GROUP;
        int64_t id = !is_named ? ACL_UNDEFINED_ID
                               : owner_id(tag == ARCHIVE_ENTRY_ACL_USER ? OWNER_USER : OWNER_GROUP,
                                          who, number);
        if (is_named && id < 0)
            break;
        acl->rules[count++] = (struct posix_acl_xattr_entry){htole16(kernel_tag(tag)),
                                                             htole16(permissions), htole32(id)};
    }
    qsort(acl->rules, count, sizeof(*acl->rules), compare_rules);
    if (count == most)
        xattrs_set(&entry->xattrs, name, acl, sizeof(*acl) + count * sizeof(*acl->rules));
    else if (!xattrs_have(&entry->xattrs, name))
        tally_failure("", entry->path, "its ACL names a user or group that this host lacks");
    free(acl);
}

/* ---- Members */

static bool read_owner(enum owner_kind kind, const char *name, int64_t number, uint32_t *id)
{
    int64_t found = geteuid() ? 0 : owner_id(kind, name, number);

    *id = found;
    return found >= 0 && found < UINT32_MAX;
}

/* Returns why the member cannot be made, or NULL. */
static const char *describe(struct reader *reader, struct archive_entry *member,
                            struct entry *entry)
{
    const char *name = archive_entry_pathname(member), *link = archive_entry_hardlink(member);
    struct stat *status = &entry->status;

    if (!name || !clean_path(reader, name, &reader->path))
        return "refused, since its name has '..'";
    if (link && !clean_path(reader, link, &reader->link))
        return "refused, since it is a hard link to a name that has '..'";
    *entry = (struct entry){
        .path = reader->path.text,
        .link = link ? reader->link.text : NULL,
        .status = {.st_mode = link ? S_IFREG : archive_entry_mode(member),
                   .st_size = archive_entry_size(member),
                   .st_rdev = archive_entry_rdev(member),
                   .st_mtim = {archive_entry_mtime(member), archive_entry_mtime_nsec(member)}},
    };
    if (!read_owner(OWNER_USER, archive_entry_uname(member), archive_entry_uid(member),
                    &status->st_uid) ||
        !read_owner(OWNER_GROUP, archive_entry_gname(member), archive_entry_gid(member),
                    &status->st_gid))
        return "its owner or group is out of range";
    if (!*entry->path && !S_ISDIR(status->st_mode))
        return "refused, since it would replace the directory itself";
    if (status->st_size < 0)
        return "its size is negative";
    if (S_ISLNK(status->st_mode) && !(entry->target = archive_entry_symlink(member)))
        return "it is a symlink without a target";
    if (S_ISREG(status->st_mode) && !link) {
        reader->size = status->st_size;
        reader->contents.has_holes = archive_entry_sparse_count(member) > 0;
        entry->contents = &reader->contents;
    }
    return NULL;
}

static int visit_member(struct reader *reader, struct archive_entry *member, entry_visitor *visit,
                        void *context)
{
    struct entry entry;
    const char *obstacle = describe(reader, member, &entry), *name = archive_entry_pathname(member);

    if (obstacle) {
        tally_failure("", name ? name : reader->name, "%s", obstacle);
        return 0;
    }
    read_xattrs(member, &entry.xattrs);
    read_acl(member, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, XATTR_NAME_POSIX_ACL_ACCESS, &entry);
    read_acl(member, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, XATTR_NAME_POSIX_ACL_DEFAULT, &entry);

    int result = visit(&entry, context);
    tally_add(1, 0);
    xattrs_clear(&entry.xattrs);
    return result;
}

/* Returns true if the archive's end was reached. After a damaged header, libarchive asks for a
 * retry at each block until it finds a sound one. */
static bool visit_members(struct reader *reader, entry_visitor *visit, void *context)
{
    for (int last = ARCHIVE_OK, status; !reader->broken; last = status) {
        struct archive_entry *member;

        status = archive_read_next_header(reader->archive, &member);
        if (status == ARCHIVE_EOF)
            return true;

        bool is_unconverted = status == ARCHIVE_WARN && strstr(cause(reader), "can't be converted");
        if (status != ARCHIVE_OK && !is_unconverted && (status != ARCHIVE_RETRY || last != status))
            tally_failure(reader->name, "", "%s", cause(reader));
        if (status == ARCHIVE_OK || status == ARCHIVE_WARN
                ? visit_member(reader, member, visit, context)
                : status != ARCHIVE_RETRY)
            break;
    }
    return false;
}

static void read_archive(struct reader *reader, int fd, entry_visitor *visit, void *context)
{
    struct archive *tar = reader->archive = archive_read_new();
    struct decompressor *decompressor;

    archive_read_support_format_tar(tar);
    if (decompressor_open(&decompressor, fd, tar) != ARCHIVE_OK) {
        tally_failure(reader->name, "", "cannot read it as a tar archive: %s", cause(reader));
    } else if (visit_members(reader, visit, context)) {
        if (archive_read_header_position(tar) == archive_filter_bytes(tar, 0))
            tally_warning(reader->name, "", "has no end marker, so it may have been cut short");
        if (decompressor_finish(decompressor, tar) != ARCHIVE_OK)
            tally_failure(reader->name, "", "%s", cause(reader));
    }
    archive_read_free(tar);
    decompressor_close(decompressor);
}

void archive_visit(const char *path, entry_visitor *visit, void *context)
{
    bool is_input = !strcmp(path, "-");
    struct reader reader = {.contents.next = read_next, .name = is_input ? "standard input" : path};
    int fd = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

    if (fd < 0)
        tally_failure(reader.name, "", "cannot open: %m");
    else if (isatty(fd))
        tally_failure(reader.name, "", "is a terminal, and no archive");
    else
        read_archive(&reader, fd, visit, context);
    if (fd >= 0 && !is_input)
        close(fd);
    free(reader.path.text);
    free(reader.link.text);
}
