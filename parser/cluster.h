/* The `placement.cluster` key. */
#pragma once

#include "parser/section.h"

ReadField field_cluster; /* const Cluster * */

/* For a Placement: with a cluster, its machines are the ranks, and its devices the default. */
Rule take_devices_from_cluster;
