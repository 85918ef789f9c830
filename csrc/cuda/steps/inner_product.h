// A matrix product as one part of another step, which may keep its factors in its workspace.
#pragma once

#include "cuda/commands.h"

namespace fl::cuda {

/// out[m, n] = a[m, k] b[k, n], all dense, in full precision. It is lowered once, and can be added many
/// times.
class InnerProduct {
 public:
  struct Factor {
    bool transposed = false;
    int64_t alignment = kBufferAlignment;
  };

  InnerProduct(DType dtype, int64_t m, int64_t n, int64_t k, Factor a, Factor b, Commands& commands);

  void add(Operand a, Operand b, Operand out, Commands& commands) const;

 private:
  std::vector<Command> list_;  ///< With slots 0, 1 and 2 for the three matrices.
};

}  // namespace fl::cuda
