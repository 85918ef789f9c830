// The arena as ranges of memory that are each in use over a run of steps.
#pragma once

#include <vector>

#include "graph/backend.h"

namespace fl::planner {

struct Block {
  int64_t bytes;
  size_t first_step, last_step;
  std::vector<SlotId> slots;  ///< Each takes over from the one before.
  int64_t offset = 0;
};

/// In the order of their first steps.
std::vector<Block> find_blocks(const Plan& plan, const Traits& traits);

/// The first step at which the most bytes are in use.
struct Peak {
  size_t step = 0;
  int64_t bytes = 0;
};

Peak find_peak(const std::vector<Block>& blocks);

}  // namespace fl::planner
