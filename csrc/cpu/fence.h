// Kernels that the sanitizers can watch.
//
// Slots lie side by side in the arena, and all kernels share one workspace, so an overrun would land in
// memory that AddressSanitizer holds to be valid. A fenced kernel runs on copies instead: each slot, and the
// workspace, is a heap block of just the size that the kernel may touch. That also keeps ThreadSanitizer from
// seeing a race in the spare lanes that a kernel reads past a slot or a slice, and drops.
#pragma once

#include "cpu/kernel.h"

namespace fl::cpu {

/// Each returns the kernel itself unless the build has a sanitizer. The plan outlives the result.
std::unique_ptr<Kernel> fenced(std::unique_ptr<Kernel> kernel, const Plan& plan, const Step& step);
std::unique_ptr<SlicedKernel> fenced(std::unique_ptr<SlicedKernel> kernel, const Plan& plan, const Step& step,
                                     int64_t batch);

}  // namespace fl::cpu
