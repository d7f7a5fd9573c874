#include "tests/engine/switchboard.h"

#include <string.h>

static Transfer *take_partner(Switchboard *board, const Transfer *transfer)
{
    vec_each (Transfer *, other, board->waiting) {
        Transfer *partner = *other;
        if (partner->sequence == transfer->sequence && partner->channel == transfer->channel) {
            *other = board->waiting.items[--board->waiting.count];
            return partner;
        }
    }
    return NULL;
}

static void start(void *context, Transfer *transfer)
{
    Switchboard *board = context;
    pthread_mutex_lock(&board->lock);
    bool is_aborted = board->is_aborted;
    Transfer *partner = take_partner(board, transfer);
    if (!partner && !is_aborted)
        vec_push(&board->arena, &board->waiting, transfer);
    pthread_cond_broadcast(&board->has_changed);
    pthread_mutex_unlock(&board->lock);
    if (partner) {
        const Transfer *send = transfer->is_send ? transfer : partner,
                       *recv = transfer->is_send ? partner : transfer;
        for (int k = 0; k < send->parts.count; k++)
            memcpy(recv->parts.items[k].address, send->parts.items[k].address, send->parts.items[k].size);
        partner->done(partner, NULL);
    }
    if (partner || is_aborted)
        transfer->done(transfer, partner ? NULL : &board->failure);
}

static void abort_all(void *context, const Error *failure)
{
    Switchboard *board = context;
    pthread_mutex_lock(&board->lock);
    if (!board->is_aborted)
        board->failure = *failure;
    board->is_aborted = true;
    int count = board->waiting.count;
    board->waiting.count = 0;
    pthread_mutex_unlock(&board->lock);
    for (int k = 0; k < count; k++)
        board->waiting.items[k]->done(board->waiting.items[k], &board->failure);
}

void switchboard_open(Switchboard *board)
{
    *board = (Switchboard){.transport = {start, abort_all, board}};
    pthread_mutex_init(&board->lock, NULL);
    pthread_cond_init(&board->has_changed, NULL);
}

void switchboard_close(Switchboard *board)
{
    arena_free(&board->arena);
}

void switchboard_await_transfer(Switchboard *board)
{
    pthread_mutex_lock(&board->lock);
    while (!board->waiting.count)
        pthread_cond_wait(&board->has_changed, &board->lock);
    pthread_mutex_unlock(&board->lock);
}

static void start_alone(void *context, Transfer *transfer)
{
    (void)context;
    vec_each (const Bytes, part, transfer->parts)
        if (!transfer->is_send)
            memset(part->address, transfer->channel * 37, part->size);
    transfer->done(transfer, NULL);
}

static void abort_nothing(void *context, const Error *failure)
{
    (void)context, (void)failure;
}

const Transport lonely_transport = {start_alone, abort_nothing, NULL};
