mount.shoal(8)

# NAME

mount.shoal - mount a shoal volume

# SYNOPSIS

*mount -t shoal* [*-o* _OPTIONS_] _DEVICE_ _DIR_

*mount.shoal* [*-fnrsvw*] [*-o* _OPTIONS_] _DEVICE_ _DIR_

# DESCRIPTION

Starts a daemon, *shoald*(8), from the same directory as this program, and
returns once the mount can be used. It needs root. The mount's type is
*fuse.shoal*, and all users can use it, subject to the ordinary permission
checks. If _DIR_ has a mount whose daemon has died or stopped, the new mount
replaces it. If that mount has rejoined by itself, nothing is left to do. A volume
that this node serves only in other mount namespaces is attached to its daemon.

It waits up to 15 s for quorum. Each mount takes one of the volume's slots. If
all are taken, it waits up to 30 s for a slot whose node has died or is
unmounting. Both times grow with a long corosync token; see _locking.md_.

# OPTIONS

*-r*, *-w*
	The same as *-o ro* and *-o rw*.

*-f*
	Only check the command line.

*-s*
	Ignore unknown mount options.

*-v*
	Say what was mounted.

*-n*, *-t* _TYPE_
	Accepted because *mount*(8) passes them.

# MOUNT OPTIONS

Options are separated by commas. Quotes around a value are removed, and a value
in double quotes may contain commas.

*ro*, *rw*
	A read-only mount still takes a slot and replays journals, so its device
	must be writable. A volume with unknown ro-compat features mounts only *ro*.

*snapshot*
	Mount a copy of a volume, or a crashed one, read-only and without writing
	anything to it. The journals are replayed in memory. The device may be
	read-only, the original may be mounted on the same host, and neither
	corosync nor fencing is needed. A volume that is in use is refused, and the
	mount stops if the volume comes into use. The option overrides *rw* and
	*rejoin=*. See _backup.md_.

*remount*
	Change this node's mount of _DIR_. It can change *ro*, *commit=*, *sync*,
	*discard*, *errors=*, the options for access times, and *nosuid* and its
	like. Any other option must be left out, or be as it was. A remount to *ro*
	makes everything durable, and fails while a file is open for writing.

*relatime*, *noatime*, *strictatime*, *nodiratime*
	When reading updates access times. The default is *relatime*. With
	*strictatime*, nodes that read one file take turns at its lock, and reads
	from the kernel's cache count once in 0.9 s.

*sync*, *dirsync*
	With *sync*, each change is durable when its call returns, except for stores
	to a mapping. With *dirsync*, each change of a name is.

*discard*, *nodiscard*
	Whether to trim the space that this node frees, some seconds later; see
	_maintenance.md_. The default is *nodiscard*.

*errors=continue*|*remount-ro*
	What happens once this node has met a damaged record. By default, only the
	calls that need that record fail. With *remount-ro*, every later change
	fails too, until a remount. The mount table still shows *rw*.

*nofail*
	Succeed without mounting if _DEVICE_ does not exist, unless *wait=* is given.

*context=*, *fscontext=*, *defcontext=*, *rootcontext=*
	For SELinux, as in *mount*(8).

*commit=*_SECONDS_
	The longest that a change stays in memory if nobody calls *fsync*(2), from 1
	to 3600. The default is 5, and 0 stands for that.

*syncfs*
	Make Linux 6.18 to 7.3 pass *sync*(2) and *syncfs*(2) on to the daemon.
	Later kernels do that anyway, and on earlier ones the option only logs a
	warning. The mount's type becomes *fuseblk.shoal*, and the mount table shows
	an empty loop device as its source. So refer to the mount by its directory.
	Once it is mounted, *mount -a* fails with "already mounted".

*watchdog=*_SECONDS_
	How long the daemon may be stuck or stopped before it is killed, up to
	86400; see *shoald*(8). Use 0 to turn that off, for example under a
	debugger. The default is 60.

*grace=*_SECONDS_
	How long corosync or the cluster network may be away without this node
	losing its file locks, up to 3600; see _parking.md_. The default is 30.

*stall_timeout=*_SECONDS_
	This node evicts another whose heartbeat has not reached the disk for so
	long, while its own has. Give all nodes the same value, longer than a path
	failover takes. It is at least 5, or 0 for never. The default is 20.

*rejoin=yes*|*no*
	Whether the mount comes back by itself after its node was fenced or its
	daemon died; see _rejoining.md_. With *no*, its calls fail from then on. The
	default is *yes*.

*wait=*_SECONDS_
	Keep trying for so long, up to 86400, while the disk cannot be reached,
	corosync is not running or the cluster has no quorum. By default the mount
	is tried once.

*cache=*_SIZE_
	The size of the daemon's cache of metadata and data, from 16M to 1T. The
	default is 256M.

*fence=auto*|*manual*|*agent:*_PATH_
	How a failed node is fenced, so that it cannot write to the disk; see
	_devices.md_. The default is *auto*.

*drain=*_SECONDS_
	How long a recovery waits after fencing a node, so that the writes which the
	target had already accepted can finish. It can be 1 to 240, and the default
	is 2.5. Give all nodes the same value; see _devices.md_.

*lun\_reset*
	Reset the LUN after fencing a node by reservations. On LIO, the reset waits
	for that node's writes however long they take, but every other node then has
	to resend its own commands; see _devices.md_.

*initiator=*_IQN_, *credentials=*_FILE_
	See *shoal*(7).

*disk\_timeout=*_SECONDS_
	How long the mount waits before it stops, when a URL does not answer or a
	thin disk has no space for metadata. It can be 5 to 86400, and must be at
	least 2 more than *drain=*. The default is 300.

*alloc=*_POLICY_
	Where inodes and data are placed, for experiments. Give *default*,
	*emptiest* or *spread*, and then add mechanisms with +_NAME_ or remove them
	with -_NAME_. The mechanisms are *dirgroup*, *global*, *lastgroup*,
	*freegroups*, *reserve*, *orlov*, *streams* and *readahead*. *default* has
	them all; see _placement.md_.

*log=*_FILE_
	Append the log to a file, instead of sending it to syslog.

*trace=*_FILE_
	Append a line to _FILE_ for each disk command. It has the time in
	nanoseconds; R, W or F for a read, a write or a flush; the offset; the
	length; and one of metadata, journal, data, atime and heartbeat.

*nosuid*, *nodev*, *noexec*, *nosymfollow*, *user*, *users*, *owner*, *group*
	As for any filesystem.

*defaults*, *auto*, *noauto*, *nouser*, *\_netdev*, *async*, *acl*,
*user\_xattr*, *lazytime*, *barrier*, *data=ordered*, *comment=*, *x-*...
	These are accepted, and change nothing in shoal. Nor do the options of FUSE
	that the mount table shows.

*mand* and unknown options are refused before anything is touched.

# EXIT STATUS

*0*
	The volume is mounted, or *nofail* has passed over it.

*1*
	The command line is wrong, or the caller is not root.

*2*
	The daemon could not be started.

*32*
	The mount failed.

# SEE ALSO

*shoal*(7), *mount*(8), *umount.shoal*(8), and _deploy.md_ for _/etc/fstab_
