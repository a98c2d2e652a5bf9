#include "base/list.h"

void *list_entry_at(const struct list *head, const struct list *link, size_t offset)
{
    return link == head ? NULL : (char *)link - offset;
}

void *list_pop_at(struct list *head, size_t offset)
{
    void *entry = list_entry_at(head, head->next, offset);
    if (entry)
        list_remove(head->next);
    return entry;
}
