/* Reading and writing tarballs. Every failure is logged. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

/* Calls `visit` for each member, whose data it may read from `source`. */
typedef int tarball_visitor(struct archive *source, struct archive_entry *member, void *context);
int tarball_walk(const char *path, tarball_visitor *visit, void *context);

/* Writes a plain GNU tarball, to which `fill` adds the members. */
typedef int tarball_filler(struct archive *tarball, const void *context);
int tarball_write(const char *path, tarball_filler *fill, const void *context);

int tarball_add(struct archive *tarball, struct archive_entry *member);
int tarball_add_data(struct archive *tarball, const void *data, size_t length);
int tarball_copy_data(struct archive *tarball, struct archive *source);

/* Copies a file, without its compression if it has any. */
int tarball_decompress(const char *source_path, const char *path);
