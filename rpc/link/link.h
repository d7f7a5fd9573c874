/* Reliable messages between two ranks, over one stream that may be replaced at any time.
 *
 * A message is named by its channel and its step's sequence number, so a duplicate is dropped, and whatever
 * was not acknowledged is retransmitted on the next stream. As in MPI, there are two protocols. A small
 * message is eager: it goes at once, and waits in the receiver's unexpected-message queue for its recv. A
 * large one waits for the recv's clear-to-send, then flows in chunks from buffer to buffer. So the
 * stream is always being read, and nothing overwrites live data. On a sealed stream, only bytes that have
 * proved authentic are looked at or copied anywhere, and damage breaks the stream as a cut would.
 *
 * Reading and writing happen on nng's threads. Any thread may call these functions, and none blocks unless
 * it says so. */
#pragma once

#include <nng/nng.h>
#include <protobuf-c/protobuf-c.h>
#include <semaphore.h>

#include "engine/transport.h"
#include "rpc/link/seal.h"

typedef struct Link Link;

/* Control messages are about a run rather than within a plan; see rpc/wire.proto. Each kind is a channel of
 * its own. */
typedef enum {
    CONTROL_ASSIGNMENT,
    CONTROL_READY,
    CONTROL_ORDER,
    CONTROL_REPORT,
    CONTROL_FAILURE,
    CONTROL_SIGNAL,
    CONTROL_GOODBYE,
    CONTROL_REGISTRATION,
    CONTROL_REGISTRATION_REPLY,
    CONTROL_FOLDER_OFFER,
    CONTROL_FOLDER_REPLY,
    CONTROL_SURVEY,
    CONTROL_SURVEY_REPLY,
    CONTROL_COUNT,
} ControlKind;

enum { LARGEST_CONTROL_MESSAGE = 512 << 20 };

typedef struct {
    int peer;
    ControlKind kind;
    int64_t sequence;
    const uint8_t *bytes; /* until the call returns */
    size_t size;
} ControlMessage;

typedef struct {
    int peer;
    /* Called once for each control message, one at a time. False reports a protocol error. */
    bool (*on_control)(void *context, const ControlMessage *control);
    void *context;
    sem_t *wake; /* posted when the stream breaks */
} LinkOptions;

Link *link_new(LinkOptions options);
/* Closes the stream, and blocks until no callback can come any more. No transfer may be under way. */
void link_stop(Link *link);
/* After link_stop, here and on every link whose callbacks may use this one. */
void link_free(Link *link);

/* Takes it, in place of any earlier one. Blocks until nng has let go of that. One thread at a time. */
void link_attach(Link *link, Connection connection);

/* Once, before the first transfer in either direction: their channels are 0 … count-1. */
void link_open_channels(Link *link, int count);

/* As Transport's functions. Control messages still pass after an abort. */
void link_start(Link *link, Transfer *transfer);
void link_abort(Link *link, const Error *failure);

/* Sends a control message, and copies `message`, which may be NULL. The sequence numbers of one kind must
 * rise. */
void link_send_control(Link *link, ControlKind kind, int64_t sequence, const ProtobufCMessage *message);
/* The same, but coalesced: it leaves with the next frame of any kind, or at link_flush. */
void link_queue_control(Link *link, ControlKind kind, int64_t sequence, const ProtobufCMessage *message);
void link_flush(Link *link);
/* Once: tells the peer that this rank has had a signal. */
void link_forward_signal(Link *link, int number);
/* The stop signal that such a message names; 0 if it is malformed. */
int unpack_signal(const ControlMessage *control);
/* Sends something, if only a heartbeat. */
void link_send_heartbeat(Link *link);
/* Tells the peer that nothing of its arrives, which it cannot know otherwise. */
void link_ask_for_redial(Link *link);

typedef struct {
    bool is_connected, is_sealed;
    double heard_at, sent_at, broke_at, redial_asked_at; /* by now_seconds() */
    /* The streams that have broken since the link last made progress, or had nothing left to send: */
    int failed_streams;
    double failing_since;
    bool has_seen_damage;
    const char *protocol_error; /* how the peer broke the protocol, or NULL */
    bool awaits_goodbye_ack;
} LinkStatus;

LinkStatus link_status(Link *link);
