#include "daemon/fuse/callers/turns.h"

#include "tests/support/unit.h"

static void a_user_has_one_job_at_a_time_and_then_rests(void)
{
    struct turns turns = {0};

    CHECK(turn_take(&turns, 1, 100));
    CHECK(!turn_take(&turns, 1, 1000));
    CHECK(turn_take(&turns, 2, 1000));
    turn_end(&turns, 1, 2000);
    CHECK(!turn_take(&turns, 1, 1999));
    CHECK(turn_take(&turns, 1, 2000));
    CHECK(!turn_take(&turns, 2, 2000));
    turns_destroy(&turns);
}

UNIT_MAIN(TEST(a_user_has_one_job_at_a_time_and_then_rests))
