// Large products and convolutions in NVIDIA's libraries. Each function takes the library's `rank`th
// suggestion among those that give the same bits on every run. If there is none, it adds no command and
// returns false.
#pragma once

#include "cuda/commands.h"

namespace fl::cuda {

bool call_library(const MatmulStep& step, Commands& commands, int rank = 0);
bool call_library(const ConvStep& step, Commands& commands, int rank = 0);

}  // namespace fl::cuda
