// Chains: runs of steps that each thread takes a few images through at a time.
//
// Run one after another, batch norm, activation and pooling each sweep a tensor that is far larger than the
// cache. In a chain they find a slice in the L2 cache, just after a convolution wrote it or before one reads
// it, and a value that only the chain uses never reaches memory. A chain ends where a step needs a sum over
// the whole batch, as batch norm does.
#pragma once

#include <functional>

#include "cpu/kernel.h"

namespace fl::cpu {

/// Makes the kernel of the step at a position in the plan. Null if the step should not be sliced.
using SlicedKernelMaker = std::function<std::unique_ptr<SlicedKernel>(size_t step, int64_t batch)>;

/// Finds the chains that pay, and moves other steps out from between their members.
void form_chains(Plan& plan, int threads, const SlicedKernelMaker& make_kernel);

/// The part of `form_chains` that joins maps over rows, among the steps that are left.
void chain_rows(Plan& plan, int threads, const SlicedKernelMaker& make_kernel);

/// The last part of `form_chains`. It may repeat a cheap step in a later chain.
void find_scratch_slots(Plan& plan);

std::unique_ptr<Kernel> make_chain_kernel(const Plan& plan, const Chain& chain, int threads,
                                          const SlicedKernelMaker& make_kernel);

}  // namespace fl::cpu
