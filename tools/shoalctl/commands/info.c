#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "format/features.h"
#include "format/superblock.h"
#include "tools/shoalctl/device.h"
#include "volume/recognise.h"

#define LOOK_INTERVAL (100 * MILLISECOND)

struct watcher {
    struct offline *offline;
    struct slot_table table;
    bool beating[MAX_SLOTS];
};

static void table_was_read(struct slot_table *table, int err)
{
    offline_finish(container_of(table, struct watcher, table)->offline, err);
}

static int look(struct watcher *watcher, uint64_t delay)
{
    offline_pause(watcher->offline, delay);
    slot_table_read(&watcher->table, table_was_read);
    return offline_wait(watcher->offline);
}

/* Reads the slot table until every mounted slot has shown a heartbeat, or is known to have none. */
static int watch(struct watcher *watcher)
{
    struct slot_table *table = &watcher->table;
    uint64_t deadline = clock_now(table->clock) + HEARTBEAT_TIMEOUT, beats[MAX_SLOTS] = {0};

    for (bool first = true, doubt = true; doubt && clock_now(table->clock) < deadline;
         first = false) {
        TRY(look(watcher, first ? 0 : LOOK_INTERVAL));
        doubt = false;
        for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
            uint64_t beat = get64(table->slots[slot].entry.beat);
            watcher->beating[slot] |= !first && beat != beats[slot];
            beats[slot] = beat;
            doubt |= slot_may_write(&table->slots[slot]) && !watcher->beating[slot];
        }
    }
    return 0;
}

static json_t *describe_mount(const struct watcher *watcher, unsigned slot)
{
    const struct disk_slot_entry *entry = &watcher->table.slots[slot].entry;
    uint32_t flags = get32(entry->flags);
    const char *state = flags & SLOT_PARKED       ? "parked"
                        : !watcher->beating[slot] ? "silent"
                        : flags & SLOT_LEAVING    ? "unmounting"
                                                  : "mounted";

    return json_pack("{si sI so so ss sb sI so sI}", "slot", slot, "node",
                     (json_int_t)get32(entry->node_id), "host", json_text(entry->host), "cluster",
                     json_text(entry->cluster), "state", state, "read_only", flags & SLOT_READ_ONLY,
                     "since", (json_int_t)get64(entry->mounted), "version",
                     json_text(slot_release(entry)), "protocol", (json_int_t)slot_protocol(entry));
}

static void describe_slots(json_t *info, const struct watcher *watcher, uint64_t capacity)
{
    json_t *mounts = json_array(), *damaged = json_array();
    uint64_t blocks = 0, inodes = 0;

    for (unsigned slot = 0; slot < watcher->table.geometry->slot_count; slot++) {
        const struct slot_view *view = &watcher->table.slots[slot];
        blocks += get64(view->entry.blocks_used);
        inodes += get64(view->entry.inodes_used);
        if (view->fault)
            json_array_append_new(damaged, json_integer(slot));
        else if (slot_is_mounted(view))
            json_array_append_new(mounts, describe_mount(watcher, slot));
    }
    uint64_t bytes = capacity * BLOCK_BYTES;
    uint64_t used = MIN((uint64_t)MAX((int64_t)blocks, 0), capacity) * BLOCK_BYTES;
    json_object_update_new(
        info, json_pack("{s{sI sI sI} sI so so}", "space", "bytes", (json_int_t)bytes, "used_bytes",
                        (json_int_t)used, "free_bytes", (json_int_t)(bytes - used), "inodes",
                        MAX((json_int_t)inodes, 0), "mounts", mounts, "damaged_slots", damaged));
}

static json_t *feature_bits(le64 features)
{
    json_t *bits = json_array();

    for (unsigned bit = 0; bit < 64; bit++)
        if (get64(features) >> bit & 1)
            json_array_append_new(bits, json_integer(bit));
    return bits;
}

static json_t *describe_volume(const struct device *device, const struct disk_super *super)
{
    json_t *info =
        json_pack("{so sI sI}", "device", json_text(device->name), "device_bytes",
                  (json_int_t)device->size, "sector_size", (json_int_t)device->sector_size);

    json_object_update_new(info, json_settings(super));
    json_object_update_new(
        info,
        json_pack("{ss sI sI sI sI sI s{so so so}}", "mode",
                  get32(super->flags) & SUPER_LOCAL ? "local" : "cluster", "version",
                  (json_int_t)get32(super->version), "revision", (json_int_t)get64(super->revision),
                  "created", (json_int_t)get64(super->created), "block_size",
                  (json_int_t)BLOCK_BYTES, "inode_size", (json_int_t)get32(super->inode_size),
                  "features", "compat", feature_bits(super->compat), "ro_compat",
                  feature_bits(super->ro_compat), "incompat", feature_bits(super->incompat)));
    return info;
}

