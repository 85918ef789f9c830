#pragma once

#include "cpu/kernel.h"
#include "cpu/map/routines.h"

namespace fl::cpu {

/// It waits on memory, so one build serves every instruction set.
std::unique_ptr<Kernel> make_kernel(const IndexStep& step, int threads, const MapRoutines& routines);

}  // namespace fl::cpu
