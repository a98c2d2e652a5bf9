/* The commands, in the order of --help. Whoever includes this defines COMMAND. */
COMMAND(stats)
COMMAND(fence)
