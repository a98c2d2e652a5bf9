/* The commands that the daemon answers. Whoever includes this defines HANDLER. */
HANDLER(evict)
HANDLER(fence)
HANDLER(grow)
HANDLER(scrub)
HANDLER(stats)
HANDLER(status)
HANDLER(trim)
HANDLER(tune)
