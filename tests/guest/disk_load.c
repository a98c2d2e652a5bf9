/* A guest for QEMU's -kernel that is ready in a moment, even under emulation. It puts the load of
 * tests/support/vm_load.h on every virtio disk, and checks all that it reads. tests/vms.sh builds
 * it, for a 32-bit PC.
 *
 * Its command line is the number of rounds that the disks have had already. After every few rounds
 * it flushes the disks, and prints that number on the debug console. A key makes it power off
 * after the next flush. After an error it has QEMU exit with status 3. */
#include <linux/virtio_blk.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>

#include "tests/support/vm_load.h"

enum {
    MAX_DISKS = 4,
    QUEUE_BYTES = 32768, /* for the longest queue that QEMU offers */
    BLOCK_SECTORS = LOAD_BLOCK_WORDS * 4 / 512,
    ROUNDS_BETWEEN_FLUSHES = 4,
    TICKS_A_SECOND = 200,

    PORT_INTERRUPTS = 0x20,
    PORT_TIMER = 0x40,
    PORT_KEYBOARD_STATUS = 0x64,
    PORT_CONSOLE = 0xe9,
    PORT_EXIT = 0xf4,
    PORT_POWER = 0x604,
    PORT_PCI_ADDRESS = 0xcf8,
    PORT_PCI_DATA = 0xcfc,
};

static struct disk {
    _Alignas(4096) char queue_memory[QUEUE_BYTES];
    uint32_t data[LOAD_DEPTH][LOAD_BLOCK_WORDS];
    uint32_t stamps[LOAD_BLOCKS];
    struct vring queue;
    uint16_t port;
    struct command {
        struct virtio_blk_outhdr header;
        struct virtio_blk_discard_write_zeroes range;
        struct load_request request;
        uint8_t status;
    } commands[LOAD_DEPTH];
} disks[MAX_DISKS], *disks_end = disks;

/* ---- The machine */

/* The multiboot header, the entry point, and a handler for the timer's interrupt. */
__asm__(".pushsection .text\n"
        ".balign 4; .long 0x1badb002, 0, -0x1badb002\n"
        ".globl _start; _start: mov $0x80000, %esp; lgdt segments; ljmp $8, $1f\n"
        "1: push 16(%ebx); call run\n"
        "on_tick: push %eax; mov $0x20, %al; out %al, $0x20; pop %eax; iret\n"
        "segments: .word 15; .long segments; .word 0; .quad 0x00cf9b000000ffff\n"
        ".popsection");

extern const char on_tick[];
_Noreturn void run(const char *command_line);

#define OUT(type, port, value)                                                                     \
    __asm__ volatile("out %0, %1" : : "a"((type)(value)), "d"((uint16_t)(port)) : "memory")
#define IN(port, variable) __asm__ volatile("in %1, %0" : "=a"(variable) : "d"((uint16_t)(port)))

static void start_timer(void)
{
    static uint64_t gates[9]; /* the BIOS has given the timer vector 8 */
    uint64_t handler = (uintptr_t)on_tick;
    struct __attribute__((packed)) {
        uint16_t limit;
        const void *base;
    } table = {sizeof(gates) - 1, gates};

    gates[8] = (handler >> 16) << 48 | 0x8e0000080000 | (handler & 0xffff);
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    OUT(uint8_t, PORT_INTERRUPTS + 1, 0xfe);
    OUT(uint8_t, PORT_TIMER + 3, 0x34);
    OUT(uint8_t, PORT_TIMER, 1193182 / TICKS_A_SECOND);
    OUT(uint8_t, PORT_TIMER, 1193182 / TICKS_A_SECOND >> 8);
}

static void await_tick(void)
{
    __asm__ volatile("sti; hlt; cli" : : : "memory");
}

static bool key_was_pressed(void)
{
    uint8_t status;
    IN(PORT_KEYBOARD_STATUS, status);
    return status & 1;
}

static uint32_t pci_register(uint32_t slot, uint32_t offset)
{
    uint32_t value;
    OUT(uint32_t, PORT_PCI_ADDRESS, 1U << 31 | slot << 11 | offset);
    IN(PORT_PCI_DATA, value);
    return value;
}

static void print(const char *text, uint32_t number)
{
    uint32_t unit = 1;
    while (*text)
        OUT(uint8_t, PORT_CONSOLE, *text++);
    while (number / unit >= 10)
        unit *= 10;
    for (; unit; unit /= 10)
        OUT(uint8_t, PORT_CONSOLE, '0' + number / unit % 10);
    OUT(uint8_t, PORT_CONSOLE, '\n');
}

static void give_up(const struct disk *disk, const char *text, uint32_t number)
{
    print("disk ", disk - disks);
    print(text, number);
    OUT(uint8_t, PORT_EXIT, 1);
}

/* ---- The disks */

