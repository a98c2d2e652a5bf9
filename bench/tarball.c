#include "bench/tarball.h"

#include "base/log.h"
#include "base/util.h"
#include "bench/interrupt.h"

#define CHUNK (64 * KIB)

static int archive_failure(struct archive *archive, const char *what)
{
    const char *cause = archive_error_string(archive);
    return fail(-EIO, "%s: %s", what, cause ? cause : "damaged archive");
}

/* Warnings are about names in other character sets, which are no concern of ours. */
static int walk(const char *path, int (*support_format)(struct archive *), tarball_visitor *visit,
                void *context)
{
    struct archive *source = archive_read_new();
    archive_read_support_filter_all(source);
    support_format(source);

    int error = archive_read_open_filename(source, path, CHUNK) ? archive_failure(source, path) : 0;
    while (!error) {
        struct archive_entry *member;
        int result = archive_read_next_header(source, &member);
        if (result == ARCHIVE_EOF)
            break;
        if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
            error = visit(source, member, context);
        else
            error = archive_failure(source, path);
        if (!error)
            error = interrupt_check();
    }
    archive_read_free(source);
    return error;
}

int tarball_walk(const char *path, tarball_visitor *visit, void *context)
{
    return walk(path, archive_read_support_format_tar, visit, context);
}

static int write_as(const char *path, int (*set_format)(struct archive *), tarball_filler *fill,
                    const void *context)
{
    struct archive *tarball = archive_write_new();
    set_format(tarball);
    int error = archive_write_open_filename(tarball, path) ? archive_failure(tarball, path)
                                                           : fill(tarball, context);
    if (archive_write_close(tarball) && !error)
        error = archive_failure(tarball, path);
    archive_write_free(tarball);
    return error;
}

int tarball_write(const char *path, tarball_filler *fill, const void *context)
{
    return write_as(path, archive_write_set_format_gnutar, fill, context);
}

int tarball_add(struct archive *tarball, struct archive_entry *member)
{
    if (archive_write_header(tarball, member) < ARCHIVE_WARN)
        return archive_failure(tarball, "cannot write the tree");
    return interrupt_check();
}

int tarball_add_data(struct archive *tarball, const void *data, size_t length)
{
    if (archive_write_data(tarball, data, length) != (ssize_t)length)
        return archive_failure(tarball, "cannot write the tree");
    return interrupt_check();
}

int tarball_copy_data(struct archive *tarball, struct archive *source)
{
    char chunk[CHUNK];
    ssize_t length;
    while ((length = archive_read_data(source, chunk, sizeof(chunk))) > 0)
        TRY(tarball_add_data(tarball, chunk, length));
    return length < 0 ? archive_failure(source, "cannot read the tree") : 0;
}

/* To libarchive, a "raw" archive is any stream of bytes, as a single member. */
static int copy_stream(struct archive *source, struct archive_entry *member, void *copy)
{
    TRY(tarball_add(copy, member));
    return tarball_copy_data(copy, source);
}

static int fill_decompressed(struct archive *copy, const void *source_path)
{
    return walk(source_path, archive_read_support_format_raw, copy_stream, copy);
}

int tarball_decompress(const char *source_path, const char *path)
{
    return write_as(path, archive_write_set_format_raw, fill_decompressed, source_path);
}
