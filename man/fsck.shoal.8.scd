fsck.shoal(8)

# NAME

fsck.shoal - check and repair a shoal volume

# SYNOPSIS

*fsck.shoal* [*-n* | *-y* | *-p*] [_OPTION_]... _DEVICE_

# DESCRIPTION

Checks all the metadata of a volume that no node has mounted, and prints a line
for each finding. A crash needs no check: the next mount recovers from it.
_repair.md_ says what a repair does about each kind of damage.

# OPTIONS

*-n*
	Only check, and write nothing. This is the default.

*-y*
	Replay the journals and repair.

*-p*, *-a*
	As *-y*, but succeed without doing anything if the volume is mounted.

*-f*, *-C*[_FD_]
	Accepted for *fsck*(8). Everything is always checked, and progress is shown
	on a terminal.

*--fenced*
	You have made sure that the nodes which did not unmount are off. A repair
	needs this if they were fenced by an agent or by hand, or by reservations
	that _DEVICE_ does not offer.

*--initiator=*_IQN_, *--credentials=*_FILE_
	See *shoal*(7).

# EXIT STATUS

*0*
	Sound.

*1*
	Repaired, and found sound afterwards.

*4*
	Problems remain.

*8*
	Not checked: mounted, not shoal, truncated, of a later version, or an I/O
	error.

*16*
	A bad command line.

# SEE ALSO

*shoal*(7), *fsck*(8), *shoalctl*(8)
