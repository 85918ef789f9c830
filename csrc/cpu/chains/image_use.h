// Which steps treat the images of a batch alike, and how they use their slots when they do.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "graph/plan.h"

namespace fl::cpu {

struct ImageUse {
  SlotId slot;
  /// Image i lies within [i, i + 1) times this many bytes. Zero for a slot that all images share.
  int64_t image_bytes;
  bool writes;
};

/// The batch of a convolution or pooling step, and zero for any other.
int64_t stated_batch(const Step& step);

/// Nothing if the step does not divide into `batch` images.
std::optional<std::vector<ImageUse>> image_uses(const Step& step, int64_t batch);

/// Whether steps with these uses can take each slice through them all before they start on the next.
bool can_interleave(const Plan& plan, const std::vector<ImageUse>& uses);

/// Threads take whole images, so they must all get some, in nearly equal numbers.
inline bool divides_evenly(int64_t batch, int threads) {
  return batch >= std::max(threads, 2) && 8 * batch >= 7 * round_up(batch, threads);
}

/// For `Chain::batched`.
std::vector<SlotId> batched_slots(const Plan& plan, const std::vector<ImageUse>& uses, int64_t batch);

}  // namespace fl::cpu
