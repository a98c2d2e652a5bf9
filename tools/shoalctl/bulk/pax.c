#include "tools/shoalctl/bulk/pax.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <tar.h>
#include <unistd.h>

#include "base/clock.h"
#include "tools/shoalctl/bulk/owners.h"
#include "tools/shoalctl/bulk/tally.h"

#define EXTENDED_TYPE 'x'
#define PLAIN_NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    BLOCK = 512,
    RECORD = 20 * BLOCK, /* an archive's length is a multiple of this */
    BUFFER_BYTES = 256 * KIB,
};

struct header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[TMAGLEN], version[TVERSLEN], user[32], group[32], major[8], minor[8], unused[167];
};
static_assert(sizeof(struct header) == BLOCK, "a header is a block");

/* A stream in memory. */
struct text {
    FILE *stream;
    char *bytes;
    size_t length;
};

struct pax {
    int fd, err;
    uint64_t position;
    struct text keys; /* the extended header of the member that is being added */
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static void text_open(struct text *text)
{
    text->stream = open_memstream(&text->bytes, &text->length);
    assert(text->stream);
}

/* ---- Output */

static void write_out(struct pax *pax, const char *bytes, size_t length)
{
    while (length && !pax->err) {
        ssize_t written = write(pax->fd, bytes, length);
        if (written < 0) {
            pax->err = -errno;
            tally_failure("standard output", "", "cannot write: %m");
            return;
        }
        bytes += written;
        length -= written;
    }
}

/* With no bytes, this puts zeros. */
static void put(struct pax *pax, const char *bytes, uint64_t length)
{
    pax->position += length;
    while (length && !pax->err) {
        size_t part = MIN(length, BUFFER_BYTES - pax->buffered);

        if (bytes)
            memcpy(pax->buffer + pax->buffered, bytes, part);
        else
            memset(pax->buffer + pax->buffered, 0, part);
        bytes = bytes ? bytes + part : NULL;
        length -= part;
        pax->buffered = (pax->buffered + part) % BUFFER_BYTES;
        if (!pax->buffered)
            write_out(pax, pax->buffer, BUFFER_BYTES);
    }
}

static void pad(struct pax *pax, uint64_t unit)
{
    put(pax, NULL, round_up(pax->position, unit) - pax->position);
}

/* ---- Keys of the extended header */

/* A line is "LENGTH KEY=VALUE\n", and its length counts its own digits. */
static void add_key(struct pax *pax, const char *key, const void *value, size_t size)
{
    size_t rest = strlen(key) + size + strlen(" =\n"), length = rest + 1;

    for (size_t limit = 10; length >= limit; limit *= 10)
        length++;
    fprintf(pax->keys.stream, "%zu %s=", length, key);
    fwrite(value, 1, size, pax->keys.stream);
    fputc('\n', pax->keys.stream);
}

static void add_number_key(struct pax *pax, const char *key, uint64_t number)
{
    char digits[24];

    add_key(pax, key, digits, snprintf(digits, sizeof(digits), "%" PRIu64, number));
}

static void add_time_key(struct pax *pax, struct timespec time)
{
    bool borrows = time.tv_sec < 0 && time.tv_nsec;
    uint64_t seconds = time.tv_sec < 0 ? -(uint64_t)time.tv_sec - borrows : (uint64_t)time.tv_sec;
    char text[48];

    add_key(pax, "mtime", text,
            snprintf(text, sizeof(text), "%s%" PRIu64 ".%09ld", time.tv_sec < 0 ? "-" : "", seconds,
                     borrows ? (long)SECOND - time.tv_nsec : time.tv_nsec));
}

static void print_rule(FILE *out, const struct posix_acl_xattr_entry *rule)
{
    unsigned tag = le16toh(rule->e_tag), allowed = le16toh(rule->e_perm), id = le32toh(rule->e_id);
    bool is_user = tag & (ACL_USER | ACL_USER_OBJ);

    fputs(is_user            ? "user:"
          : tag == ACL_MASK  ? "mask:"
          : tag == ACL_OTHER ? "other:"
                             : "group:",
          out);
    if (tag & (ACL_USER | ACL_GROUP)) {
        const char *name = owner_name(is_user ? OWNER_USER : OWNER_GROUP, id);
        if (name && !name[strspn(name, PLAIN_NAME)])
            fputs(name, out);
        else
            fprintf(out, "%u", id);
    }
    fprintf(out, ":%c%c%c\n", allowed & ACL_READ ? 'r' : '-', allowed & ACL_WRITE ? 'w' : '-',
            allowed & ACL_EXECUTE ? 'x' : '-');
}

static void add_xattr_key(struct pax *pax, const struct xattr *xattr)
{
    struct text text;

    text_open(&text);
    if (xattr_is_acl(xattr->name)) {
        struct posix_acl_xattr_entry rule;
        for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof(rule) <= xattr->size;
             at += sizeof(rule))
            print_rule(text.stream, memcpy(&rule, (char *)xattr->value + at, sizeof(rule)));
        fclose(text.stream);
        add_key(pax,
                strcmp(xattr->name, XATTR_NAME_POSIX_ACL_ACCESS) ? "SCHILY.acl.default"
                                                                 : "SCHILY.acl.access",
                text.bytes, text.length);
    } else {
        fputs("SCHILY.xattr.", text.stream);
        for (const char *letter = xattr->name; *letter; letter++)
            fprintf(text.stream, strchr("%=", *letter) ? "%%%02X" : "%c", *letter);
        fclose(text.stream);
        add_key(pax, text.bytes, xattr->value, xattr->size);
    }
    free(text.bytes);
}

