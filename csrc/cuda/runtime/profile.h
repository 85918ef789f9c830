#pragma once

#include "cuda/runtime/executable.h"
#include "graph/profile.h"

namespace fl::cuda {

/// Like `make_executable`, but each run launches the steps one after another between events, and waits.
std::unique_ptr<Executable> make_timed_executable(Context& context, const Plan& plan,
                                                  std::vector<Commands> steps, Profiler& profiler);

}  // namespace fl::cuda
