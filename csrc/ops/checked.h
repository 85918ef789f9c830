// Guards on the contents of tensors. What is already in host memory is checked at once, so that the error
// points at the caller's line; anything else is checked when its plan runs.
#pragma once

#include <optional>

#include "graph/checks.h"
#include "ops/operand.h"

namespace fl::ops {

struct IndexRule {
  CheckKind kind;
  int64_t bound;
  bool counts_from_end = false;    ///< Whether -bound to -1 are allowed.
  std::optional<int64_t> ignored;  ///< Becomes -1.
};

struct CheckedIndices {
  Tensor indices;   ///< int64, in [0, bound).
  bool may_ignore;  ///< Whether some may be -1 after all.
};

/// `indices` may be on the CPU, whatever the device.
CheckedIndices checked_indices(const char* op, const Tensor& indices, const IndexRule& rule, Device device);

/// The same integers, none of which is zero.
Tensor checked_divisor(const Tensor& divisor);
/// The same bools or integers. Evaluation fails unless `valid`, which has their shape, holds everywhere.
Tensor guarded(const Tensor& values, const Tensor& valid, CheckKind kind);

}  // namespace fl::ops
