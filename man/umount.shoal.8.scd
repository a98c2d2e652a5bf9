umount.shoal(8)

# NAME

umount.shoal - unmount a shoal volume, and wait for its daemon

# SYNOPSIS

*umount.shoal* [*-flv*] [*--stats*] _DIR_

*umount.shoal --shutdown*

# DESCRIPTION

Unmounts, and returns once everything is on disk and the slot is free, which the
kernel does not wait for. It needs root. *umount*(8) runs it.

A mount that also exists in another mount namespace keeps its daemon until it is
gone there too, and *umount.shoal* says so.

# OPTIONS

*-l*
	Detach the mount even if it is busy. The daemon leaves with its last user.

*-f*
	First make every call on the mount fail, those that are waiting included.
	The daemon then leaves in order.

*-v*
	Say what was unmounted.

*-n*, *-r*, *-t* _TYPE_
	Accepted for *umount*(8).

*--stats*
	Print what *shoalctl stats --json* would, with the work of unmounting.

*--shutdown*
	Send SIGTERM to every *shoald*(8) of this host, and wait until all have
	finished. Each logs its own outcome. This is for _shoal.service_.

# EXIT STATUS

*0*
	Everything is on disk. Or the mount was a dead daemon's, which gets a
	warning; or *-l* or a bind mount keeps the daemon.

*1*
	A bad command line, or not root.

*32*
	Not unmounted; or unmounted, but recent changes may not be on disk.

# SEE ALSO

*shoal*(7), *umount*(8), *mount.shoal*(8)
