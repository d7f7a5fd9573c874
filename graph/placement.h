/* Where the user wants things to run. Devices are plain names here; nothing is opened. */
#pragma once

#include "base/names.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA, DEVICE_OPENCL, DEVICE_KIND_COUNT } DeviceKind;

enum { MAX_RANKS = 1024, MAX_DEVICE_INDEX = 1023 };

/* One device of one process: "1/cuda:0". */
typedef struct {
    int rank;
    DeviceKind kind;
    int index;
} Place;
typedef VEC(Place) PlaceVec;
typedef int PlaceId; /* an index into a run's places */

/* A device as written: [RANK/]KIND[:INDEX][*WEIGHT], or `all`. */
typedef struct {
    Place place; /* rank NONE: on every rank */
    double weight;
    bool is_all;
    Span span;
} DeviceName;
typedef VEC(DeviceName) DeviceNameVec;

/* A device's part of a node's rows. */
typedef struct {
    PlaceId place;
    double weight;
} Share;
typedef VEC(Share) ShareVec;

typedef enum { STRATEGY_AUTO, STRATEGY_DATA, STRATEGY_PIPELINE } Strategy;

typedef struct {
    Pattern pattern;
    DeviceNameVec devices;
} Pin;

typedef struct {
    DeviceNameVec devices; /* empty: cpu:0 */
    Strategy strategy;
    VEC(Pin) pins; /* a later one wins */
    int ranks;     /* 0: one more than the highest rank named */
} Placement;

bool device_name_parse(const char *text, Span span, DeviceName *name, Error *error);

const char *device_kind_name(DeviceKind kind);
/* "cuda:0" */
Label format_device(Place place);
/* "1/cuda:0", or just the device when there is one rank. */
Label format_place(Place place, int ranks);
