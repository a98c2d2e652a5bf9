#include "tests/support/unit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

uint64_t unit_seed(void)
{
    const char *text = getenv("SHOAL_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

/* A failed check prints it. */
static void set_seed(uint64_t seed)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, seed);
    setenv("SHOAL_SEED", text, 1);
}

void unit_try_seeds(uint64_t default_runs, void (*run)(uint64_t seed))
{
    const char *text = getenv("SHOAL_RUNS");
    uint64_t first = unit_seed(), runs = text ? strtoull(text, NULL, 10) : default_runs;

    for (uint64_t seed = first; seed < first + runs; seed++) {
        set_seed(seed);
        run(seed);
    }
    set_seed(first);
}

void unit_pass(void)
{
    if (CU_is_test_running())
        CU_PASS("check");
}

void unit_fail(const char *file, unsigned line, const char *what)
{
    fprintf(stderr, "%s:%u: failed with SHOAL_SEED=%" PRIu64 ": %s\n", file, line, unit_seed(),
            what);
    if (CU_is_test_running())
        CU_assertImplementation(CU_FALSE, line, what, file, "", CU_TRUE);
    abort();
}

void unit_check_equal(int64_t actual, int64_t expected, const char *file, unsigned line,
                      const char *what)
{
    if (actual != expected) {
        char text[256];
        snprintf(text, sizeof(text), "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
        unit_fail(file, line, text);
    }
    unit_pass();
}

static bool chosen(const char *name, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], name))
            return true;
    return argc == 1;
}

int unit_main(const struct unit_test *tests, size_t count, int argc, char **argv)
{
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    CU_pSuite suite = CU_add_suite(program_invocation_short_name, NULL, NULL);
    for (size_t i = 0; i < count; i++)
        if (chosen(tests[i].name, argc, argv))
            CU_add_test(suite, tests[i].name, tests[i].run);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    bool passed = CU_get_number_of_tests_run() && !CU_get_number_of_failures();
    CU_cleanup_registry();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
