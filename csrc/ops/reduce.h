#pragma once

#include <optional>
#include <utility>

#include "ops/operand.h"

namespace fl::ops {

/// The axes to reduce. None, or an empty list, means all of them.
struct Along {
  std::optional<Axes> axes;
  bool keep = false;
};

Tensor sum(const Tensor& x, const Along& along = {}, std::optional<DType> dtype = {});
Tensor mean(const Tensor& x, const Along& along = {}, std::optional<DType> dtype = {});
Tensor prod(const Tensor& x, const Along& along = {}, std::optional<DType> dtype = {});
Tensor var(const Tensor& x, const Along& along, double correction);
Tensor stddev(const Tensor& x, const Along& along, double correction);
Tensor norm(const Tensor& x, double order, const Along& along);
Tensor any(const Tensor& x, const Along& along = {});
Tensor all(const Tensor& x, const Along& along = {});

/// Ties share the gradient.
Tensor amax(const Tensor& x, const Along& along = {});
Tensor amin(const Tensor& x, const Along& along = {});
/// Along one axis, or in the flattened tensor.
Tensor argmax(const Tensor& x, const Along& along = {});
Tensor argmin(const Tensor& x, const Along& along = {});
/// Values and positions along one axis. The first winner takes the gradient.
std::pair<Tensor, Tensor> max(const Tensor& x, int64_t axis, bool keep);
std::pair<Tensor, Tensor> min(const Tensor& x, int64_t axis, bool keep);

// softmax.cpp
Tensor logsumexp(const Tensor& x, const Along& along);
Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);

}  // namespace fl::ops
