/* A new kind of device for dfrun: two cards that can run `linear` and `relu`, forward and backward.
 *
 * The cards are simulated. Their memory is the host's, and their circuits are the loops below; a real back
 * end calls its vendor's runtime in the same places. docs/devices.md explains each part. */
#include <dfrun/backend.h>
#include <stdio.h>
#include <stdlib.h>

enum { CARDS = 2, CARD_BYTES = 1 << 30, ALIGNMENT = 64 };

struct DfrunDevice {
    size_t free_bytes;
};

struct DfrunMemory {
    char *bytes;
    size_t size;
};

static void *refuse(DfrunError *error, const char *reason)
{
    snprintf(error->text, sizeof error->text, "%s", reason);
    return NULL;
}

static int list_cards(DfrunDeviceInfo *cards, int room, DfrunError *error)
{
    (void)error;
    for (int k = 0; k < CARDS && k < room; k++)
        cards[k] = (DfrunDeviceInfo){"simulated FPGA card", CARD_BYTES};
    return CARDS;
}

static DfrunDevice *open_card(int index, DfrunError *error)
{
    if (index >= CARDS)
        return refuse(error, "there are only two cards; use fpga:0 or fpga:1");
    DfrunDevice *card = malloc(sizeof *card);
    if (!card)
        return refuse(error, "out of host memory");
    card->free_bytes = CARD_BYTES;
    return card;
}

static void close_card(DfrunDevice *card)
{
    free(card);
}

static DfrunMemory *allocate(DfrunDevice *card, size_t size, DfrunError *error)
{
    if (size > card->free_bytes)
        return refuse(error, "the card has only 1 GiB");
    DfrunMemory *memory = malloc(sizeof *memory);
    char *bytes = aligned_alloc(ALIGNMENT, (size / ALIGNMENT + 1) * ALIGNMENT);
    if (!memory || !bytes) {
        free(memory);
        free(bytes);
        return refuse(error, "out of host memory");
    }
    *memory = (DfrunMemory){bytes, size};
    card->free_bytes -= size;
    return memory;
}

static void release(DfrunDevice *card, DfrunMemory *memory)
{
    card->free_bytes += memory->size;
    free(memory->bytes);
    free(memory);
}

static float *floats_at(DfrunRegion region)
{
    return (float *)(region.memory->bytes + region.offset);
}

static bool write_card(DfrunDevice *card, DfrunRegion to, const void *from, size_t size, DfrunError *error)
{
    (void)card, (void)error;
    memcpy(floats_at(to), from, size);
    return true;
}

static bool read_card(DfrunDevice *card, void *to, DfrunRegion from, size_t size, DfrunError *error)
{
    (void)card, (void)error;
    memcpy(to, floats_at(from), size);
    return true;
}

/* A linear layer is y[rows, out] = x[rows, in] · weightᵀ + bias. */
typedef struct {
    int64_t rows, in, out;
    int64_t in_step, out_step; /* between the weight's elements */
} Sizes;

static Sizes sizes_of(const DfrunNode *node, const DfrunTensor *x)
{
    int64_t in = x->dims[x->rank - 1], out = (int64_t)dfrun_number(node, "out_features", 0);
    bool is_transposed = dfrun_number(node, "transposed", 0) != 0;
    return (Sizes){dfrun_elements(x) / in, in, out, is_transposed ? out : 1, is_transposed ? 1 : in};
}

static float dot(const float *a, int64_t a_step, const float *b, int64_t b_step, int64_t count)
{
    float sum = 0;
    for (int64_t k = 0; k < count; k++)
        sum += a[k * a_step] * b[k * b_step];
    return sum;
}

/* x, weight, [bias] → y */
static void linear(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs)
{
    Sizes n = sizes_of(node, &node->inputs[0]);
    const float *x = floats_at(inputs[0]), *weight = floats_at(inputs[1]);
    const float *bias = node->input_count > 2 ? floats_at(inputs[2]) : NULL;
    float *y = floats_at(outputs[0]);
    for (int64_t row = 0; row < n.rows; row++)
        for (int64_t j = 0; j < n.out; j++)
            *y++ = dot(x + row * n.in, 1, weight + j * n.out_step, n.in_step, n.in) + (bias ? bias[j] : 0);
}

