shoalctl(8)

# NAME

shoalctl - examine or administer a shoal volume

# SYNOPSIS

*shoalctl* _COMMAND_ [*--json*] [_OPTION_]... _OPERAND_...

# DESCRIPTION

_DIR_ is where the volume is mounted, or any file in it. _DEVICE_ is named as in
*shoal*(7), and a URL takes *--initiator* and *--credentials*. Every command
takes *--help*, and *--json* to print one JSON object instead of text. The lists
below give its keys. In a name or a label, a backslash and any byte that is not
printable UTF-8 appear as \\x_NN_.

Only root may change anything. For a command on a _DIR_, root must also have
CAP\_SYS\_ADMIN. Other users may run the commands that say so below, and see
inode numbers in place of paths.

# CHECKING A HOST

## doctor [--fence METHOD] [--local] [DEVICE]

Says whether this host is ready to format and mount _DEVICE_, and what to change
if not. Without a _DEVICE_, it checks only the kernel and the cluster. It fails
if it finds something that would stop a mount. It writes nothing and changes no
reservation, so it is safe while the volume is mounted. Any user may run it, but
most checks are skipped without root.

*--fence* gives the value that you will use for the mount option *fence=*. The
checks of corosync are left out for a local volume. If the device has no volume
yet, they are left out for an image, and with *--local*.

*ready*
	False if there is an error. Otherwise it is null if a check was skipped, and
	true if none was.

*findings*
	Each has *check*, *level*, *message* and *advice*. The level is *ok*, *note*
	for a limitation, *skipped*, *warning* for a risk, or *error*. With *ok*,
	the advice is null.

The checks are:

*kernel.fuse*, *direct\_mmap*, *syncfs*, *epoll*
	Which FUSE features the kernel has, and whether the daemon's event loop can
	run. To find out, doctor makes a FUSE mount that it attaches nowhere.

*device.open*, *writable*, *holder*, *volume*
	Whether the device can be reached, is writable, is not part of another
	device, and is large enough. The last check also says what the device holds.

*device.fencing*, *mounts*
	Which method of fencing a mount would use, and whether that method can fence
	the other mounts.

*device.path*, *reservations*, *keys*
	For fencing by reservations: whether each path answers, whether the target
	has the type of reservation that shoal uses and keeps it through a restart,
	and whether all paths list the same keys. No key may be another program's.

*cluster.corosync*, *quorum*
	Whether corosync answers within 10 s, has at most 128 nodes, and has quorum.

*cluster.two\_node*, *wait\_for\_all*, *qdevice*, *even\_votes*
	Whether the cluster would keep quorum after the loss of a node, an even
	split or a restart.

*cluster.token*, *crypto*
	Whether corosync's token timeout is too short, or too long for systemd's
	mount timeout, and whether its messages are authenticated.

Without writing, doctor cannot tell whether a URL's LUN is write-protected, or
whether a target is able to store its keys. *mkfs.shoal* and the first mount
report those. Nor can it tell what the target does on PREEMPT AND ABORT.

# WATCHING

## status [--check] DIR|DEVICE

Shows who has the volume mounted, and whether anything is wrong. It works during
a stall, and fails if this mount has stopped or is waiting to rejoin. A _DEVICE_
stands for its mount on this host. Any user may run it.

*--check* prints one line instead, and exits with 0 for OK, 1 for a warning, 2
for a critical state and 3 if it cannot tell; see _monitoring.md_.

*device*, *uuid*, *label*, *slots*, *fencing*
	The volume, and the method of fencing.

*paths*, *fencing\_error*
	For fencing by reservations. Each path to the disk has a *name* and a
	*state*, which is *registered*, *unregistered* or *down*. The error says why
	fencing cannot be relied on, and is null if it can.

*node*, *quorum*
	This node's id, and whether its side of the cluster has quorum.

