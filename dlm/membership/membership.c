#include "dlm/membership/membership.h"

#include <string.h>

struct member *membership_find(const struct membership *membership, uint64_t incarnation)
{
    membership_for_each (member, membership)
        if (member->incarnation == incarnation)
            return (struct member *)member;
    return NULL;
}

struct member *membership_find_present(const struct membership *membership, struct address address)
{
    membership_for_each (member, membership)
        if (member->present && address_equal(member->address, address))
            return (struct member *)member;
    return NULL;
}

const struct member *membership_at(const struct membership *membership, unsigned index)
{
    membership_for_each (member, membership)
        if (member->index == index)
            return member;
    return NULL;
}

const struct member *membership_coordinator(const struct membership *membership)
{
    membership_for_each (member, membership)
        if (member->present)
            return member;
    return NULL;
}

void membership_remove(struct membership *membership, struct member *member)
{
    struct member *last = &membership->members[--membership->count];
    memmove(member, member + 1, (last - member) * sizeof(*member));
}

void membership_inherit(struct membership *membership, const struct membership *old)
{
    membership_for_each (member, membership) {
        const struct member *known = membership_find(old, member->incarnation);
        member->piggyback = known ? known->piggyback : 0;
        member->diverged |= !member->present && !member->parked_at && known && known->diverged;
    }
}

/* ---- On the wire */

enum {
    ABSENT_DIVERGED = 1,
    ABSENT_PARKED,
};

void membership_write(const struct membership *membership, struct writer *writer)
{
    put_number(writer, membership->founder);
    put_number(writer, membership->count);
    membership_for_each (member, membership) {
        put_number(writer, member->incarnation);
        put_address(writer, member->address);
        put_string(writer, member->host);
        put_number(writer, member->index);
        put_number(writer, member->state);
        put_number(writer, member->present);
    }
}

void membership_read(struct membership *membership, struct reader *reader)
{
    membership->founder = take_number(reader, UINT64_MAX);
    membership->count = 0;
    for (size_t count = take_number(reader, DLM_MEMBERS_MAX); membership->count < count;) {
        struct member member = {.incarnation = take_number(reader, UINT64_MAX)};
        member.address = take_address(reader);
        take_string(reader, member.host, sizeof(member.host));
        member.index = take_number(reader, DLM_MEMBERS_MAX - 1);
        member.state = take_number(reader, MEMBER_RECOVERED);
        member.present = take_number(reader, member.state == MEMBER_LIVE);
        if (!reader_expect(reader, member.incarnation && !membership_at(membership, member.index) &&
                                       !membership_find(membership, member.incarnation)))
            return;
        membership->members[membership->count++] = member;
    }
}

/* A snapshot of version 1 begins with the epoch's id, which is never 0. A later version begins with
 * 0 and its number, and also says which absent members have diverged, and which have parked. */
void membership_write_snapshot(const struct membership *membership, uint64_t id,
                               struct writer *writer)
{
    if (membership->protocol > DLM_PROTOCOL_1) {
        put_number(writer, 0);
        put_number(writer, membership->protocol);
    }
    put_number(writer, id);
    membership_write(membership, writer);
    membership_for_each (member, membership)
        if (membership->protocol > DLM_PROTOCOL_1 && !member->present)
            put_number(writer, member->parked_at ? ABSENT_PARKED : member->diverged);
}

uint64_t membership_read_snapshot(struct membership *membership, enum dlm_protocol newest,
                                  struct reader *reader)
{
    uint64_t id = take_number(reader, UINT64_MAX);

