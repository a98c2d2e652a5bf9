/* A made-up tree with the shape of source code: about twenty files to a directory, and sizes
 * around 5 KiB with a long tail. The same count and seed give the same bytes. */
#pragma once

int generate_tree(const char *path, unsigned files, unsigned seed);
