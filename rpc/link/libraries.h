/* For --version. */
#pragma once

#include "base/text.h"

/* "nng 1.5.2, Mbed TLS 2.28.3". It starts no thread. */
Label link_libraries(void);
