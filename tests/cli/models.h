/* Small models for the tests of commands. Each is written to model.yaml in the scratch folder. */
#pragma once

/* hidden → relu → logits on 64 synthetic rows, in 2 epochs of 8 steps, with 20 rows to evaluate.
 * It reports `cross_entropy` and `accuracy`, and has the var `width`. */
void write_small_model(void);

/* A convolution, batch norm and dropout on shuffled, augmented pictures, in 3 epochs of 5 steps under a
 * cosine schedule: every kind of state that a checkpoint must carry. Its layers are conv, norm and logits. */
void write_stateful_model(void);
