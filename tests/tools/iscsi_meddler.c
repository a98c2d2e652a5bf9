/* Usage: iscsi_meddler [limit] [no-fua] [busy] [abort] [cut=N]
 *
 * Stands between one initiator (port 3261) and tgtd (port 3260) on the loopback address, to show
 * what other targets do and tgtd does not. Prints each command's first two bytes.
 *
 *     limit    announces and enforces a maximum transfer length
 *     no-fua   refuses writes with FUA
 *     busy     answers BUSY to some commands
 *     abort    accepts PREEMPT AND ABORT
 *     cut=N    ends the connection in place of answering the Nth reservation change
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "disk/scsi.h"

enum {
    HEADER = 48,
    COMMAND = 0x01,
    RESPONSE = 0x21,
    DATA_IN = 0x25,

    INQUIRY = 0x12,
    READ = 0x88,
    WRITE = 0x8a,
    ILLEGAL = 0xff,
    BUSY = 8,
    LIMIT = 128, /* sectors */
};

static bool limit, no_fua, busy, can_abort;
static long changes_until_cut;
static _Atomic int64_t limits_tag, cut_tag;
static int initiator, target;

static bool meddle_with_command(uint8_t *pdu)
{
    uint8_t *cdb = pdu + 32;
    int64_t tag = scsi_number(pdu + 16, 4);

    if ((pdu[0] & 0x3f) != COMMAND)
        return true;
    printf("%02x %02x\n", cdb[0], cdb[1]);
    if (limit && cdb[0] == INQUIRY && cdb[2] == 0xb0)
        limits_tag = tag;
    if (limit && (cdb[0] == READ || cdb[0] == WRITE) && scsi_number(cdb + 10, 4) > LIMIT)
        cdb[0] = ILLEGAL;
    if (no_fua && cdb[0] == WRITE && cdb[1])
        cdb[0] = ILLEGAL;
    if (can_abort && cdb[0] == PR_OUT && cdb[1] == PR_PREEMPT_AND_ABORT)
        cdb[1] = PR_PREEMPT;
    if (cdb[0] == PR_OUT && !--changes_until_cut)
        cut_tag = tag;
    return true;
}

static bool meddle_with_answer(uint8_t *pdu)
{
    static unsigned responses;
    int64_t tag = scsi_number(pdu + 16, 4);

    if (pdu[0] == DATA_IN && tag == limits_tag)
        memcpy(pdu + HEADER + 8, (uint8_t[]){0, 0, 0, LIMIT}, 4);
    if (busy && pdu[0] == RESPONSE && !pdu[3] && ++responses % 300 == 1)
        pdu[3] = BUSY;
    return pdu[0] != RESPONSE || tag != cut_tag;
}

static bool receive(int fd, uint8_t *buffer, ssize_t length)
{
    return !length || recv(fd, buffer, length, MSG_WAITALL) == length;
}

static void relay(int from, int to, bool (*meddle)(uint8_t *pdu))
{
    uint8_t *pdu = xalloc_raw(HEADER + 16 * MIB);

    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (receive(from, pdu, HEADER)) {
        ssize_t length = round_up(scsi_number(pdu + 5, 3), 4);
        if (!receive(from, pdu + HEADER, length) || !meddle(pdu) ||
            send(to, pdu, HEADER + length, MSG_NOSIGNAL) < 0)
            break;
    }
    shutdown(from, SHUT_RDWR);
    shutdown(to, SHUT_RDWR);
    free(pdu);
}

static void *relay_answers(void *unused)
{
    relay(target, initiator, meddle_with_answer);
    return NULL;
}

static void parse_options(char **arguments)
{
    for (; *arguments; arguments++) {
        limit |= !strcmp(*arguments, "limit");
        no_fua |= !strcmp(*arguments, "no-fua");
        busy |= !strcmp(*arguments, "busy");
        can_abort |= !strcmp(*arguments, "abort");
        if (!strncmp(*arguments, "cut=", 4))
            changes_until_cut = strtol(*arguments + 4, NULL, 10);
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {AF_INET, htons(3261), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    pthread_t thread;

    parse_options(argv + 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1))
        return EXIT_FAILURE;
    puts("ready");
    address.sin_port = htons(3260);
    while ((initiator = accept(listener, NULL, NULL)) >= 0) {
        limits_tag = cut_tag = -1;
        target = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(target, (struct sockaddr *)&address, sizeof(address)) ||
            pthread_create(&thread, NULL, relay_answers, NULL))
            break;
        relay(initiator, target, meddle_with_command);
        pthread_join(thread, NULL);
        close(initiator);
        close(target);
    }
    return EXIT_FAILURE;
}
