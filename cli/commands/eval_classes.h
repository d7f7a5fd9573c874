/* A classifier's precision, recall and confusion matrix, for people. */
#pragma once

#include "run/infer/confusion.h"

void describe_confusion(Text *out, Setup *setup, const Confusion *confusion);
