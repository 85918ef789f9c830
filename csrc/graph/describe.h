#pragma once

#include <string>

#include "graph/plan.h"

namespace fl {

/// One line, such as "conv weight-grad 128x32x28x28 -> 64, 3x3".
std::string describe(const Step& step);
/// A line for each step, with the slots that it reads and writes.
std::string describe(const Plan& plan);

}  // namespace fl
