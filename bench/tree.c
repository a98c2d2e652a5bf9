#include "bench/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "bench/generate.h"
#include "bench/tarball.h"

#define KERNEL_SOURCE "/usr/src/linux-source-6.1.tar.xz"

static int copy_if_standard(struct archive *source, struct archive_entry *member, void *tarball)
{
    static const char *const folders[] = {"/fs/", "/include/", "/kernel/", "/net/"};
    const char *name = archive_entry_pathname(member);
    const char *inner = name ? strchr(name, '/') : NULL;
    for (size_t i = 0; inner && i < ARRAY_SIZE(folders); i++) {
        if (has_prefix(inner, folders[i])) {
            char *shorter = xstrdup(inner + 1);
            archive_entry_copy_pathname(member, shorter);
            free(shorter);
            TRY(tarball_add(tarball, member));
            return tarball_copy_data(tarball, source);
        }
    }
    return 0;
}

static int fill_standard(struct archive *tarball, const void *source_path)
{
    return tarball_walk(source_path, copy_if_standard, tarball);
}

static int make_from_kernel(const char *name, const char *path)
{
    return strcmp(name, "kernel") == 0 ? tarball_decompress(KERNEL_SOURCE, path)
                                       : tarball_write(path, fill_standard, KERNEL_SOURCE);
}

/* Returns the folder's name, to be freed. A failure to make it shows when it is opened. */
static char *make_cache_folder(void)
{
    const char *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char *parent = xdg && *xdg ? xstrdup(xdg) : xformat("%s/.cache", home ? home : "/root");
    char *folder = xformat("%s/shoal", parent);
    mkdir(parent, 0700);
    mkdir(folder, 0755);
    free(parent);
    return folder;
}

/* A cached tree bears its source's time, which it gets only once it is whole and durable. */
static int refresh(const char *name, const char *path, const struct stat *source, bool quiet)
{
    struct stat cached;
    if (stat(path, &cached) == 0 && cached.st_mtime == source->st_mtime)
        return 0;
    if (!quiet)
        log_notice("making the %s tree, once, as %s", name, path);
    TRY(make_from_kernel(name, path));

    int fd = open(path, O_WRONLY | O_CLOEXEC), error = 0;
    if (fd < 0 || fsync(fd) || futimens(fd, (struct timespec[]){source->st_mtim, source->st_mtim}))
        error = fail(-EIO, "cannot finish %s: %m", path);
    close(fd);
    return error;
}

static int find_cached(struct bench_tree *tree, bool quiet)
{
    struct stat source;
    if (stat(KERNEL_SOURCE, &source))
        return fail(-ENOENT, KERNEL_SOURCE ": %m: install linux-source-6.1, or use --generate");

    char *folder = make_cache_folder();
    tree->path = xformat("%s/%s.tar", folder, tree->name);
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = lock < 0 || flock(lock, LOCK_EX)
                    ? fail(-EIO, "cannot use the cache folder %s: %m", folder)
                    : refresh(tree->name, tree->path, &source, quiet);
    close(lock);
    free(folder);
    return error;
}

static int count_member(struct archive *source, struct archive_entry *member, void *context)
{
    struct bench_tree *tree = context;
    if (archive_entry_filetype(member) == AE_IFDIR) {
        tree->directories++;
    } else if (archive_entry_filetype(member) == AE_IFREG && !archive_entry_hardlink(member)) {
        tree->files++;
        tree->bytes += archive_entry_size(member);
    } else {
        tree->others++;
    }
    return 0;
}

/* ---- A user's tarball, which tar must be able to extract, select from and verify */

struct sieve {
    struct archive *tarball; /* NULL while only counting */
    void *names;             /* seen so far, for tsearch */
    uint64_t dropped, renamed;
};

