/* `dfrun --complete WORD...`, which the shells' completions call, so that they hold no list of their own. */
#pragma once

/* `words` follow the program's name and end with NULL; the last is the one to complete, and may be empty.
 * Prints each whole word that could stand there on a line, perhaps with a tab and its help. Or prints one
 * line: ":files", ":folders" or ":models", for the shell to offer those. */
void print_completions(char *const *words);
