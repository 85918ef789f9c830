// With `FUSELET_PROFILE=1`, each step is timed, and a table for each plan goes to stderr when the process
// ends.
#pragma once

#include "cpu/kernel.h"

namespace fl::cpu {

class PlanProfile;

/// Null unless profiling is on. The profile lasts as long as the process.
PlanProfile* start_profile(const Plan& plan);

/// Each returns the kernel itself if `profile` is null.
std::unique_ptr<Kernel> timed(std::unique_ptr<Kernel> kernel, PlanProfile* profile, size_t step);
std::unique_ptr<SlicedKernel> timed(std::unique_ptr<SlicedKernel> kernel, PlanProfile* profile, size_t step);

}  // namespace fl::cpu
