#include "tools/shoalctl/bulk/decompress.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "tools/shoalctl/bulk/tally.h"

enum {
    READ_BYTES = 128 * KIB
};

/* To libarchive, the whole input is the one member of a "raw" archive. */
struct decompressor {
    struct archive *raw;
    struct stat input;
};

static int pass_error(struct decompressor *decompressor, struct archive *tar)
{
    const char *cause = archive_error_string(decompressor->raw);

    archive_set_error(tar, EIO, "%s", cause ? cause : "the compressed data is damaged");
    return ARCHIVE_FATAL;
}

static la_ssize_t read_block(struct archive *tar, void *context, const void **bytes)
{
    struct decompressor *decompressor = context;
    la_int64_t offset;
    size_t length;
    int status = archive_read_data_block(decompressor->raw, bytes, &length, &offset);

    if (S_ISREG(decompressor->input.st_mode))
        tally_set_fraction((double)archive_filter_bytes(decompressor->raw, -1) /
                           (double)MAX(decompressor->input.st_size, 1));
    if (status == ARCHIVE_EOF)
        return 0;
    return status == ARCHIVE_OK ? (la_ssize_t)length : pass_error(decompressor, tar);
}

/* libarchive's own gzip filter ignores the checksum, so gzip does that work, as it does for tar. */
static void add_filters(struct archive *raw)
{
    archive_read_support_filter_program_signature(raw, "gzip -d", "\x1f\x8b", 2);
    archive_read_support_filter_bzip2(raw);
    archive_read_support_filter_compress(raw);
    archive_read_support_filter_lz4(raw);
    archive_read_support_filter_lzip(raw);
    archive_read_support_filter_lzma(raw);
    archive_read_support_filter_lzop(raw);
    archive_read_support_filter_xz(raw);
    archive_read_support_filter_zstd(raw);
    archive_clear_error(raw);
}

int decompressor_open(struct decompressor **decompressor, int fd, struct archive *tar)
{
    struct decompressor *new = *decompressor = xalloc(sizeof(*new));
    struct archive_entry *whole;

    fstat(fd, &new->input);
    new->raw = archive_read_new();
    add_filters(new->raw);
    archive_read_support_format_raw(new->raw);
    if (archive_read_open_fd(new->raw, fd, READ_BYTES) ||
        archive_read_next_header(new->raw, &whole))
        return pass_error(new, tar);
    return archive_read_open(tar, new, NULL, read_block, NULL);
}

int decompressor_finish(struct decompressor *decompressor, struct archive *tar)
{
    const void *bytes;
    la_ssize_t length = archive_filter_count(decompressor->raw) > 1 ||
                        S_ISFIFO(decompressor->input.st_mode) ||
                        S_ISSOCK(decompressor->input.st_mode);

    while (length > 0)
        length = read_block(tar, decompressor, &bytes);
    return length ? ARCHIVE_FATAL : ARCHIVE_OK;
}

void decompressor_close(struct decompressor *decompressor)
{
    archive_read_free(decompressor->raw);
    free(decompressor);
}
