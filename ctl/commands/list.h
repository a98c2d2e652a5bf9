/* The commands, in the order of --help. Whoever includes this defines COMMAND. */
COMMAND(status)
COMMAND(stats)
COMMAND(evict)
COMMAND(fence)
