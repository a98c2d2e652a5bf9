/* shoal-raw: what a blank device does through shoal's own initiator, with no filesystem. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "mkfs/mkfs.h"

static const char usage[] =
    "Usage: shoal-raw DEVICE write|read|random-write|random-read|random-mixed SPAN BYTES\n"
    "Transfers BYTES within the first SPAN of a blank device, and prints the bytes per second.\n";

static const struct pattern {
    const char *name;
    enum io_type type;
    bool random;
    size_t length;
    unsigned depth;
    bool also_reads; /* half of the time */
} patterns[] = {
    {"write", IO_WRITE, false, MIB, 8, false},
    {"read", IO_READ, false, MIB, 8, false},
    {"random-write", IO_WRITE, true, BLOCK_BYTES, 32, false},
    {"random-read", IO_READ, true, BLOCK_BYTES, 32, false},
    {"random-mixed", IO_WRITE, true, BLOCK_BYTES, 32, true},
};

struct load {
    struct offline *offline;
    const struct pattern *pattern;
    uint64_t span, bytes, submitted;
    unsigned in_flight;
    int err;
};

struct raw_io {
    struct io io;
    struct iovec segment;
    struct load *load;
};

static void submit(struct raw_io *command)
{
    struct load *load = command->load;
    size_t length = load->pattern->length;
    uint64_t at = load->pattern->random ? clock_random(load->offline->clock) : load->submitted;

    if (load->pattern->also_reads)
        command->io.type = at % 2 ? IO_READ : IO_WRITE;
    command->io.offset = at / length % (load->span / length) * length;
    load->submitted += length;
    load->in_flight++;
    device_submit(load->offline->device, &command->io);
}

static void completed(struct io *io, int err)
{
    struct raw_io *command = container_of(io, struct raw_io, io);
    struct load *load = command->load;

    load->in_flight--;
    load->err = load->err ? load->err : err;
    if (!load->err && load->submitted < load->bytes)
        submit(command);
    else if (!load->in_flight)
        offline_finish(load->offline, load->err);
}

static int transfer(struct load *load)
{
    const struct pattern *pattern = load->pattern;
    struct raw_io *commands = xalloc(pattern->depth * sizeof(*commands));
    size_t memory_bytes = pattern->depth * pattern->length;
    char *memory = memset(xalloc_io(memory_bytes), 0x5a, memory_bytes);
    uint64_t start = clock_now(load->offline->clock);

    for (unsigned i = 0; i < pattern->depth; i++) {
        commands[i] = (struct raw_io){
            .io = {.type = pattern->type,
                   .purpose = IO_DATA,
                   .segment_count = 1,
                   .length = pattern->length,
                   .segments = &commands[i].segment,
                   .done = completed},
            .segment = {memory + i * pattern->length, pattern->length},
            .load = load,
        };
        submit(&commands[i]);
    }
    int err = offline_wait(load->offline);
    if (!err && pattern->type == IO_WRITE)
        err = offline_flush(load->offline);
    if (!err)
        printf("%.0f\n", (double)load->submitted * SECOND /
                             (double)(clock_now(load->offline->clock) - start));
    free(memory);
    free(commands);
    return err;
}

static int measure(struct load *load)
{
    const struct device *device = load->offline->device;

    if (load->span > device->size)
        return fail(-EINVAL, "%s is smaller than the span", device->name);
    struct survey *survey = xalloc(sizeof(*survey));
    int err = mkfs_inspect(load->offline, false, survey);
    free(survey);
    return err ? fail(err, "this has no -f: it writes only to a blank device") : transfer(load);
}

int main(int argc, char **argv)
{
    struct offline_host host;
    struct load load = {.offline = &host.offline};

    for (size_t i = 0; argc == 5 && i < ARRAY_SIZE(patterns); i++)
        if (strcmp(argv[2], patterns[i].name) == 0)
            load.pattern = &patterns[i];
    if (!load.pattern || !parse_size(argv[3], &load.span) || !parse_size(argv[4], &load.bytes) ||
        load.span < load.pattern->length) {
        fputs(usage, stderr);
        return 2;
    }
    if (offline_open(&host, argv[1], &(struct device_options){0}))
        return 1;
    int err = measure(&load);
    offline_close(&host);
    return err ? 1 : 0;
}
