/* A POSIX shell on some machine, kept open so that no login is ever part of a measured time.
 *
 * It is started as "PREFIX sh", where the prefix is `ssh HOST` or anything like it, and is fed
 * through its standard input. Each script runs in a subshell, and is followed on standard output
 * by a random marker and its exit status. Values reach scripts only as variables, quoted here.
 * When its input ends, even because we were killed, the shell cleans up and exits. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/util.h"

struct shell {
    char *name;   /* for messages */
    char *prefix; /* shell text */
    pid_t pid;    /* leads a process group; 0 if not open */
    FILE *input;
    int output_fd;
    char marker[24];

    bool busy;
    int status;   /* of the last script; -1 if the shell was lost */
    char *output; /* of the last script, terminated */
    size_t length, capacity;
};

/* One shell word that stands for `text`, to be freed. */
char *shell_quote(const char *text);

int shell_open(struct shell *shell, const char *name, const char *prefix);
void shell_close(struct shell *shell);

/* Exports a variable to all later scripts. */
void shell_set(struct shell *shell, const char *variable, const char *value);
void shell_set_number(struct shell *shell, const char *variable, uint64_t value);

/* Gives all later scripts the functions in `text`. */
void shell_define(struct shell *shell, const char *text);

/* Scripts registered later run earlier. */
void shell_at_exit(struct shell *shell, const char *script);

/* The script stops at its first failing command. */
void shell_start(struct shell *shell, const char *script);

/* Waits for all of the shells that are busy, and kills those that outlast the timeout. Fails,
 * naming `what` they were doing, if any script did. */
int shell_wait(struct shell *shells, size_t count, unsigned timeout_seconds, const char *what);

/* Copies a file to the shell's machine. `destination` must need no quoting, because some
 * prefixes pass their arguments through a further shell and others do not. */
int shell_upload(struct shell *shell, const char *source, const char *destination);

/* The monotonic clock. */
double seconds_now(void);
