/* Running out of memory or threads where no Error can say so: in an arena, or inside a library. */
#pragma once

/* From now on that ends the program with a message and STATUS_DEVICE. Call it before any thread starts. */
void install_out_of_memory_handlers(void);
/* Until this, main is not done, so whoever calls exit is a library that has given up. */
void expect_exit(void);
