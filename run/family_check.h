/* Compares a model file with what its pretrained model says of itself. Weights may well fit a net with
 * another rotation or activation, which then computes nonsense. */
#pragma once

#include "run/setup.h"

/* Once the net is built, and if Setup.pretrained is open. Only a net that calls a family's block is judged. A
 * difference is an error, unless `pretrained.changes` names it or the weights are a run's. Blocks. */
bool check_against_family(Setup *setup, Error *error);
