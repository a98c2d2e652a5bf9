/* What a bulk command has done so far and what it could not do. The first is its progress on a
 * terminal, and the second its exit status. Any thread may call these. */
#pragma once

#include "tools/shoalctl/command.h"

/* Shows progress from now on, if standard error is a terminal. */
void tally_show(const char *activity);

void tally_add(int entries, uint64_t bytes); /* -1 takes an entry back */
void tally_set_fraction(double fraction);    /* of the whole job, where that is known */

/* These log "TOP/PATH: MESSAGE". A failure also fails the command, once that has done the rest. */
void tally_failure(const char *top, const char *path, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void tally_warning(const char *top, const char *path, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Ends the progress. Returns the command's result. */
int tally_end(void);

/* The same, for a command whose only answer is the tally, which it prints with --json. */
int tally_answer(const struct invocation *invocation);
