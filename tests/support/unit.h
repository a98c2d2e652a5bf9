/* What every CUnit program shares: its main function, assertions and seeded randomness. */
#pragma once

#include <CUnit/Basic.h>

#include "base/util.h"

struct unit_test {
    const char *name;
    void (*run)(void);
};

// clang-format off
#define TEST(function) {#function, function}
// clang-format on

/* Arguments name the tests to run; with none, all run. */
#define UNIT_MAIN(...)                                                                             \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        static const struct unit_test tests[] = {__VA_ARGS__};                                     \
        return unit_main(tests, ARRAY_SIZE(tests), argc, argv);                                    \
    }

int unit_main(const struct unit_test *tests, size_t count, int argc, char **argv);

/* A failed check ends its test. */
#define CHECK(condition) ((condition) ? unit_pass() : unit_fail(__FILE__, __LINE__, #condition))
#define CHECK_EQUAL(actual, expected)                                                              \
    unit_check_equal((int64_t)(actual), (int64_t)(expected), __FILE__, __LINE__, #actual)

void unit_pass(void);
_Noreturn void unit_fail(const char *file, unsigned line, const char *what);
void unit_check_equal(int64_t actual, int64_t expected, const char *file, unsigned line,
                      const char *what);

/* $SHOAL_SEED, or 1. It is printed with a failure. */
uint64_t unit_seed(void);

/* Tries $SHOAL_RUNS seeds, or else `default_runs`, counting from unit_seed(). */
void unit_try_seeds(uint64_t default_runs, void (*run)(uint64_t seed));