/* The name as tar would extract it, to be freed. NULL if it leads out of the folder. */
static char *plain_name(const char *name)
{
    char *copy = xstrdup(name), *rest = copy, *plain = xalloc(strlen(name) + 2), *end = plain;
    bool escapes = false;

    for (const char *part; (part = strsep(&rest, "/"));) {
        escapes |= !strcmp(part, "..");
        if (*part && strcmp(part, ".") != 0)
            end = stpcpy(stpcpy(end, "/"), part);
    }
    free(copy);
    if (escapes)
        free(plain);
    return escapes ? NULL : plain;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Of members with one name the first is kept, since a hard link to it may come before the next. */
static int sift_member(struct archive *source, struct archive_entry *member, void *context)
{
    struct sieve *sieve = context;
    const char *name = archive_entry_pathname(member);
    char *plain = name ? plain_name(name) : NULL;

    if (!plain || *(char **)tsearch(plain, &sieve->names, compare_names) != plain) {
        free(plain);
        sieve->dropped++;
        return 0;
    }
    if (*name == '-') { /* in a list of names, tar would take it for an option */
        char *safe = xformat("./%s", name);
        archive_entry_copy_pathname(member, safe);
        free(safe);
        sieve->renamed++;
    }
    if (!sieve->tarball)
        return 0;
    TRY(tarball_add(sieve->tarball, member));
    return tarball_copy_data(sieve->tarball, source);
}

static int sift(const char *path, struct sieve *sieve)
{
    int error = tarball_walk(path, sift_member, sieve);

    tdestroy(sieve->names, free);
    return error;
}

static int fill_sifted(struct archive *tarball, const void *source_path)
{
    return sift(source_path, &(struct sieve){.tarball = tarball});
}

/* A tarball that needs no sifting is used byte for byte. */
static int copy_given(const char *source_path, const char *path, bool quiet)
{
    struct sieve sieve = {0};

    TRY(tarball_decompress(source_path, path));
    if (sift(path, &sieve))
        return fail(-EINVAL, "%s is not a whole tarball", source_path);
    if (sieve.dropped && !quiet)
        log_notice("leaving out %" PRIu64 " members of %s, whose names repeat or have '..'",
                   sieve.dropped, source_path);
    return sieve.dropped || sieve.renamed ? tarball_write(path, fill_sifted, source_path) : 0;
}

/* ---- Any tree */

int tree_prepare(struct bench_tree *tree, const struct options *options, const char *spare_path)
{
    if (options->generated_files) {
        *tree = (struct bench_tree){.name = xformat("generated, seed %u", options->seed),
                                    .path = xstrdup(spare_path)};
        TRY(generate_tree(tree->path, options->generated_files, options->seed));
    } else if (strcmp(options->tree, "ports") == 0) {
        *tree = (struct bench_tree){.name = xstrdup(options->tree), .path = xstrdup(spare_path)};
        TRY(generate_ports(tree->path, options->seed));
    } else if (strcmp(options->tree, "standard") == 0 || strcmp(options->tree, "kernel") == 0) {
        *tree = (struct bench_tree){.name = xstrdup(options->tree)};
        TRY(find_cached(tree, options->quiet));
    } else {
        *tree = (struct bench_tree){.name = xstrdup(options->tree), .path = xstrdup(spare_path)};
        TRY(copy_given(options->tree, tree->path, options->quiet));
    }
    if (tarball_walk(tree->path, count_member, tree) || !tree->files)
        return fail(-EINVAL, "%s is not a whole tarball with files in it", tree->name);
    return 0;
}

void tree_free(struct bench_tree *tree)
{
    free(tree->name);
    free(tree->path);
}

int tree_save(const struct options *options, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return fail(-EIO, "cannot create %s: %m", path);
    close(fd);

    struct bench_tree tree;
    int error = tree_prepare(&tree, options, path);
    if (!error && strcmp(tree.path, path) != 0)
        error = tarball_decompress(tree.path, path);
    if (error)
        unlink(path);
    tree_free(&tree);
    return error;
}
