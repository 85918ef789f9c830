#pragma once

#include <functional>
#include <vector>

#include "autograd/tensor.h"

namespace fl::ops {

/// Maps the states and then the inputs of one parameter to its new states, with elementwise ops alone.
using Formula = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
/// `columns[j][i]` is state or input j of parameter i.
using Columns = std::vector<std::vector<Tensor>>;

/// Updates the states of every parameter in place, outside autograd. The formula is called only once for each
/// type and device, on placeholders, and what it records is replayed for each parameter.
void update_each(const Formula& formula, const Columns& states, const Columns& inputs);

}  // namespace fl::ops
