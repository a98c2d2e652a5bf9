/* The latest answers that were too long for one CONTROL_CALL_IOCTL. Only a few are kept, so that
 * open files cannot tie up memory. An all-zero table is empty and ready. */
#pragma once

#include <stdint.h>

enum {
    KEPT_ANSWERS = 32
};

struct kept_answers {
    struct kept_answer {
        uint64_t handle;
        char *text;
    } kept[KEPT_ANSWERS]; /* by handle */
};

void kept_answers_close(struct kept_answers *answers);
