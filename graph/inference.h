/* Shape inference: what an op's shape rule works with. */
#pragma once

#include "graph/net.h"

struct Inference {
    Net *net;
    const LayerCall *call;
    Node node;   /* being made: the call's inputs, then the state declared so far */
    Shape shape; /* of the result, with its rows. Starts as the first input's */
    VEC(Value) further_results;
    Error *error;
};

Value operand(const Inference *inference, int index);
/* "'hidden' [5]": its name and the shape of one sample, for messages. */
Label describe_operand(const Inference *inference, int index);

/* For `return reject(...)`. Points at the attribute if the user wrote it, else at the node. */
void report_rejection(Inference *inference, const char *attribute, const char *format, ...) PRINTF_LIKE(3, 4);
#define reject(...) (report_rejection(__VA_ARGS__), false)

/* Replaces an attribute with its resolved form. */
void resolve_setting(Inference *inference, const char *attribute, const double *numbers, int count);

/* Makes each dimension in the attribute count from 0, and rejects the batch and what is out of range. */
bool resolve_dims(Inference *inference, const char *attribute, int rank);

/* An attribute that lists the sizes of a shape without a batch. */
bool read_shape(Inference *inference, const char *attribute, Shape *shape);

/* Demands a first input of [C, L] or [C, H, W] for each sample, for 1 or 2 axes. */
bool require_spatial(Inference *inference, int axes);
/* Demands that `groups` divides the first input's channels, and `out_channels`. */
bool require_groups(Inference *inference);
/* "length", "height" or "width". */
const char *axis_name(int axes, int axis);

/* For ops that combine samples and parameters: finds the input of the highest rank, and demands that
 * rank of every input that has rows, unless it is computed from parameters alone. */
bool align_operands(Inference *inference, int *widest);
/* An input's shape at the widest one's rank, a parameter being repeated for each row. */
Shape aligned_shape(const Inference *inference, int index, int widest);

/* Each appends the tensor NODE.LEAF, or NODE without a leaf, to the node's inputs. */
bool declare_state(Inference *inference, const char *leaf, StateRole role, Shape shape, Init init);
/* `usual` holds unless the call has its own `init`. */
bool declare_weight(Inference *inference, const char *leaf, Shape shape, Init usual, int64_t fan_in,
                    int64_t fan_out);
/* `weight`, and `bias` if that attribute is true, started as PyTorch's Linear and Conv2d start them. */
bool declare_weight_and_bias(Inference *inference, Shape shape, int64_t outputs, int64_t fan_in,
                             int64_t fan_out);

/* Gives the node a further result, of floats with rows, which others read as NODE.LEAF. */
void declare_result(Inference *inference, const char *leaf, Shape shape);

/* Puts a reshape between an input and the node. */
void reshape_operand(Inference *inference, int index, Shape shape);

/* Adds a node that has been checked. */
void net_append(Net *net, Node node, Layer layer);

/* The shape rule of an op that keeps its input's shape. */
bool infer_same_shape(Inference *inference);
/* The shape rule of an op whose inputs broadcast. */
bool infer_broadcast(Inference *inference);

#define ONE_INPUT .min_inputs = 1, .max_inputs = 1
#define TWO_INPUTS .min_inputs = 2, .max_inputs = 2
#define MANY_INPUTS .min_inputs = 2, .max_inputs = ANY_NUMBER
