shoal-bench(8)

# NAME

shoal-bench - time real programs on several nodes at once

# SYNOPSIS

*shoal-bench* [_OPTION_]...

# DESCRIPTION

Runs workloads such as tar, ls and rm, or the bulk commands of *shoalctl*(8), in a
*shoal-lab*(8), on real hosts, or on another filesystem. It reports what each
phase cost in time, disk commands and lock traffic. It needs root on the nodes.
Outside a lab of its own, it formats nothing unless *--format* is given.

The workload *vm* compares raw and qcow2 disk images with the bare device, and
needs *qemu-img*(1). It writes to the bare device only if it formats that device
itself, and so not with *--mkfs*.

*shoal-bench --help* lists the options, and
_/usr/share/doc/shoal/docs/measuring.md_ has the method and the JSON.

# EXAMPLES

```
shoal-bench --generate 5000
shoal-bench --workload vm --nodes 2
shoal-bench --ssh node1,node2 --device /dev/sdb --dir /mnt
```

# SEE ALSO

*shoal*(7), *shoal-lab*(8)
