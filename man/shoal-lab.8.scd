shoal-lab(8)

# NAME

shoal-lab - run a whole shoal cluster on one machine

# SYNOPSIS

*shoal-lab* [*-n* _NAME_] _COMMAND_...

# DESCRIPTION

Starts a corosync for each node and an iSCSI target, in network namespaces of
their own, and mounts the volume once for each node. It can kill, suspend and cut
off nodes. The host's own network, corosync and targets are left alone. It needs
root, and the packages *iproute2*, *jq* and *tgt*.

*shoal-lab --help* lists the commands, and _/usr/share/doc/shoal/docs/lab.md_
describes them.

# EXAMPLE

```
shoal-lab up 3
echo hello >"$(shoal-lab dir 1)/greeting"
cat "$(shoal-lab dir 2)/greeting"
shoal-lab down
```

# SEE ALSO

*shoal*(7), *shoal-bench*(8)
