#pragma once

#include <vector>

#include "formulas/recurrent.h"
#include "ops/operand.h"

namespace fl::ops {

/// PyTorch's weight_ih, weight_hh, bias_ih, bias_hh and weight_hr. The last three may be null.
struct RecurrentWeights {
  Tensor input, hidden, input_bias, hidden_bias, projection;
};

struct Recurred {
  Tensor y;
  Tensor h, c;  ///< After each sequence's last element. Only an LSTM has `c`.
};

/// One layer in one direction, from the state (batch, width), where null stands for zeros.
///
/// x is (times, batch, features), or (batch, features) for a single time. With `batch_sizes`, the number of
/// sequences at each time, it is the rows of a packed sequence. y is laid out like x.
Recurred recurrent_layer(Cell cell, const Tensor& x, const RecurrentWeights& weights, const Tensor& h,
                         const Tensor& c, const std::vector<int64_t>& batch_sizes, bool reversed);

}  // namespace fl::ops
