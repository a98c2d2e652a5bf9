shoald(8)

# NAME

shoald - the daemon of a shoal mount

# SYNOPSIS

*shoald* [*-f*] [*-o* _OPTIONS_] _DEVICE_ _DIR_

# DESCRIPTION

Mounts a volume, and serves it until it is unmounted. Normally *mount.shoal*(8)
starts it. It takes the same options, except that *-f* keeps it in the
foreground. A successor, after a death or a restart, runs in the background.

Each daemon has a second process, *shoald-watchdog*, which steps in if the
daemon dies or stops responding.

If the daemon has CAP\_SYS\_RESOURCE, it exempts itself from the OOM killer, and
from waiting for write-back when it allocates memory.

# HOW A MOUNT ENDS OR REJOINS

The volume is unmounted
	The daemon writes everything and frees its slot, whether or not
	*umount.shoal*(8) waits for that. A new mount of the same device waits until
	the old daemon has finished.

The daemon gets SIGTERM, SIGINT or SIGHUP
	It detaches the mount, writes back what programs have stored to mappings,
	and finishes as after an unmount. Open descriptors then give ENOTCONN.

The daemon is suspended
	On a cluster volume, once the node may no longer answer from its caches, the
	watchdog has the kernel drop the pages of open files. If a page stays locked
	for 6 s, the watchdog kills the daemon; see _mappings.md_. On a local
	volume, only *watchdog=* applies.

The daemon dies
	The watchdog starts a successor, which takes the mount over and rejoins.
	Another node, or the successor, recovers what the daemon had committed. The
	fourth death within 5 minutes stops the mount.

	With *rejoin=no*, calls give ENOTCONN instead. The watchdog has the kernel
	drop the pages of open files, and aborts the FUSE connection, so that no
	program reads old data or is left waiting.

The daemon is stuck
	If one step of its event loop lasts longer than the mount option *watchdog=*
	allows, the watchdog kills the daemon and logs that. Time that the daemon
	spends waiting for the disk, for the cluster or for a processor does not
	count. The rest is the same as when the daemon dies.

The node loses corosync, is fenced, or its disk fails
	The daemon logs the reason, and mounts the volume again as soon as it can.
	Calls wait meanwhile. _rejoining.md_ says what can be lost, and how that is
	reported. With *rejoin=no*, the mount stops.

The node is evicted by *shoalctl evict*
	The mount stops.

A mount that has stopped stays in place, and every call on it gives EIO. Unmount
the directory, or mount the volume on it again.

# LOG

The log goes to syslog, with the facility *daemon*, or to the file of *log=*. It
has a line for each mount and unmount, and for each eviction, fencing and
recovery of a node. It also reports a loss of quorum or of the path to the disk,
a damaged record, each file that has lost writes or locks, and
any wait of 30 s for a cluster lock. Control characters,
backslashes and bytes that are not UTF-8 appear as \\x_NN_.

# EXIT STATUS

The same as for *mount.shoal*(8). With *-f*, 0 means that the volume was
unmounted cleanly, and 32 that the mount failed or had to stop.

# SEE ALSO

*shoal*(7), *shoalctl*(8)
