/* The jobs of recurrent layers; see jobs.h. */
#pragma once

#define EVERY_RECURRENT_LOOP(X)
