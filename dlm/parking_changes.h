/* What dlm.c needs of parking.c. */
#pragma once

struct dlm;
struct reader;

void parking_announce_self(struct dlm *dlm);
void parking_apply(struct dlm *dlm, unsigned sender, struct reader *reader);