*members*
	The nodes' mounts, each with *node*, *host*, *slot* and *state*. The state
	is normally *mounting*, *mounted* or *unmounting*. It is *stalled* if the
	member's heartbeat does not reach the disk, *silent* if its daemon does not
	answer, *unreachable* if it is out of contact but may yet come back,
	*parked* while only its file locks are kept for it, and *recovering* while
	it is being recovered. Once a member has a slot,
	*version* is its version of shoal, and *protocol* is the newest lock
	protocol that it speaks.

*protocol*, *feature\_names*
	The lock protocol in use, which is the newest that every member speaks, and
	the volume's features. A daemon of shoal 0.1.0 gives neither these nor its
	members' versions.

*recovery*
	Null unless a node is being recovered. *node* is the failed node, and *by*
	is the node that recovers it. On that node there are also the *step* and the
	last attempt's *error*. The step is *fencing*, *replaying*, or *expiring*
	while the failed node's caches run out.

*syncfs*
	Whether *sync*(2) and *syncfs*(2) make this mount's changes durable. If not,
	use *shoalctl sync*.

*losses*
	The *count* of files that have lost something in a fence or a crash; see
	_rejoining.md_. For root, *latest* lists up to 100, each with its *inode*,
	*path* and *time*, and what it has *lost*: *writes*, *names*, *locks*, or
	the *file* itself.

*freeze*
	Null unless the volume is frozen. *node* is the node that asked for that.

*snapshot*
	Whether this is a snapshot mount; see *mount.shoal*(8).

*space*
	The volume's *bytes*, *used\_bytes* and *free\_bytes*.

## locks DIR

Asks every node what it is waiting for. It shows the 64 longest waits, each with
the holders of the lock, and then the 20 paths that have caused the most
waiting. It takes no lock, so it works during a stall. It names any node that
does not answer within 2 s. Any user may run it.

A path starts at the volume's root. If an inode has several, it shows the one
that a node used last.

*quorum*
	Whether the cluster has quorum. Without it, no lock is granted.

*nodes*
	Each has *node*, *host* and *state*. The state is *answered*, *silent*,
	*parked*, or *failed* for a node that has not been recovered yet.

*waiting*
	The number of waits, including those that are not shown.

*waits*
	In each wait, *kind*, *number* and *path* say what is awaited; the path may
	be null. *node*, *mode* and *seconds* say who waits. Up to 8 *holders* have
	those last three keys too, and a holder's time runs from its latest grant on
	that lock. If there is no holder, the node is waiting for an earlier waiter,
	for quorum, or for a failed node to be fenced.

*contended*
	Each has *kind*, *number* and *path*. *waits* and *seconds* are the totals
	for its cluster lock since the nodes mounted. A node remembers its last 512
	objects, and reports its top 20.

The kinds *flock* and *fcntl* are programs' own locks, and their waiters and
holders also have a *pid*. The other kinds are shoal's: *inode*, *group* for a
group of inodes in which one is to be made or freed, *bitmap* for a piece of the
free space, *slot*, *volume*, and *freeze* for the right to change anything.

## top [--interval SECONDS] [--count N] DIR

Shows this mount's disk commands, lock traffic and operations in each interval,
and the 16 oldest requests that are under way. The interval can be 1 to 3600 s,
and is 1 s by default. It prints _N_ reports. Without *--count* it prints one,
but on a terminal it goes on until it is interrupted. With *--json*, each report
is one line. Any user may run it.

*seconds*
	The length of the interval.

*disk*, *locks*
	How much the main counts of *stats* have grown in the interval.

*operations*
	For each FUSE operation and for *total*: *count*, and the latencies *p50*,
	*p90*, *p99* and *max*, in seconds. A latency covers only the time in the
	daemon, and is rounded up by at most a quarter of its value or by a
	microsecond. Programs' locks, and requests that need no work such as
	*forget*, are left out.

*running*
	Each has *operation*, *pid*, *inode*, *path* and *seconds*. For an operation
	on a name, the inode is the directory.

