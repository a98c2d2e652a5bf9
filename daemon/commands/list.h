/* The commands that the daemon answers. Whoever includes this defines HANDLER. */
HANDLER(fence)
HANDLER(stats)
