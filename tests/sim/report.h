/* What a run says: its trace, and why it fails. */
#pragma once

#include <inttypes.h>

#include "tests/support/sim_clock.h"

/* Lines carry that timeline's time. With NULL they carry none. */
void report_on(const struct sim_time *time);

extern bool tracing;
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define trace(...) (tracing ? report(__VA_ARGS__) : (void)0)
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
