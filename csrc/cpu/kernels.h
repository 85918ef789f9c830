// The kernels of one instruction set.
#pragma once

#include "cpu/kernel.h"

namespace fl::cpu {
struct MapRoutines;
}

namespace fl::cpu::FUSELET_ISA {

const MapRoutines& map_routines();

std::unique_ptr<Kernel> make_kernel(const MatmulStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(const ConvStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(const PoolStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(const CrossEntropyStep& step, int threads);
std::unique_ptr<Kernel> make_kernel(const GenerateStep& step, int threads);

/// Runs `dense`, which computes this product, unless a factor turns out to have enough zeros to skip. It may
/// be null unless the epilogue is long.
std::unique_ptr<Kernel> skipping_zeros(const MatmulStep& step, int threads, std::unique_ptr<Kernel> dense);

/// Null where the step would be slower in slices, as when its weights outweigh a slice.
std::unique_ptr<SlicedKernel> make_sliced_kernel(const ConvStep& step, int threads);
std::unique_ptr<SlicedKernel> make_sliced_kernel(const PoolStep& step, int threads);

bool prefers_row_major(const ConvStep& step, int64_t transposed_elements, int threads);

}  // namespace fl::cpu::FUSELET_ISA
