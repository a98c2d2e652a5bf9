/* Devices named as in fstab: LABEL=..., UUID=..., PARTLABEL=... and PARTUUID=... */
#pragma once

/* The path that udev links to a tag's device, which need not exist; or else a copy of the name. To
 * be freed. blkid cannot search for a shoal volume, but 61-shoal.rules makes these links. */
char *device_path_of(const char *name);