/* ---- Headers */

/* Returns false if the number does not fit, and then leaves 0. */
static bool set_octal(char *field, size_t size, uint64_t number)
{
    bool fits = !(number >> 3 * (size - 1));

    for (size_t i = size - 1; i--; number >>= 3)
        field[i] = (char)('0' + (fits ? number & 7 : 0));
    return fits;
}

static void set_number(struct pax *pax, char *field, size_t size, const char *key, uint64_t number)
{
    if (!set_octal(field, size, number))
        add_number_key(pax, key, number);
}

static void set_text(struct pax *pax, char *field, size_t size, const char *key, const char *text)
{
    size_t length = text ? strlen(text) : 0;

    if (length)
        memcpy(field, text, MIN(length, size - 1));
    if (length >= size)
        add_key(pax, key, text, length);
}

#define FIELD(name) header.name, sizeof(header.name)

static void put_header(struct pax *pax, struct header header)
{
    unsigned sum = 0;

    memcpy(header.magic, TMAGIC, TMAGLEN);
    memcpy(header.version, TVERSION, TVERSLEN);
    memset(header.checksum, ' ', sizeof(header.checksum));
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const unsigned char *)&header)[i];
    header.checksum[sizeof(header.checksum) - 2] = '\0';
    set_octal(header.checksum, sizeof(header.checksum) - 1, sum);
    put(pax, (const char *)&header, sizeof(header));
}

static void put_keys(struct pax *pax)
{
    struct header header = {.name = "./PaxHeader", .mode = "0000644", .type = EXTENDED_TYPE};

    fflush(pax->keys.stream);
    if (!pax->keys.length)
        return;
    set_octal(FIELD(size), pax->keys.length);
    put_header(pax, header);
    put(pax, pax->keys.bytes, pax->keys.length);
    pad(pax, BLOCK);
    rewind(pax->keys.stream);
}

static char type_of(const struct entry *entry)
{
    mode_t mode = entry->status.st_mode;

    return entry->link      ? LNKTYPE
           : S_ISDIR(mode)  ? DIRTYPE
           : S_ISLNK(mode)  ? SYMTYPE
           : S_ISCHR(mode)  ? CHRTYPE
           : S_ISBLK(mode)  ? BLKTYPE
           : S_ISFIFO(mode) ? FIFOTYPE
                            : REGTYPE;
}

