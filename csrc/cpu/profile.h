// Kernels that add their time to a profile.
#pragma once

#include "cpu/kernel.h"
#include "graph/profile.h"

namespace fl::cpu {

/// Each returns the kernel itself if `profile` is null.
std::unique_ptr<Kernel> timed(std::unique_ptr<Kernel> kernel, PlanProfile* profile, size_t step);
std::unique_ptr<SlicedKernel> timed(std::unique_ptr<SlicedKernel> kernel, PlanProfile* profile, size_t step);

}  // namespace fl::cpu
