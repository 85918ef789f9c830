#pragma once

#include <memory>

#include "cuda/runtime/context.h"
#include "graph/backend.h"

namespace fl::cuda {

enum class Capture { OnSecondRun, Never };

/// `steps` has the commands of each of the plan's steps. The context must be current.
/// The first run launches each command, and later runs replay one CUDA graph.
std::unique_ptr<Executable> make_executable(Context& context, const Plan& plan, std::vector<Commands> steps,
                                            Capture capture = Capture::OnSecondRun);

}  // namespace fl::cuda
