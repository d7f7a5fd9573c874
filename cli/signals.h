/* What signals do to the program. */
#pragma once

#include <stdbool.h>

/* At the start. A signal that ends the program takes its temporary files with it, and a mapped file that is
 * truncated gives an error in place of SIGBUS. */
void watch_signals(void);

/* SIGHUP, SIGINT, SIGTERM, and the SIGUSR1 and SIGUSR2 with which schedulers give notice. From now on the
 * first is only noted, so that a run can save; a second ends the program. */
void catch_stop_signals(void);
/* 0 until one has come. */
int caught_signal(void);

/* While it is on, a first SIGINT is only noted, for was_interrupted. Either way this forgets any earlier one.
 */
void catch_interrupt(bool is_on);
bool was_interrupted(void);
