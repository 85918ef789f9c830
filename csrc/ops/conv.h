#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// Each list has one size for each spatial axis, or one for all.
struct ConvOptions {
  Shape stride{1}, padding{0}, dilation{1};
  int64_t groups = 1;
  bool same_padding = false;  ///< Pads so that the output is as large as the input.
  Shape output_padding{0};    ///< For the transposed convolution.
};

/// The bias may be null.
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, int spatial,
            const ConvOptions& options);
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, int spatial,
                      const ConvOptions& options);

}  // namespace fl::ops
