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

/// For each task, by how many tasks the longest chain through it falls short of the longest of all.
std::vector<int> find_slack(std::span<const std::vector<int>> dependencies);

}  // namespace fl::cuda