static void put_headers(struct pax *pax, const struct entry *entry, const char *name, uint64_t size)
{
    const struct stat *status = &entry->status;
    struct header header = {.type = type_of(entry)};
    char *link = entry->link ? xformat("./%s", entry->link) : NULL;

    set_text(pax, FIELD(name), "path", name);
    set_text(pax, FIELD(link), "linkpath", link ? link : entry->target);
    set_text(pax, FIELD(user), "uname", owner_name(OWNER_USER, status->st_uid));
    set_text(pax, FIELD(group), "gname", owner_name(OWNER_GROUP, status->st_gid));
    set_number(pax, FIELD(uid), "uid", status->st_uid);
    set_number(pax, FIELD(gid), "gid", status->st_gid);
    set_number(pax, FIELD(size), "size", size);
    set_octal(FIELD(mode), status->st_mode & ALLPERMS);
    set_octal(FIELD(major), major(status->st_rdev));
    set_octal(FIELD(minor), minor(status->st_rdev));
    if (!set_octal(FIELD(mtime), status->st_mtim.tv_sec) || status->st_mtim.tv_nsec)
        add_time_key(pax, status->st_mtim);
    for (size_t i = 0; !link && i < entry->xattrs.count; i++)
        add_xattr_key(pax, &entry->xattrs.items[i]);
    put_keys(pax);
    put_header(pax, header);
    free(link);
}

/* ---- Members */

static void put_data(struct pax *pax, struct contents *contents, uint64_t length)
{
    struct span span;
    const void *bytes;

    while (!pax->err && !contents->next(contents, &span, &bytes) && span.length) {
        put(pax, bytes, span.length);
        length -= span.length;
        tally_add(0, span.length);
    }
    put(pax, NULL, length);
    pad(pax, BLOCK);
}

/* Version 1.0 of GNU's format: the member is a map in decimal and then the data, under a name that
 * keeps an ignorant reader from mistaking it for the file. The map's last line gives the size. */
static void put_sparse(struct pax *pax, const struct entry *entry, const char *name)
{
    const struct contents *contents = entry->contents;
    char stand_in[48];
    struct text map;
    uint64_t data = 0;

    text_open(&map);
    fprintf(map.stream, "%zu\n", contents->map_count + 1);
    for (size_t i = 0; i < contents->map_count; i++) {
        fprintf(map.stream, "%" PRIu64 "\n%" PRIu64 "\n", contents->map[i].offset,
                contents->map[i].length);
        data += contents->map[i].length;
    }
    fprintf(map.stream, "%jd\n0\n", (intmax_t)entry->status.st_size);
    fclose(map.stream);

    add_number_key(pax, "GNU.sparse.major", 1);
    add_number_key(pax, "GNU.sparse.minor", 0);
    add_key(pax, "GNU.sparse.name", name, strlen(name));
    add_number_key(pax, "GNU.sparse.realsize", entry->status.st_size);
    snprintf(stand_in, sizeof(stand_in), "./GNUSparseFile.0/%" PRIu64, pax->position);
    put_headers(pax, entry, stand_in, round_up(map.length, BLOCK) + data);
    put(pax, map.bytes, map.length);
    pad(pax, BLOCK);
    put_data(pax, entry->contents, data);
    free(map.bytes);
}

int pax_add(struct pax *pax, const struct entry *entry)
{
    char *name =
        xformat("./%s%s", entry->path, S_ISDIR(entry->status.st_mode) && *entry->path ? "/" : "");

    if (entry->link || !entry->contents) {
        put_headers(pax, entry, name, 0);
    } else if (entry->contents->has_holes) {
        put_sparse(pax, entry, name);
    } else {
        put_headers(pax, entry, name, entry->status.st_size);
        put_data(pax, entry->contents, entry->status.st_size);
    }
    free(name);
    return pax->err;
}

struct pax *pax_open(int fd)
{
    struct pax *pax = xalloc(sizeof(*pax));

    /* A pipe that holds a whole buffer wakes its reader less often. Other files refuse this. */
    fcntl(fd, F_SETPIPE_SZ, MAX(fcntl(fd, F_GETPIPE_SZ), BUFFER_BYTES));
    pax->fd = fd;
    text_open(&pax->keys);
    return pax;
}

int pax_close(struct pax *pax)
{
    put(pax, NULL, 2 * (uint64_t)BLOCK);
    pad(pax, RECORD);
    write_out(pax, pax->buffer, pax->buffered);

    int err = pax->err;
    fclose(pax->keys.stream);
    free(pax->keys.bytes);
    free(pax);
    return err;
}
