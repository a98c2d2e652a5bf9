/* What the simulated disk holds. Each page has two images: what reads see, and what a power cut
 * would leave. A write that lands changes the first and waits in the cache until something makes it
 * stable. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/sim_disk_parts.h"

enum {
    PAGE_BYTES = 4096,
    LINE_BYTES = 256,
    SHELF_PAGES = 128,
    SHELF_BYTES = SHELF_PAGES * PAGE_BYTES,
};

static const uint8_t zeros[PAGE_BYTES];

struct page {
    /* `seen` is zero from here on, or this is 0 since it changed. Most metadata blocks are nearly
     * empty, and reading their zeros from cold memory would be much of a simulation's time. */
    size_t seen_end;
    uint8_t seen[PAGE_BYTES], stable[PAGE_BYTES];
    uint64_t stable_tick[PAGE_BYTES / SMALLEST_SECTOR]; /* when the stable version landed */
};

/* Neighbouring pages, NULL where nothing has been written. */
struct shelf {
    struct hash_link link;
    struct page *pages[SHELF_PAGES];
};

static struct shelf *find_shelf(const struct sim_disk *disk, uint64_t offset)
{
    return hash_find(&disk->shelves, offset / SHELF_BYTES, struct shelf, link);
}

static struct page *find_page(const struct sim_disk *disk, uint64_t offset)
{
    const struct shelf *shelf = find_shelf(disk, offset);
    struct page *page = shelf ? shelf->pages[offset % SHELF_BYTES / PAGE_BYTES] : NULL;

    return page || !disk->options.base ? page : find_page(disk->options.base, offset);
}

static bool shelf_is_blank(const struct sim_disk *disk, uint64_t offset)
{
    return !disk || (!find_shelf(disk, offset) && shelf_is_blank(disk->options.base, offset));
}

static struct page *page_at(struct sim_disk *disk, uint64_t offset)
{
    struct shelf *shelf = find_shelf(disk, offset);

    if (!shelf) {
        shelf = xalloc(sizeof(*shelf));
        hash_insert(&disk->shelves, &shelf->link, offset / SHELF_BYTES);
    }
    struct page **page = &shelf->pages[offset % SHELF_BYTES / PAGE_BYTES];
    if (!*page) {
        const struct page *inherited = find_page(disk, offset);
        *page = xalloc(sizeof(**page));
        if (inherited)
            memcpy((*page)->stable, memcpy((*page)->seen, inherited->seen, PAGE_BYTES), PAGE_BYTES);
    }
    return *page;
}

/* The bytes that reads see at `offset`, for changing them within their page. */
static uint8_t *seen_at(struct sim_disk *disk, uint64_t offset)
{
    struct page *page = page_at(disk, offset);

    page->seen_end = 0;
    return page->seen + offset % PAGE_BYTES;
}

static void read_page(struct page *page, size_t offset, uint8_t *buffer, size_t length)
{
    if (!page->seen_end) {
        page->seen_end = PAGE_BYTES;
        while (page->seen_end > LINE_BYTES &&
               !memcmp(page->seen + page->seen_end - LINE_BYTES, zeros, LINE_BYTES))
            page->seen_end -= LINE_BYTES;
    }
    size_t copied = clamp(page->seen_end, offset, offset + length) - offset;
    memmove(buffer, page->seen + offset, copied);
    memset(buffer + copied, 0, length - copied);
}

void sim_disk_peek(struct sim_disk *disk, uint64_t offset, void *buffer, size_t length)
{
    assert(offset + length <= disk->options.size);
    for (size_t done = 0, part; done < length; done += part, offset += part) {
        struct page *page = find_page(disk, offset);
        size_t unit = !page && shelf_is_blank(disk, offset) ? SHELF_BYTES : PAGE_BYTES;
        part = MIN(length - done, unit - offset % unit);
        if (page)
            read_page(page, offset % PAGE_BYTES, (uint8_t *)buffer + done, part);
        else
            memset((uint8_t *)buffer + done, 0, part);
    }
}

static void stabilize_sector(struct sim_disk *disk, uint64_t offset, const void *data,
                             uint64_t tick)
{
    struct page *page = page_at(disk, offset);
    uint64_t *stable_tick = &page->stable_tick[offset % PAGE_BYTES / SMALLEST_SECTOR];

    if (tick > *stable_tick) {
        *stable_tick = tick;
        memcpy(page->stable + offset % PAGE_BYTES, data, disk->options.sector_size);
    }
}

