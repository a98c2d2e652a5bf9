/* The commands, in the order of --help. Whoever includes this defines COMMAND. */
COMMAND(status)
COMMAND(stats)
COMMAND(layout)
COMMAND(evict)
COMMAND(fence)
