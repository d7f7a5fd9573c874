/* What rank 0 must know of every rank before it plans: their memory, and whether NCCL can join their GPUs. */
#pragma once

#include <wire.pb-c.h>

#include "graph/placement.h"

/* For the GPUs that one rank has among `places`. */
Wire__Survey *survey_make(Arena *arena, PlaceVec places, int rank);
/* This process's answer. Blocks while it loads CUDA and NCCL, as far as it is asked about them. */
Wire__SurveyReply *survey_answer(Arena *arena, const Wire__Survey *survey);
