#include "bench/shell.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"

#define READ_SIZE (64 * KIB)
#define OUTPUT_LIMIT GIB

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

char *shell_quote(const char *text)
{
    char *word = xalloc(4 * strlen(text) + 3), *end = word;
    *end++ = '\'';
    for (; *text; text++) {
        if (*text == '\'')
            end = stpcpy(end, "'\\''");
        else
            *end++ = *text;
    }
    *end = '\'';
    return word;
}

/* Runs "PREFIX COMMAND" in a process group of its own, which a terminal's Ctrl-C spares. */
static int spawn(const struct shell *shell, const char *command, int input, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);

    sigset_t restored;
    sigemptyset(&restored);
    sigaddset(&restored, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &restored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);

    char *line = xformat("%s %s", shell->prefix, command);
    char *arguments[] = {"sh", "-c", line, NULL};
    int error = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
    free(line);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error ? fail(-error, "cannot run /bin/sh: %s", strerror(error)) : 0;
}

int shell_open(struct shell *shell, const char *name, const char *prefix)
{
    *shell = (struct shell){.name = xstrdup(name), .prefix = xstrdup(prefix)};
    snprintf(shell->marker, sizeof(shell->marker), "@%08x%08x=", arc4random(), arc4random());

    int to[2] = {-1, -1}, from[2] = {-1, -1};
    int error = pipe2(to, O_CLOEXEC) || pipe2(from, O_CLOEXEC)
                    ? fail(-EMFILE, "cannot make a pipe: %m")
                    : spawn(shell, "sh", to[0], from[1], &shell->pid);
    close(to[0]);
    close(from[1]);
    if (error) {
        close(to[1]);
        close(from[0]);
        return error;
    }
    shell->output_fd = from[0];
    shell->input = fdopen(to[1], "w");
    assert(shell->input);
    fputs("cd /; at_exit=; trap 'eval \"$at_exit\"' EXIT; trap 'exit 1' HUP PIPE TERM\n",
          shell->input);
    return 0;
}

void shell_close(struct shell *shell)
{
    if (shell->pid) {
        fclose(shell->input);
        waitpid(shell->pid, NULL, 0);
        close(shell->output_fd);
    }
    free(shell->name);
    free(shell->prefix);
    free(shell->output);
    *shell = (struct shell){0};
}

/* A failure to write shows when we next read. */
static void send_quoted(struct shell *shell, const char *before, const char *text,
                        const char *after)
{
    char *word = shell_quote(text);
    fprintf(shell->input, "%s%s%s\n", before, word, after);
    fflush(shell->input);
    free(word);
}

void shell_set(struct shell *shell, const char *variable, const char *value)
{
    fprintf(shell->input, "export %s=", variable);
    send_quoted(shell, "", value, "");
}

void shell_set_number(struct shell *shell, const char *variable, uint64_t value)
{
    fprintf(shell->input, "export %s=%" PRIu64 "\n", variable, value);
}

void shell_define(struct shell *shell, const char *text)
{
    send_quoted(shell, "eval ", text, "");
}

void shell_at_exit(struct shell *shell, const char *script)
{
    send_quoted(shell, "at_exit=", script, "\"; $at_exit\"");
}

void shell_start(struct shell *shell, const char *script)
{
    assert(!shell->busy);
    char *after = xformat(") </dev/null; printf '%s%%03d' $?", shell->marker);
    send_quoted(shell, "(set -e; eval ", script, after);
    free(after);
    shell->busy = true;
    shell->length = 0;
}

static void abandon(struct shell *shell, const char *why)
{
    log_error("%s: %s", shell->name, why);
    kill(-shell->pid, SIGKILL);
    shell->status = -1;
    shell->busy = false;
}

static void receive(struct shell *shell)
{
    if (shell->length + READ_SIZE >= shell->capacity) {
        shell->capacity = 2 * (shell->length + READ_SIZE);
        shell->output = xresize(shell->output, shell->capacity, 1);
    }
    ssize_t got = read(shell->output_fd, shell->output + shell->length, READ_SIZE);
    if (got <= 0 || shell->length > OUTPUT_LIMIT) {
        abandon(shell, got > 0 ? "more than 1 GiB of output" : "cannot reach its shell");
        return;
    }
    size_t marker_length = strlen(shell->marker), trailer_length = marker_length + 3;
    char *fresh = shell->output + shell->length - MIN(shell->length, trailer_length);
    shell->length += got;
    char *end = shell->output + shell->length;
    *end = '\0';

    char *trailer = memmem(fresh, end - fresh, shell->marker, marker_length);
    if (trailer && trailer + trailer_length <= end) {
        trailer[trailer_length] = '\0';
        shell->status = (int)strtol(trailer + marker_length, NULL, 10);
        shell->length = trailer - shell->output;
        *trailer = '\0';
        shell->busy = false;
    }
}

/* Returns false once no shell is busy. */
static bool receive_any(struct shell *shells, size_t count, double deadline)
{
    struct pollfd *watched = xalloc(count * sizeof(*watched));
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        watched[i] = (struct pollfd){shells[i].busy ? shells[i].output_fd : -1, POLLIN, 0};
        any |= shells[i].busy;
    }
    if (any)
        poll(watched, count, 1000);
    for (size_t i = 0; i < count; i++) {
        if (watched[i].revents)
            receive(&shells[i]);
        if (shells[i].busy && seconds_now() > deadline)
            abandon(&shells[i], "timed out (see --timeout)");
    }
    free(watched);
    return any;
}

int shell_wait(struct shell *shells, size_t count, unsigned timeout_seconds, const char *what)
{
    for (size_t i = 0; i < count; i++)
        shells[i].status = 0;
    double deadline = seconds_now() + timeout_seconds;
    while (receive_any(shells, count, deadline))
        continue;

    int error = 0;
    for (struct shell *shell = shells; shell < shells + count; shell++) {
        if (shell->status > 0) {
            fprintf(stderr, "%.4000s", shell->output);
            error = fail(-EIO, "%s: %s failed with status %d", shell->name, what, shell->status);
        } else if (shell->status < 0) {
            error = fail(-EIO, "%s: %s did not finish", shell->name, what);
        }
    }
    return error;
}

int shell_upload(struct shell *shell, const char *source, const char *destination)
{
    int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(-EIO, "cannot open %s: %m", source);
    char *command = xformat("dd status=none bs=1M of=%s", destination);
    pid_t pid;
    int status, error = spawn(shell, command, fd, STDERR_FILENO, &pid);
    free(command);
    close(fd);
    if (!error && (waitpid(pid, &status, 0) < 0 || status))
        return fail(-EIO, "%s: cannot copy the tree to %s", shell->name, destination);
    return error;
}
