/* For programs that try a mounted filesystem from several processes. A failed expectation ends
 * its process, and with that the program. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "base/util.h"

#define EXPECT(condition) ((condition) ? (void)0 : expect_failed(__FILE__, __LINE__, #condition))
#define EXPECT_EQUAL(actual, expected)                                                             \
    expect_equal((int64_t)(actual), (int64_t)(expected), __FILE__, __LINE__, #actual)
#define EXPECT_ERRNO(call, code) EXPECT_EQUAL((call) == -1 ? errno : 0, code)

/* Yields the result of a system call that must not fail. */
#define MUST(call) expect_success((call), __FILE__, __LINE__, #call)

_Noreturn void expect_failed(const char *file, int line, const char *what);
void expect_equal(int64_t actual, int64_t expected, const char *file, int line, const char *what);
int64_t expect_success(int64_t result, const char *file, int line, const char *what);

struct scenario {
    const char *name;
    void (*run)(void);
};

// clang-format off
#define SCENARIO(function) {#function, function}
// clang-format on

/* Runs each in a process of its own, or only the one that $SCENARIO names, after `enter`. */
int run_scenarios(const struct scenario *scenarios, size_t count, void (*enter)(const char *name));

void enter_new_directory(const char *name);

/* Runs the block in a child process, which await_children waits for. */
#define IN_CHILD for (; start_child(); end_child())
bool start_child(void);
_Noreturn void end_child(void);
void await_children(void);

/* Zeroed memory that children share. */
void *shared_memory(size_t size);

/* For good, with no other groups. */
void become(uid_t uid, gid_t gid);

/* `dir` is a descriptor or AT_FDCWD. */
void put_text(int dir, const char *name, const char *text);
bool has_text(int dir, const char *name, const char *text);
bool reads_as(int fd, off_t offset, const char *text); /* up to the end of the file */
struct stat status_of(int dir, const char *name);      /* of `dir` itself if the name is empty */

/* Gives the owner, and one other user, these permissions (R_OK and the like), and nobody else
 * any. `attribute` says which ACL. */
void set_acl(int fd, const char *attribute, uid_t user, int permissions);

/* Returns 0 or an errno. */
int lock_range(int fd, int command, short type, off_t start, off_t length);

/* Interrupts the system call that is then under way. */
void interrupt_after(unsigned milliseconds);