static void find_disks(void)
{
    const uint8_t found = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

    for (uint32_t slot = 0; slot < 32 && disks_end < disks + MAX_DISKS; slot++) {
        if (pci_register(slot, 0) != 0x10011af4)
            continue;
        struct disk *disk = disks_end++;
        disk->port = pci_register(slot, 0x10) & ~3;
        OUT(uint8_t, disk->port + VIRTIO_PCI_STATUS, 0);
        OUT(uint8_t, disk->port + VIRTIO_PCI_STATUS, found);
        OUT(uint32_t, disk->port + VIRTIO_PCI_GUEST_FEATURES,
            1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_WRITE_ZEROES);

        uint16_t length;
        IN(disk->port + VIRTIO_PCI_QUEUE_NUM, length);
        vring_init(&disk->queue, length, disk->queue_memory, VIRTIO_PCI_VRING_ALIGN);
        disk->queue.avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
        OUT(uint32_t, disk->port + VIRTIO_PCI_QUEUE_PFN, (uintptr_t)disk->queue_memory / 4096);
        OUT(uint8_t, disk->port + VIRTIO_PCI_STATUS, found | VIRTIO_CONFIG_S_DRIVER_OK);
    }
}

/* Each command has three descriptors, and one with no data skips the second. */
static void submit(struct disk *disk, uint32_t index, uint32_t type, void *data, uint32_t length)
{
    struct command *command = &disk->commands[index];
    uint16_t head = 3 * index, direction = type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0;
    struct vring_desc *chain = &disk->queue.desc[head];
    struct vring_avail *available = disk->queue.avail;

    command->header.type = type;
    command->status = VIRTIO_BLK_S_IOERR;
    chain[0] = (struct vring_desc){(uintptr_t)&command->header, sizeof(command->header),
                                   VRING_DESC_F_NEXT, head + (length ? 1 : 2)};
    chain[1] =
        (struct vring_desc){(uintptr_t)data, length, VRING_DESC_F_NEXT | direction, head + 2};
    chain[2] = (struct vring_desc){(uintptr_t)&command->status, 1, VRING_DESC_F_WRITE, 0};
    available->ring[available->idx % disk->queue.num] = head;
    __atomic_store_n(&available->idx, available->idx + 1, __ATOMIC_RELEASE);
}

static void submit_request(struct disk *disk, uint32_t round, uint32_t index)
{
    struct command *command = &disk->commands[index];
    uint32_t *data = disk->data[index];

    command->request = load_next(disk->stamps, round, index);
    command->header.sector = (uint64_t)command->request.block * BLOCK_SECTORS;
    if (command->request.type == LOAD_READ) {
        submit(disk, index, VIRTIO_BLK_T_IN, data, sizeof(disk->data[index]));
    } else if (command->request.type == LOAD_WRITE) {
        for (uint32_t i = 0; i < LOAD_BLOCK_WORDS; i++)
            data[i] = load_word(command->request.stamp, i);
        submit(disk, index, VIRTIO_BLK_T_OUT, data, sizeof(disk->data[index]));
    } else {
        /* Unlike a plain discard, this leaves no doubt about what the block holds. */
        command->range = (struct virtio_blk_discard_write_zeroes){
            command->header.sector, BLOCK_SECTORS, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP};
        submit(disk, index, VIRTIO_BLK_T_WRITE_ZEROES, &command->range, sizeof(command->range));
    }
}

/* Runs the `count` commands that each disk has been given. */
static void complete(uint32_t count)
{
    for (struct disk *disk = disks; disk < disks_end; disk++)
        OUT(uint16_t, disk->port + VIRTIO_PCI_QUEUE_NOTIFY, 0);
    for (struct disk *disk = disks; disk < disks_end; disk++) {
        while (__atomic_load_n(&disk->queue.used->idx, __ATOMIC_ACQUIRE) != disk->queue.avail->idx)
            await_tick();
        for (struct command *command = disk->commands; command < disk->commands + count;
             command++) {
            if (command->status != VIRTIO_BLK_S_OK)
                give_up(disk, "an error from a command of type ", command->header.type);
            if (command->header.type == VIRTIO_BLK_T_IN &&
                !load_matches(disk->data[command - disk->commands], command->request.stamp))
                give_up(disk, "wrong data in block ", command->request.block);
        }
    }
}

static void run_round(uint32_t round)
{
    for (struct disk *disk = disks; disk < disks_end; disk++) {
        for (uint32_t index = 0; index < LOAD_DEPTH; index++)
            submit_request(disk, round, index);
    }
    complete(LOAD_DEPTH);
}

static void flush(void)
{
    for (struct disk *disk = disks; disk < disks_end; disk++)
        submit(disk, 0, VIRTIO_BLK_T_FLUSH, 0, 0);
    complete(1);
}

/* QEMU puts the name of the program before the command line. */
static uint32_t last_number(const char *text)
{
    uint32_t number = 0;
    for (; *text; text++)
        number = *text == ' ' ? 0 : number * 10 + *text - '0';
    return number;
}

void run(const char *command_line)
{
    uint32_t round = last_number(command_line);

    start_timer();
    find_disks();
    for (struct disk *disk = disks; disk < disks_end; disk++)
        load_skip(disk->stamps, round);
    do {
        for (int i = 0; i < ROUNDS_BETWEEN_FLUSHES; i++)
            run_round(round++);
        flush();
        print("", round);
    } while (!key_was_pressed());
    OUT(uint16_t, PORT_POWER, 0x2000);
    for (;;)
        await_tick();
}
