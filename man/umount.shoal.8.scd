umount.shoal(8)

# NAME

umount.shoal - unmount a shoal volume, and wait for its daemon

# SYNOPSIS

*umount.shoal* [*-flv*] [*--stats*] _DIR_

*umount.shoal --shutdown* [_DIR_]

# DESCRIPTION

Unmounts _DIR_, and returns once everything is on the disk and the mount's slot
is free. The kernel alone would not wait for that. It needs root, and
*umount*(8) runs it for you.

If another mount namespace has a copy of the mount, the daemon keeps running
until that copy is gone too. *umount.shoal* says so.

# OPTIONS

*-l*
	Detach the mount even if it is busy. The daemon finishes when the last user
	has gone.

*-f*
	First make every call on the mount fail, including those that are waiting.
	The daemon then writes everything and finishes as usual.

*-v*
	Say what was unmounted.

*-n*, *-r*, *-t* _TYPE_
	Accepted because *umount*(8) passes them.

*--stats*
	Print what *shoalctl stats --json* would, including the work of unmounting.

*--shutdown*
	Send SIGTERM to every *shoald*(8) of this host, or to the one of _DIR_, and
	wait until all have finished. That ends a mount in every mount namespace,
	whether or not it is busy. Each daemon logs its own outcome. _shoal.service_
	runs this at shutdown, and the Pacemaker agent to stop.

# EXIT STATUS

*0*
	Everything is on the disk. The status is also 0 if the daemon had already
	died, which gives a warning, or if *-l* or a bind mount keeps the daemon
	running.

*1*
	The command line is wrong, or the caller is not root.

*32*
	The volume was not unmounted, or it was but recent changes may not be on the
	disk.

# SEE ALSO

*shoal*(7), *umount*(8), *mount.shoal*(8)
