shoal_id(8)

# NAME

shoal\_id - identify a shoal volume for udev

# SYNOPSIS

*/usr/lib/udev/shoal\_id* _DEVICE_

# DESCRIPTION

*blkid*(8) does not know shoal's format. This prints the same ID\_FS properties
for _61-shoal.rules_, which makes the links in _/dev/disk/by-label_ and
_/dev/disk/by-uuid_ that *LABEL=* and *UUID=* rely on. *mount*(8) and *fsck*(8)
still have to be told the type.

A host does not notice when another formats or relabels a shared device. Run
*udevadm trigger --subsystem-match=block* on it.

# EXIT STATUS

0 for a shoal volume, 1 for anything else, and 2 for a bad command line.

# SEE ALSO

*shoal*(7), *udev*(7)