/* dy, weight → dx */
static void linear_grad_input(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs)
{
    Sizes n = sizes_of(node, &node->outputs[0]);
    const float *dy = floats_at(inputs[0]), *weight = floats_at(inputs[1]);
    float *dx = floats_at(outputs[0]);
    for (int64_t row = 0; row < n.rows; row++)
        for (int64_t i = 0; i < n.in; i++)
            *dx++ = dot(dy + row * n.out, 1, weight + i * n.in_step, n.out_step, n.out);
}

/* dy, x → dweight, [dbias]: sums over this card's rows. dfrun adds those of other devices. */
static void linear_grad_weight(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs)
{
    Sizes n = sizes_of(node, &node->inputs[1]);
    const float *dy = floats_at(inputs[0]), *x = floats_at(inputs[1]), one = 1;
    float *dweight = floats_at(outputs[0]);
    for (int64_t j = 0; j < n.out; j++) {
        for (int64_t i = 0; i < n.in; i++)
            dweight[j * n.out_step + i * n.in_step] = dot(dy + j, n.out, x + i, n.in, n.rows);
        if (node->output_count > 1)
            floats_at(outputs[1])[j] = dot(dy + j, n.out, &one, 0, n.rows);
    }
}

/* x → y. A NaN must stay one, so that dfrun notices it. */
static void relu(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs)
{
    const float *x = floats_at(inputs[0]);
    float *y = floats_at(outputs[0]);
    for (int64_t k = 0, count = dfrun_elements(node->outputs); k < count; k++)
        y[k] = x[k] < 0 ? 0 : x[k];
}

/* dy, y → dx */
static void relu_grad(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs)
{
    const float *dy = floats_at(inputs[0]), *y = floats_at(inputs[1]);
    float *dx = floats_at(outputs[0]);
    for (int64_t k = 0, count = dfrun_elements(node->outputs); k < count; k++)
        dx[k] = y[k] <= 0 ? 0 : dy[k];
}

typedef struct {
    const char *op;
    void (*run)(const DfrunNode *node, const DfrunRegion *inputs, const DfrunRegion *outputs);
    bool works_in_place;
} Circuit;

static const Circuit circuits[] = {
    {"linear", linear, false},
    {"linear_grad_input", linear_grad_input, false},
    {"linear_grad_weight", linear_grad_weight, false},
    {"relu", relu, true},
    {"relu_grad", relu_grad, true},
};

typedef struct {
    const Circuit *circuit;
    const DfrunNode *node;
} Job;

/* Leaving the code NULL declines an op, such as the optimizer's update. It then falls back to the CPU. */
static bool prepare(DfrunDevice *card, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    (void)card;
    for (size_t k = 0; k < sizeof circuits / sizeof *circuits; k++) {
        if (strcmp(node->op, circuits[k].op) != 0)
            continue;
        Job *job = malloc(sizeof *job);
        if (!job)
            return refuse(error, "out of host memory");
        *job = (Job){&circuits[k], node};
        *kernel = (DfrunKernel){job, .works_in_place = circuits[k].works_in_place, .method = "circuit"};
        break;
    }
    return true;
}

/* The work is done when this returns, so the back end needs no events. */
static bool launch(DfrunDevice *card, void *code, const DfrunOperands *operands, DfrunError *error)
{
    (void)card, (void)error;
    const Job *job = code;
    job->circuit->run(job->node, operands->inputs, operands->outputs);
    return true;
}

static void discard(DfrunDevice *card, void *code)
{
    (void)card;
    free(code);
}

const DfrunBackend dfrun_backend = {
    .version = DFRUN_BACKEND_VERSION,
    .layers = (const char *const[]){"linear", "relu", NULL},
    .list = list_cards,
    .open = open_card,
    .close = close_card,
    .allocate = allocate,
    .release = release,
    .prepare = prepare,
    .launch = launch,
    .discard = discard,
    .write = write_card,
    .read = read_card,
};
