#pragma once

#include "cpu/kernel.h"

namespace fl::cpu {

/// It waits on memory, so one build serves every instruction set.
std::unique_ptr<Kernel> make_kernel(const IndexStep& step, int threads);

}  // namespace fl::cpu
