#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fl::cuda {

/// Bytes [begin, end) of one of several separate memories.
struct Range {
  int memory;
  int64_t begin, end;
};

struct Footprint {
  std::vector<Range> reads, writes;
};

/// For each task, the earlier ones that it must wait for, less those that it waits for through another.
std::vector<std::vector<int>> find_dependencies(std::span<const Footprint> tasks);

}  // namespace fl::cuda
