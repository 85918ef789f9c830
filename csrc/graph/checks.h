// Checks on the contents of tensors. They give the same error whether the host or a device makes them.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace fl {

enum class CheckKind : int {
  Indexing,
  IndexSelect,
  Gather,
  Scatter,
  Embedding,
  Unpool,
  OneHot,
  Label,
  LikelihoodLabel,
  MarginLabel,
  MetricLabel,
  Division,
  Probability,
  Weights,
  UnitInterval,
  Variance,
};

Error check_error(CheckKind kind, int64_t value, int64_t bound);

}  // namespace fl