## stats [--prometheus] DIR

Shows this mount's counts since it was mounted. *--prometheus* prints the main
ones, and a histogram of each operation's latency, in Prometheus's text format
with the label *mount*, together with the mount's health; see _monitoring.md_.
For a dead mount it prints *shoal\_up* 0, and fails. Any user may run it.

*disk.commands*
	The sum of *reads*, *writes* and *flushes*, which moved *bytes\_read* and
	*bytes\_written*.

*disk.seeks*, *seek\_bytes*
	Commands that did not start where the previous one ended, and their total
	distance.

*disk.heartbeat*, *disk.atime*
	The same keys for the slot's heartbeat and for access times, which the
	figures above leave out.

*locks.requests*, *revocations*
	Cluster locks that this node asked for, and times that it had to give one
	up.

*locks.waits*, *wait\_microseconds*
	Requests that had to wait for another node, and their total time.

*locks.messages\_sent*, *messages\_received*, *heartbeats\_sent*
	Messages to and from the cluster. Heartbeats, with their acknowledgements,
	are counted apart.

*locks.cached*, *members*
	The number of locks that this node holds now, and of nodes that have the
	volume mounted.

*cache.metadata\_bytes*, *data\_bytes*, *dirty\_data\_bytes*, *records*
	What the daemon caches now.

*cache.hits*, *misses*, *evictions*
	Lookups of metadata that the cache did and did not have, and records that it
	dropped to make space.

*cache.commits*, *checkpoints*
	Writes of changes to the journal, and from there to their places.

*cache.retries*
	Times that an operation had to wait and start again.

*cache.kernel\_inodes*, *kernel\_names*
	Inodes that the kernel knows, and dentries that it may be caching.

*cache.kernel\_timeouts\_awaited*
	Times that a call waited for cached dentries to expire; see _semantics.md_.

*operations.total*, *lookup*, *getattr*, ...
	FUSE requests, in all and by opcode. *other* has those that shoal does not
	know.

*health.serving*, *read\_only*, *available\_bytes*
	1 unless calls are waiting for the cluster or the disk; 1 if changes are
	refused; and the space that files can still take.

*health.shortages*, *damage*
	Calls that failed for lack of space, and times that damage was found.

*process.cpu\_microseconds*, *peak\_bytes*
	The daemon's processor time, and the most memory that it has had resident.

## layout [--all] [--svg] DIR|DEVICE [PATH]

Shows how the tree at _PATH_, or the whole tree, lies on the disk. It counts the
inode groups of each directory and the extents of each file, and lists the ten
worst of both, or all with *--all*. It also shows how much of the data is
shared with other files. *--svg* draws a map of the disk instead. Any
user may run it on what they can read; on a mount, only root also sees the slots
and the free space. _layout.md_ has the JSON keys.

# SYNCING AND FREEZING

## sync DIR

Returns once all that this node has written to the volume is durable, including
stores to mappings. It works on any kernel. Any user who can read _DIR_ may run
it. With *--json* it prints *synced*.

A daemon of shoal 0.1.0 can sync only one file at a time. With such a daemon,
the command syncs each file and directory of the mount in turn, and fails if the
caller cannot open one.

## freeze [--timeout SECONDS] DIR

Has every node write everything back, stores to mappings too, and hold all
further changes. When the command returns, a copy of the disk is clean however
slowly it is made. Reading goes on. See _backup.md_.

The freeze ends with *thaw*, after _SECONDS_ (60 by default, and at most 86400),
or when this node unmounts, loses the cluster or fails. The command prints the
freeze's id; the JSON has it as the string *id*, and has *timeout*. It fails if
the volume is frozen already, if a node runs shoal 0.1.0, or if the nodes have
not written back within 60 s.

## thaw [--id ID] DIR

Ends the freeze, from any node. It exits with 0 only if the freeze has held
without a break until now. With *--id* it ends no other freeze than that one.
The JSON has the *id*, and the *seconds* for which the freeze held.

