#pragma once

#include "ops/operand.h"

namespace fl::ops {

enum class LossReduction { None, Mean, Sum };

/// Logits of shape (classes), (batch, classes) or (batch, classes, ...), and labels without the class axis.
/// The mean is over the labels that are not ignored.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, int64_t ignored_label,
                     LossReduction reduction);

}  // namespace fl::ops
