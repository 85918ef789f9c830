// Aliasing and in-place updates, and what they do to autograd history.
#pragma once

#include "autograd/tensor.h"

namespace fl {

/// A tensor that shares its elements with `parent`.
Tensor view(const Tensor& parent, ViewStep step);

/// Makes `result`, which has the same shape, type and device, the new value and history of `target`, and so
/// of the tensors that it is a view of. The error for a leaf names `op`.
void assign(const char* op, const Tensor& target, Tensor result);

/// Derives a view's history again, after that of a tensor under it has changed.
void refresh_view_history(TensorImpl& view);

}  // namespace fl
