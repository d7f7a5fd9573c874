/* Files that must not outlive the process, however it ends. Any thread may call these. */
#pragma once

/* Ends the name of each. */
#define TEMPORARY_SUFFIX ".dfrun-tmp"

/* Call it before making the file, if its name is known by then. Returns a ticket for temporary_forget. */
int temporary_register(const char *path);
/* Once it is removed or renamed. */
void temporary_forget(int ticket);

/* Removes all that are registered. Safe in a signal handler. */
void remove_temporaries(void);

/* Removes those that killed processes left in a folder, to which no one else may be writing. */
void remove_abandoned_files(const char *folder);
