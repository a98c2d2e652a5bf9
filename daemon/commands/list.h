/* The commands that the daemon answers. Whoever includes this defines HANDLER. */
HANDLER(evict)
HANDLER(fence)
HANDLER(stats)
HANDLER(status)