# BULK COMMANDS

These do the work of tar, cp, ls, du and rm on whole trees, with one request to
the daemon for hundreds of files. Any user may run them, with the permissions
that the stock tool would have. They work on any filesystem, cross mount points,
and show their progress on a terminal. A failure names its path, and the work
goes on. _bulk.md_ has the guarantees, and the differences from the stock tools.

With *--json*, *unpack*, *copy* and *remove* print how many *entries* and
*bytes* they handled, and the number of *failures*.

## unpack ARCHIVE DIR

Extracts a tar archive into _DIR_, which must exist. The archive may be
compressed, and *-* is standard input. Nothing is made or changed outside _DIR_.

## pack DIR

Writes _DIR_ to standard output as a POSIX tar archive whose names start with
*./*. It keeps holes, extended attributes and ACLs, and leaves out sockets. It
has no *--json*.

## copy SOURCE DESTINATION

Copies a file or a tree as *cp -a* does. If _DESTINATION_ is a directory, the
copy goes into it. Within a volume that has *reflink*, a file of more than 1 MiB
shares its data with its copy.

## clone [--consistent [--max-pause SECONDS]] SOURCE DESTINATION

Makes a file or a tree that shares its data with _SOURCE_, on a volume that has
*reflink*. The clone has the attributes that *cp -a* would give it. If
_DESTINATION_ is a directory, the clone goes into it. Nothing is ever replaced.

Each file is cloned as it was at one instant, for which its writers on any node
wait less than a second at a time. The clone appears whole or not at all, and is
durable when the command returns. Any user may clone what they could copy.

*--consistent*
	Takes the whole tree at one instant. Its writers wait meanwhile.

*--max-pause* _SECONDS_
	Lets them wait no longer. If one then changes something, the clone fails.
	For root the default is 300 and the most is 3600. For others both are 10.

With *--json* it prints *path*, *entries*, *bytes* and *pause\_seconds*. See
_clones.md_.

## list [--null] [--changed-since TIME] DIR

Prints the columns of *ls -l* and the path for _DIR_ and everything below it,
unsorted. *--null* prints only the paths, unescaped and each ended by a NUL.

*--changed-since* keeps what has been changed or moved since _TIME_. That is an
age such as *2h*, a date as *date*(1) takes it, seconds since 1970, or the path
of a file if it starts with a slash or a dot.

*--json* prints one object on each line:

*path*, *type*, *target*, *device*
	The type is *file*, *directory*, *symlink*, *fifo*, *socket*,
	*character\_device* or *block\_device*. Only a symlink has a target, and
	only a device has *major* and *minor*.

*mode*, *acl*, *uid*, *user*, *gid*, *group*
	The mode is a number without the type, and *acl* is true or false. A name is
	null if the host has none.

*inode*, *links*, *size*, *bytes*
	The last is the space that the file takes up.

*atime*, *mtime*, *ctime*
	Each has *seconds* and *nanoseconds*.

## du [--shared] DIR

Prints the KiB that _DIR_ takes up, and counts a file with several names once.
*--shared* adds two columns: how much of that is exclusive, and how much is
shared with other files, in _DIR_ or elsewhere. On a terminal, what is shared is
shown anyway. With *--json* it prints *path*, *bytes*, *apparent\_bytes*,
*exclusive\_bytes*, *shared\_bytes* and *inodes*.

## remove PATH...

Removes each _PATH_ with everything below it, without asking. One that does not
exist is no failure. Like *rm -rf*, it refuses *.*, *..* and the root directory,
and empties a filesystem that is mounted below _PATH_.

# MAINTENANCE

On a _DIR_ these run while the other nodes go on working, and a crash at any
point leaves the volume consistent. _maintenance.md_ has the procedures, their
limits and the JSON keys.

## grow DIR|DEVICE [[+]SIZE]

Grows the volume to _SIZE_, by *+*_SIZE_, or to the whole of its enlarged device.

## tune DIR|DEVICE OPTION...

Adds slots with *--slots* _N_, renames the volume with *--label* _TEXT_, and
sets the hints for placement with *--expected-files* _N_ and
*--expected-file-size* _SIZE_. On a _DEVICE_, *--new-uuid* gives a copy of a
volume a UUID of its own.

*--enable* _FEATURES_ turns on features, separated by commas, and refuses while
a node that lacks one of them has the volume mounted. *mkfs.shoal*(8) lists the
features. *--disable* _FEATURES_ turns off those that allow it.

*--reserved* _PERCENT_ keeps up to 50% of the space for root. It needs the
feature *quota*.

## quota set|report|remove [OPTION...] [PATH]

Limits the tree at _PATH_. With *--user* _USER_ or *--group* _GROUP_, a name or
a number, it limits that user or group on the volume that _PATH_ is on. It needs
the feature *quota*. See _quotas.md_.

*set* takes *--bytes* _SIZE_, *--inodes* _N_ or both, and *none* lifts that
limit. It returns once the existing files have been counted. A call that would
pass a limit then fails with *EDQUOT* on every node, even for root. *df* in a
tree shows its limit. *remove* ends a quota.

*report* lists the quotas of the volume, by default of the one that the working
directory is on. Users other than root see their own, their groups', and those
of the trees that they own. They can change none.

## trim [--minimum SIZE] DIR

Tells a thin-provisioned disk which blocks are free, in runs of at least _SIZE_.

## defrag [--dry-run] [--rate SIZE] PATH

Joins a file's short extents, or does that for a tree and puts its small files
in the order of a listing. Given the volume's root, it also gathers free space
into long runs. It changes no content, time or inode number, and leaves the
blocks of clones shared. It can be stopped at any point. See _defrag.md_.

*--dry-run* only says what it would gain. *--rate* moves at most _SIZE_ in a
second. The exit status is 4 if it had to pass over damage.

## scrub DIR

Reads all metadata from the disk and verifies it. It repairs nothing.

## info DIR|DEVICE

Shows a volume's geometry and features, and who has it mounted. A _DIR_ stands
for the device that is mounted there. Any user who can read the device may run
it.

## inspect [--limit N] DEVICE [WHAT] [NUMBER]

Prints a record as it is on the disk. _WHAT_ is *super*, *slot*, *group*,
*inode*, *journal* or *bitmap*. It shows at most _N_ tree nodes and items. It
writes nothing.

# FAILURES

_failures.md_ says when these are needed.

## restart DIR

Runs the installed daemon in place of the running one, as after an upgrade.
Programs see a short pause, and lose no write, lock or descriptor. If the new
daemon cannot start, the old one goes on and the command fails. The JSON has the
processes' ids as *old\_pid* and *pid*. See _rejoining.md_.

## evict NODE [DIR]

Evicts another node's mount from the cluster, fences it and recovers it. That
mount loses what it has not committed, and stays out until it is mounted
again. _NODE_ is the node's id or its host name.
_DIR_ may be left out if only one cluster volume is mounted here. The command
needs quorum. It fails if the recovery meets an error, needs *fence --confirm*,
or takes over 60 s (longer with a long corosync token). The recovery goes on all
the same. The JSON has the node's id as *evicted*.

## fence --confirm DIR

With *fence=manual*, confirms that the node being fenced can no longer write to
the disk, so that its recovery goes ahead. Run it on the node that does the
recovery, which *status* names. The JSON has *confirmed*.

## fence --clear DEVICE

Removes the LUN's persistent reservation and every key, including other
programs' keys. It is refused while a volume on the LUN is mounted. The JSON has
*cleared*.

# EXIT STATUS

0 for success, 1 for a failure, 2 for a bad command line, and 4 if a maintenance
command did its work and found damage.

# SEE ALSO

*shoal*(7), *shoald*(8)
