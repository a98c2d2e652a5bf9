/* The rate at which a device can be read with no filesystem in the way. */
#pragma once

/* `span` is "OFFSET,LENGTH". Reads that much in order, and prints the bytes per second. */
int raw_read(const char *device, const char *span);