void sim_disk_poke(struct sim_disk *disk, uint64_t offset, const void *buffer, size_t length)
{
    uint32_t sector = disk->options.sector_size;

    assert(offset + length <= disk->options.size);
    for (size_t done = 0, part; done < length; done += part, offset += part) {
        uint64_t start = offset - offset % sector;
        uint8_t *seen = seen_at(disk, start);
        part = MIN(length - done, sector - offset % sector);
        memcpy(seen + offset % sector, (const uint8_t *)buffer + done, part);
        stabilize_sector(disk, start, seen, ++disk->tick);
    }
}

/* How many sectors in eight a mishap spares. All and none are common. */
static unsigned draw_share(struct sim_disk *disk)
{
    static const unsigned shares[] = {0, 0, 1, 4, 7, 8, 8};
    return shares[random_below(&disk->random, ARRAY_SIZE(shares))];
}

void medium_stabilize(struct sim_disk *disk, struct write *write, unsigned share)
{
    for (uint64_t at = 0; at < write->length; at += disk->options.sector_size)
        if (share == 8 || random_below(&disk->random, 8) < share)
            stabilize_sector(disk, write->offset + at, write->data + at, write->landed_tick);
    list_remove(&write->link);
    free(write);
}

struct write *write_copy(struct port *port, const struct io *io)
{
    struct write *write = xalloc_raw(sizeof(*write) + io->length);

    *write = (struct write){.port = port, .offset = io->offset};
    for (unsigned i = 0; i < io->segment_count; i++) {
        memcpy(write->data + write->length, io->segments[i].iov_base, io->segments[i].iov_len);
        write->length += io->segments[i].iov_len;
    }
    return write;
}

void medium_land(struct sim_disk *disk, struct write *write)
{
    for (uint64_t done = 0, part; done < write->length; done += part) {
        uint64_t at = write->offset + done;
        part = MIN(write->length - done, PAGE_BYTES - at % PAGE_BYTES);
        memcpy(seen_at(disk, at), write->data + done, part);
    }
    write->landed_tick = write->completed_tick = ++disk->tick;
    list_move_to_end(&disk->cache, &write->link);
    if (disk->landed)
        disk->landed(disk->observer_context, write->offset);
}

void medium_tear(struct sim_disk *disk, struct write *write)
{
    uint32_t sector = disk->options.sector_size;
    unsigned share = draw_share(disk);

    for (uint64_t at = 0; at < write->length; at += sector) {
        if (random_below(&disk->random, 8) >= share)
            continue;
        struct write *piece = xalloc_raw(sizeof(*piece) + sector);
        *piece = (struct write){.offset = write->offset + at, .length = sector};
        memcpy(piece->data, write->data + at, sector);
        medium_land(disk, piece);
    }
    list_remove(&write->link);
    free(write);
}

void medium_discard(struct sim_disk *disk, uint64_t offset, uint64_t length)
{
    for (uint64_t at = offset, part; at < offset + length; at += part) {
        part = MIN(offset + length - at, PAGE_BYTES - at % PAGE_BYTES);
        if (find_page(disk, at))
            sim_disk_poke(disk, at, zeros, part);
    }
}

void medium_land_late_writes(struct sim_disk *disk, uint64_t now, uint64_t drained)
{
    list_for_each (write, &disk->late_discards, struct write, link) {
        if (write->due <= now) {
            medium_discard(disk, write->offset, write->length);
            list_remove(&write->link);
            free(write);
        }
    }
    list_for_each (write, &disk->late, struct write, link)
        if (write->due <= now || (drained && write->port->incarnation == drained))
            medium_land(disk, write);
}

void medium_lose_power(struct sim_disk *disk)
{
    list_for_each (write, &disk->late, struct write, link)
        medium_tear(disk, write);
    list_for_each (write, &disk->cache, struct write, link) {
        uint64_t at = write->offset - write->offset % PAGE_BYTES,
                 end = write->offset + write->length;
        medium_stabilize(disk, write, draw_share(disk));
        for (; at < end; at += PAGE_BYTES)
            memcpy(seen_at(disk, at), page_at(disk, at)->stable, PAGE_BYTES);
    }
}

void medium_free(struct sim_disk *disk)
{
    list_splice(&disk->cache, &disk->late);
    list_splice(&disk->cache, &disk->late_discards);
    for (struct write *write; (write = list_pop(&disk->cache, struct write, link));)
        free(write);
    hash_for_each (shelf, &disk->shelves, struct shelf, link) {
        for (unsigned i = 0; i < SHELF_PAGES; i++)
            free(shelf->pages[i]);
        free(shelf);
    }
    hash_destroy(&disk->shelves);
}
