/* Made-up trees. The same arguments give the same bytes. */
#pragma once

/* The shape of source code: about twenty files to a directory, and sizes around 5 KiB with a long
 * tail. */
int generate_tree(const char *path, unsigned files, unsigned seed);

/* The shape of a BSD ports collection: 6,596 directories, three deep, and 13,868 small files. */
int generate_ports(const char *path, unsigned seed);
