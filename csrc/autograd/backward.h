// Walks the tape. Gradient rules record into the same lazy graph as the forward pass did.
#pragma once

#include <vector>

#include "autograd/tensor.h"

namespace fl {

struct BackwardOptions {
  bool retain_graph = false;
  bool create_graph = false;
};

/// Adds to `.grad` of each leaf under the outputs. A null gradient stands for 1, for an output with one
/// element.
void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads, BackwardOptions options);

/// Adds to `.grad` of `inputs` alone, and computes nothing that they do not need.
void backward_into(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads,
                   const std::vector<Tensor>& inputs, BackwardOptions options);

/// Returns the gradients of `inputs`, with null for one that the outputs do not depend on.
std::vector<Tensor> gradients(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads,
                              const std::vector<Tensor>& inputs, BackwardOptions options);

}  // namespace fl
