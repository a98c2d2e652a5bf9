/* Intrusive circular lists. A link that is on no list is all zero. */
#pragma once

#include "base/util.h"

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *head)
{
    head->next = head->prev = head;
}

static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_linked(const struct list *link)
{
    return link->next != NULL;
}

static inline void list_insert_before(struct list *position, struct list *link)
{
    link->next = position;
    link->prev = position->prev;
    position->prev->next = link;
    position->prev = link;
}

static inline void list_append(struct list *head, struct list *link)
{
    list_insert_before(head, link);
}

/* Does nothing if the link is on no list. */
static inline void list_remove(struct list *link)
{
    if (!list_linked(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    link->next = link->prev = NULL;
}

static inline void list_move_to_end(struct list *head, struct list *link)
{
    list_remove(link);
    list_append(head, link);
}

/* Moves all of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

/* The structure that holds `link` at `offset`, or NULL if the link is the list's head. */
void *list_entry_at(const struct list *head, const struct list *link, size_t offset);
void *list_pop_at(struct list *head, size_t offset);

#define list_first(head, type, member)                                                             \
    ((type *)list_entry_at(head, (head)->next, offsetof(type, member)))
#define list_last(head, type, member)                                                              \
    ((type *)list_entry_at(head, (head)->prev, offsetof(type, member)))
#define list_next(head, entry, type, member)                                                       \
    ((type *)list_entry_at(head, (entry)->member.next, offsetof(type, member)))

/* Unlinks and returns the first entry, or NULL. */
#define list_pop(head, type, member) ((type *)list_pop_at(head, offsetof(type, member)))

/* The body may remove or free `entry`, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared, not evaluated
#define list_for_each(entry, head, type, member)                                                   \
    for (type *entry = list_first(head, type, member), *entry##_next;                              \
         entry && (entry##_next = list_next(head, entry, type, member), true);                     \
         entry = entry##_next)
// NOLINTEND(bugprone-macro-parentheses)