static int gather(struct offline *offline, json_t **info)
{
    struct watcher watcher = {.offline = offline};
    struct disk_super super;

    TRY(super_read(offline->context, offline->device, &super));
    struct geometry geometry = super_geometry(&super);
    slot_table_init(&watcher.table, offline->clock, offline->device, &geometry);
    int err = watch(&watcher);
    if (!err) {
        *info = describe_volume(offline->device, &super);
        describe_slots(*info, &watcher, geometry.blocks - get64(super.fixed_blocks));
    }
    slot_table_destroy(&watcher.table);
    return err;
}

/* ---- For people */

struct date_text {
    char text[32];
};

static struct date_text date_text(time_t seconds)
{
    struct date_text date = {"?"};
    struct tm parts;

    if (localtime_r(&seconds, &parts))
        strftime(date.text, sizeof(date.text), "%F %T", &parts);
    return date;
}

static void print_features(const json_t *names, json_t *features)
{
    const char *kind;
    json_t *bits;
    size_t count = json_array_size(names);

    printf("features ");
    for (size_t i = 0; i < json_array_size(names); i++)
        printf(" %s", json_string_value(json_array_get(names, i)));
    json_object_foreach (features, kind, bits) {
        for (size_t i = 0; i < json_array_size(bits); i++) {
            unsigned bit = json_integer_value(json_array_get(bits, i));
            if (!strcmp(kind, "incompat") && feature_name(bit))
                continue;
            printf(" %s:%u (unknown to this version)", kind, bit);
            count++;
        }
    }
    puts(count ? "" : " none");
}

static void print_mounts(const json_t *mounts)
{
    puts(json_array_size(mounts) ? "\nslot  node  state       since                host"
                                 : "\nnobody has it mounted");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        printf("%4" PRIu64 "  %4" PRIu64 "  %-10s  %s  %s", number_at(mount, "slot"),
               number_at(mount, "node"), text_at(mount, "state"),
               date_text((time_t)number_at(mount, "since")).text, text_at(mount, "host"));
        if (*text_at(mount, "cluster"))
            printf(" in cluster %s", text_at(mount, "cluster"));
        printf(", shoal %s", text_at(mount, "version"));
        puts(json_is_true(json_object_get(mount, "read_only")) ? ", read-only" : "");
    }
}

static void print_info(json_t *info)
{
    const json_t *space = json_object_get(info, "space");

    printf("device    %s, %s in sectors of %" PRIu64 " bytes\n", text_at(info, "device"),
           size_text(number_at(info, "device_bytes")).text, number_at(info, "sector_size"));
    printf("uuid      %s\n", text_at(info, "uuid"));
    printf("label     %s\n", *text_at(info, "label") ? text_at(info, "label") : "(none)");
    printf("format    %s volume, version %" PRIu64 ", made %s\n", text_at(info, "mode"),
           number_at(info, "version"), date_text((time_t)number_at(info, "created")).text);
    print_features(json_object_get(info, "feature_names"), json_object_get(info, "features"));
    printf("size      %s\n", size_text(number_at(info, "bytes")).text);
    printf("space     %s used of %s, %s free\n", size_text(number_at(space, "used_bytes")).text,
           size_text(number_at(space, "bytes")).text,
           size_text(number_at(space, "free_bytes")).text);
    printf("inodes    %" PRIu64 " of %" PRIu64 " bytes each\n", number_at(info, "inodes"),
           number_at(info, "inode_size"));
    printf("expects   %" PRIu64 " files of %s in a directory\n", number_at(info, "expected_files"),
           size_text(number_at(info, "expected_file_size")).text);
    printf("slots     %" PRIu64 "\n", number_at(info, "slots"));
    print_mounts(json_object_get(info, "mounts"));
}

static int run(const struct invocation *invocation)
{
    struct offline_host host;
    struct device_options options = operand_options(invocation, true);
    json_t *info = NULL;
    char *device;

    TRY(operand_device(invocation, &device));
    int err = offline_open(&host, device, &options);
    free(device);
    TRY(err);
    err = gather(&host.offline, &info);
    offline_close(&host);
    TRY(err);

    size_t damaged = json_array_size(json_object_get(info, "damaged_slots"));
    TRY(print_answer(invocation, info, print_info));
    return damaged ? fail(DAMAGED, "the entries of %zu slots are damaged: run fsck.shoal", damaged)
                   : 0;
}

const struct command info_command = {
    .name = "info",
    .operands = "DIR|DEVICE",
    .summary = "a volume's geometry and features, and who has it mounted",
    .options = {DEVICE_OPTIONS},
    .for_anyone = true,
    .run = run,
};
