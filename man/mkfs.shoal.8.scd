mkfs.shoal(8)

# NAME

mkfs.shoal - make a shoal volume

# SYNOPSIS

*mkfs.shoal* [_OPTION_]... _DEVICE_ [_SIZE_]

# DESCRIPTION

Formats _DEVICE_, which is named as in *shoal*(7). With a _SIZE_, such as 512M,
8G or 1.5TiB, it creates an image file that does not exist yet, or formats only
the start of a device. It refuses a volume that any host has mounted.

# OPTIONS

*-N* _SLOTS_
	How many nodes can mount at once, up to 128. The default is 8, but 4 for a
	volume under 1 GiB, and 1 for a local volume.

*-L* _LABEL_
	The label, of up to 63 bytes.

*-U* _UUID_
	The UUID. The default is a random one.

*-I* _BYTES_
	The inode size: 512, 1024, 2048 or 4096. The default is 512, or the sector
	size if that is larger.

*-J* _SIZE_
	The size of each slot's journal, from 4M to 512M. The default is 64M, or
	less on a small volume.

*-M* *cluster*|*local*
	Whether several nodes mount the volume at once, or one at a time without
	corosync. The default is *local* for an image file, and otherwise *cluster*.

*-O* _FEATURES_
	The features to turn on, separated by commas. A *^* before a name turns that
	feature off, and *none* turns off all. The default is *xattr,reflink*.
	Shoal 0.1.0 can mount only a volume with *xattr* alone, which *-O ^reflink*
	gives.

	*reflink* lets files share blocks, so that *cp* makes a clone. *shoalctl tune*
	can turn it on later, even while the volume is mounted, but never off.

	*quota* allows limits on trees, users and groups, and turns on *inode\_flags*.
	*shoalctl tune* can turn it on later, but never off.

	*xattr* allows extended attributes and ACLs. Without it, *ls -l* and *tar*
	are faster, since the kernel does not ask for them. *shoalctl tune* can turn
	it on later, while the volume is mounted nowhere.

	*lock\_v2* requires every mount to speak lock protocol 2. *shoalctl tune* can
	turn it on or off later.

	*inode\_flags* allows the flags and project ids of *chattr*(1). *shoalctl tune*
	can turn it on later, but not off.

*-f*
	Overwrite a filesystem or a partition table.

*-n*
	Show what would be made, and write nothing.

*-q*
	Print only errors.

*--initiator=*_IQN_, *--credentials=*_FILE_
	See *shoal*(7).

# EXIT STATUS

0 for success, 1 for a failure, and 2 for a bad command line.

# SEE ALSO

*shoal*(7), *mkfs*(8), *mount.shoal*(8)