    membership->protocol = id ? DLM_PROTOCOL_1 : take_number(reader, newest);
    if (membership->protocol > DLM_PROTOCOL_1)
        id = take_number(reader, UINT64_MAX);
    reader_expect(reader, id);
    membership_read(membership, reader);
    membership_for_each (member, membership) {
        if (membership->protocol == DLM_PROTOCOL_1 || member->present)
            continue;
        unsigned kind =
            take_number(reader, member->state >= MEMBER_STOPPED ? ABSENT_PARKED : ABSENT_DIVERGED);
        member->diverged = kind == ABSENT_DIVERGED;
        member->parked_at = kind == ABSENT_PARKED; /* the snapshot's position */
    }
    return id;
}

/* ---- Judging a round */

/* An established mount is in the membership of every unfenced mount, so its absence means that it
 * has been recovered. A newcomer's absence means nothing. */
static bool has_evicted(const struct hello *judge, const struct hello *other)
{
    const struct member *member = membership_find(&judge->membership, other->incarnation);

    if (!judge->established)
        return false;
    if (!other->established)
        return member && member->state != MEMBER_LIVE;
    return !member || member->state != MEMBER_LIVE ||
           judge->membership.founder != other->membership.founder;
}

static bool is_out(const struct hello *hello, struct hello *const *all, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (has_evicted(all[i], hello) && !has_evicted(hello, all[i]))
            return true;
    return false;
}

/* Follows the first source so far that has not evicted the mount, or makes the mount a source. */
static void choose_source(struct hello *hello, struct hello *const *all, size_t count)
{
    const struct hello *source = NULL;

    for (size_t i = 0; i < count; i++) {
        if (!all[i]->source)
            continue;
        if (!hello->established && all[i]->address.node == hello->address.node) {
            hello->verdict = HELLO_SECOND_MOUNT;
            return;
        }
        if (!source && all[i]->source == all[i] && !has_evicted(all[i], hello))
            source = all[i];
    }
    hello->source = source ? source : hello;
}

void membership_judge(struct hello *const *hellos, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        hellos[i]->verdict = is_out(hellos[i], hellos, count) ? HELLO_EVICTED : HELLO_ACCEPTED;
        hellos[i]->source = NULL;
    }
    for (int established = 1; established >= 0; established--)
        for (size_t i = 0; i < count; i++)
            if (hellos[i]->established == established && hellos[i]->verdict == HELLO_ACCEPTED)
                choose_source(hellos[i], hellos, count);
}

static void learn_deaths(struct membership *membership, const struct membership *other)
{
    membership_for_each (member, membership) {
        const struct member *known = membership_find(other, member->incarnation);
        enum member_state state = known ? known->state : MEMBER_EVICTED;
        member->state = MAX(member->state, state);
    }
}

/* Returns NULL if there is no room. */
static struct member *add_newcomer(struct membership *membership, const struct hello *newcomer)
{
    unsigned index = 0;

    if (membership->count == DLM_MEMBERS_MAX)
        return NULL;
    while (membership_at(membership, index))
        index++;

    struct member *member = &membership->members[membership->count++];
    *member = (struct member){
        .incarnation = newcomer->incarnation, .address = newcomer->address, .index = index};
    memcpy(member->host, newcomer->host, sizeof(member->host));
    return member;
}

void membership_renew(struct membership *membership, const struct hello *source,
                      struct hello *const *hellos, size_t count)
{
    if (!source->established) {
        membership->founder = source->incarnation;
        membership->count = 0;
    }
    for (size_t i = 0; i < count; i++)
        if (hellos[i]->source == source && hellos[i]->established)
            learn_deaths(membership, &hellos[i]->membership);
    membership_for_each (member, membership)
        member->present = false;

    for (size_t i = 0; i < count; i++) {
        const struct hello *follower = hellos[i];
        if (follower->source != source)
            continue;

        /* A newcomer is added afresh in each round, so that it stays younger than every member
         * that can recover others. */
        struct member *member = membership_find(membership, follower->incarnation);
        if (!follower->established) {
            if (member)
                membership_remove(membership, member);
            member = add_newcomer(membership, follower);
        }
        if (member)
            member->present = member->state == MEMBER_LIVE;
    }
}
