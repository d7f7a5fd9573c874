/* SIGINT, SIGTERM, and the SIGUSR1 and SIGUSR2 with which schedulers give notice. The first is only noted, so
 * that a run can save; a second ends the program. */
#pragma once

void catch_stop_signals(void);
/* 0 until one has come. */
int caught_signal(void);
