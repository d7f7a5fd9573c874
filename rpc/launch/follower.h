/* The other ranks' side of the rendezvous: register with rank 0, then serve its runs. */
#pragma once

#include "rpc/launch/rendezvous.h"

/* Blocks until rank 0 shuts this rank down. If rank 0 has failed, this fails with the same status and an
 * empty message. */
bool follower_run(const Rendezvous *rendezvous, bool *all_succeeded, Error *error);
