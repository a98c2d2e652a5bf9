/* Writing a POSIX tar archive, with GNU tar's keys for sparse files, xattrs and ACLs.
 *
 * libarchive's writer is not used, because GNU tar would not get the same tree back from it: it
 * escapes the names of xattrs in another way, and stores the group's permissions in place of an
 * ACL's mask in the mode. */
#pragma once

#include "tools/shoalctl/bulk/entry.h"

struct pax;

struct pax *pax_open(int fd);

/* Adds a member called "./PATH". What cannot be read of a file becomes zeros. This and pax_close
 * fail only if the archive cannot be written, and log that. */
int pax_add(struct pax *pax, const struct entry *entry);
int pax_close(struct pax *pax);
