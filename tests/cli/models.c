#include "tests/cli/models.h"

#include "tests/support/scratch.h"

void write_small_model(void)
{
    scratch_text("model.yaml", "vars: {width: 8}\n"
                               "inputs: {x: {shape: [4]}, y: {classes: 3}}\n"
                               "data: {train: {synthetic: 64}, eval: {synthetic: 20}}\n"
                               "net:\n"
                               "  - {op: linear, name: hidden, out_features: $width}\n"
                               "  - relu\n"
                               "  - {op: linear, name: logits, out_features: 3}\n"
                               "  - {op: cross_entropy, in: [logits, y]}\n"
                               "  - {op: accuracy, in: [logits, y]}\n"
                               "train: {batch_size: 8, epochs: 2, optimizer: {lr: 0.01}}\n"
                               "placement: {strategy: data}\n");
}

void write_stateful_model(void)
{
    scratch_text("model.yaml",
                 "inputs:\n"
                 "  x: {shape: [2, 6, 6], standardize: true, augment: {hflip: true, crop_padding: 1}}\n"
                 "  y: {classes: 3}\n"
                 "data: {train: {synthetic: 50}, eval: {holdout: 0.2}}\n"
                 "net:\n"
                 "  - {op: conv2d, name: conv, out_channels: 4, kernel_size: 3, bias: false}\n"
                 "  - {op: batch_norm, name: norm}\n"
                 "  - tanh\n"
                 "  - flatten\n"
                 "  - {op: dropout, p: 0.25}\n"
                 "  - {op: linear, name: logits, out_features: 3}\n"
                 "  - {op: cross_entropy, in: [logits, y]}\n"
                 "  - {op: accuracy, in: [logits, y]}\n"
                 "train:\n"
                 "  batch_size: 8\n"
                 "  epochs: 3\n"
                 "  optimizer: {type: adamw, lr: 0.01}\n"
                 "  schedule: {type: cosine, warmup_steps: 2}\n"
                 "placement: {strategy: data}\n");
}
