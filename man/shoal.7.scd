shoal(7)

# NAME

shoal - a shared-disk cluster filesystem

# DESCRIPTION

Several nodes mount one disk at once, and see one POSIX filesystem. Each mount
is a FUSE daemon that takes its locks over *corosync*(8). When a node fails, the
others _fence_ it, so that it cannot write to the disk, and replay its journal.
There is no configuration file.

Several nodes can mount a _cluster_ volume at once. A _local_ volume is mounted
by one node at a time, and needs no corosync. Each mount takes one of the
volume's _slots_, which holds its journal.

# DEVICES

Wherever a program takes a _DEVICE_, that is a block device, an image file,
*LABEL=*_TEXT_, *UUID=*_UUID_ or
*iscsi://*_HOST_[*:*_PORT_]*/*_IQN_*/*_LUN_. A URL needs no iSCSI initiator in
the kernel, and takes the two options below. They are mount options of
*mount.shoal*(8). The other programs take them with two dashes in front.

*initiator=*_IQN_
	The iSCSI name to log in with.

*credentials=*_FILE_
	A file of CHAP secrets, to use in place of those in the environment.

_devices.md_ has their defaults and the file's format.

# ENVIRONMENT

*SHOAL\_CREDENTIALS*
	The file of CHAP secrets, unless *credentials=* names one.

*SHOAL\_CHAP\_USERNAME*, *SHOAL\_CHAP\_PASSWORD*
	The secrets, if no file is named.

*SHOAL\_CHAP\_TARGET\_USERNAME*, *SHOAL\_CHAP\_TARGET\_PASSWORD*
	The target's own secrets, for mutual CHAP.

# FILES

_/run/shoal_
	One file for each running daemon, by which the other programs find it from
	any network namespace.

_/run/shoal.lock_
	corosync can serve at most 128 daemons of one volume. Locks on this file
	keep a node within its share of them.

_/run/shoal-posts_
	Lock files of mounts with *fence=agent*. They prove that this host's earlier
	mount has ended.

_/run/shoal-sessions_
	Lock files that let one process at a time use this host's fixed iSCSI
	session identifier.

_/usr/lib/systemd/system/shoal.service_
	Orders mounts with *\_netdev* after the cluster and storage services. At
	shutdown, it keeps those services running until every daemon has finished.

_/usr/lib/ocf/resource.d/shoal/Volume_
	The Pacemaker agent *ocf:shoal:Volume*.

_/usr/share/shoal/alerts.yml_
	Alert rules for Prometheus; see _monitoring.md_.

_/usr/share/shoal/corosync.conf_
	An example of corosync's configuration, for three nodes.

_/usr/share/doc/shoal/docs_
	The guides. Start with _deploy.md_.

# SEE ALSO

*mkfs.shoal*(8), *mount.shoal*(8), *umount.shoal*(8), *shoalctl*(8),
*fsck.shoal*(8), *shoald*(8), *shoal\_id*(8), *shoal-lab*(8), *shoal-bench*(8)
