#pragma once

#include "cpu/kernel.h"
#include "cpu/map/routines.h"

namespace fl::cpu {

/// Its `run` throws `CheckError` for the first check that fails.
std::unique_ptr<Kernel> make_kernel(const MapStep& step, int threads, const MapRoutines& routines);

/// The best kernel for a concatenation whose pieces interleave finely. Null for any other step.
std::unique_ptr<Kernel> make_splice_kernel(const MapStep& step, int threads, const MapRoutines& routines);

/// For a step that `image_uses` divides into `batch` images. Null if the program has checks, or sums so many
/// things over the batch that their totals would crowd the cache.
std::unique_ptr<SlicedKernel> make_sliced_kernel(const MapStep& step, int64_t batch, int threads,
                                                 const MapRoutines& routines);

}  // namespace fl::cpu
