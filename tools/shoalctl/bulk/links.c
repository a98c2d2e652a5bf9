#include "tools/shoalctl/bulk/links.h"

#include <stdlib.h>
#include <string.h>

struct linked_file {
    struct treap_node node;
    nlink_t names_to_come;
    char path[];
};

static struct treap_key key_of(const struct stat *status)
{
    return TREAP_KEY(status->st_dev, status->st_ino);
}

static struct linked_file *find(const struct links *links, const struct stat *status)
{
    return treap_find(&links->files, TREAP_EQUAL, key_of(status), struct linked_file, node);
}

const char *links_meet(struct links *links, const struct stat *status, const char *path)
{
    if (status->st_nlink <= 1 || S_ISDIR(status->st_mode))
        return NULL;

    struct linked_file *file = find(links, status);
    if (!file) {
        size_t size = strlen(path) + 1;
        file = xalloc(sizeof(*file) + size);
        file->names_to_come = status->st_nlink - 1;
        memcpy(file->path, path, size);
        treap_insert(&links->files, &file->node, key_of(status));
        return NULL;
    }
    if (!--file->names_to_come) {
        treap_remove(&links->files, &file->node);
        free(links->finished);
        links->finished = file;
    }
    return file->path;
}

bool links_have(const struct links *links, const struct stat *status)
{
    return find(links, status);
}

void links_forget(struct links *links, const struct stat *status)
{
    struct linked_file *file = find(links, status);

    if (file)
        treap_remove(&links->files, &file->node);
    free(file);
}

void links_clear(struct links *links)
{
    for (struct linked_file *file; (file = treap_first(&links->files, struct linked_file, node));) {
        treap_remove(&links->files, &file->node);
        free(file);
    }
    free(links->finished);
    links->finished = NULL;
}
