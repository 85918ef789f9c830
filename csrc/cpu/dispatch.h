// Chooses among the builds of the kernels at run time.
#pragma once

#include "cpu/kernel.h"

namespace fl::cpu {

/// The entry points of one instruction set.
struct KernelSet {
  std::unique_ptr<Kernel> (*make)(const Step& step, int threads);
  /// For a step that treats `batch` images alike. Null if it should not be sliced.
  std::unique_ptr<SlicedKernel> (*make_sliced)(const Step& step, int64_t batch, int threads);
  /// See `Traits::prefers_row_major`.
  bool (*prefers_row_major)(const ConvStep& step, int64_t transposed_elements, int threads);
};

/// Those of `instruction_set()`.
const KernelSet& kernel_set();
/// The position of `instruction_set()` among `instruction_sets()`.
int instruction_set_index();

}  // namespace fl::cpu
