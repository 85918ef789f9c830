#include "cuda/steps/map_layout.h"

#include <algorithm>

namespace fl::cuda {
namespace {

constexpr int kMapThreads = 256, kReduceThreads = 512;
/// Past this many blocks for each multiprocessor, a map's threads take more steps, up to a limit.
constexpr int kMapBlocks = 4, kMostMapSteps = 8;
constexpr int kPackBytes = 16;
/// Below this many elements a launch is all latency, so each thread takes one.
constexpr int64_t kFewestToPack = 4096;
/// A tile of a column reduction spans a cache line of each row, or a sector if that avoids a split.
constexpr int kLineBytes = 128, kSectorBytes = 32;
/// A walk is split if a thread would take more steps than the first, and always to no more than the second.
constexpr int64_t kShortWalk = 16, kLongestWalk = 128;
constexpr int64_t kMostSplitTiles = 1 << 16;

/// A tensor that a loop reads or writes for each element.
struct Stream {
  const Access& access;
  DType dtype;
  bool is_output;
};

int power_of_two_above(int64_t count, int most) {
  return std::bit_ceil<uint64_t>(std::min<int64_t>(count, most));
}

std::vector<Stream> streams_of(const Program& program, const Loop& loop) {
  std::vector<Stream> streams;
  const std::vector<DType> types = input_types(program, loop.inputs.size());
  for (size_t i = 0; i < types.size(); ++i) streams.push_back({loop.inputs[i], types[i], false});
  for (size_t i = 0; i < loop.outputs.size(); ++i)
    if (program.outputs[i].reduction == Reduction::None)
      streams.push_back({loop.outputs[i], output_type(program, program.outputs[i]), true});
  return streams;
}

/// Without a reduction, threads keep their place along the innermost axis, so that what depends on the
/// channel alone is computed once.
void group_axes(MapLayout& layout, const Loop& loop) {
  const size_t rank = loop.extents.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const bool walked = layout.reduces ? has_axis(loop.reduced, axis) : rank == 1 || axis + 1 < rank;
    (walked ? layout.walked_axes : layout.fixed_axes).push_back(axis);
    (walked ? layout.walk_count : layout.fixed_count) *= loop.extents[axis];
    layout.columns = !walked;
  }
}

bool needs_wide_index(const Loop& loop) {
  int64_t reach = element_count(loop.extents);
  for (const std::vector<Access>* accesses : {&loop.inputs, &loop.outputs}) {
    for (const Access& access : *accesses) {
      int64_t last = 0;
      for (size_t axis = 0; axis < loop.extents.size(); ++axis)
        last += (loop.extents[axis] - 1) * access.strides[axis];
      reach = std::max(reach, last);
    }
  }
  // A thread's position may run several steps past the end.
  return reach >= int64_t{1} << 28;
}

/// The widest type that runs along the innermost axis gets 16-byte packs. Reducers must fit shared memory.
int most_lanes(const MapLayout& layout, const Program& program, std::span<const Stream> streams) {
  int64_t widest = 2;
  for (const Stream& stream : streams)
    if (stream.access.strides.back() == 1 && layout.walks(stream.access))
      widest = std::max(widest, size_of(stream.dtype));
  for (const Output& output : program.outputs)
    if (output.reduction != Reduction::None)
      widest = std::max({widest, int64_t{4}, size_of(program.code[output.value].dtype)});
  return kPackBytes / widest;
}

void choose_lanes(MapLayout& layout, int most, const Loop& loop, std::span<const Stream> streams,
                  const Plan& plan) {
  for (int lanes = most; lanes > 1; lanes /= 2) {
    const auto packs = [&](const Stream& s) { return moves_packs(plan, s.access, s.dtype, lanes); };
    // Loads past the end of a slot are allowed, but only nearby.
    const bool ragged =
        loop.extents.size() == 1 && !layout.columns &&
        std::ranges::all_of(streams, [](const Stream& s) { return s.access.strides[0] <= 1; });
    if ((ragged || loop.extents.back() % lanes == 0) && std::ranges::any_of(streams, packs) &&
        std::ranges::all_of(streams, [&](const Stream& s) { return !s.is_output || packs(s); })) {
      layout.lanes = lanes;
      layout.ragged = ragged;
      return;
    }
  }
}

struct Tiler {
  MapLayout& layout;
  int64_t fixed_packs, walk_packs;
  int multiprocessors;

  int64_t steps() const { return ceil_div(walk_packs, layout.walk_threads); }

  void set_fixed_threads(int count) {
    layout.fixed_threads = count;
    layout.walk_threads = layout.threads / count;
    layout.tiles = ceil_div(fixed_packs, count);
  }

  void tile_map(bool transposes, int64_t launch_packs) {
    layout.threads = kMapThreads;
    // In a narrow tile, the rows share the sectors that a transposed input is read in.
    const int64_t widest =
        std::max(transposes ? 32 : 64, kMapThreads / power_of_two_above(walk_packs, kMapThreads));
    set_fixed_threads(std::min(fixed_packs, widest));
    const int64_t steps_each = std::clamp<int64_t>(
        ceil_div(launch_packs, kMapBlocks * multiprocessors * kMapThreads), 1, kMostMapSteps);
    layout.splits = ceil_div(steps(), steps_each);
  }

  void tile_reduction(int pack_bytes) {
    layout.threads = kReduceThreads;
    const int line = layout.columns ? power_of_two_above(fixed_packs, kLineBytes / pack_bytes) : 1;
    set_fixed_threads(std::max(line, kReduceThreads / power_of_two_above(walk_packs, kReduceThreads)));
    const int fewest_walkers = layout.columns ? 1 : kSectorBytes / pack_bytes;
    while (layout.tiles > 2 * multiprocessors && steps() < kShortWalk && layout.walk_threads > fewest_walkers)
      set_fixed_threads(2 * layout.fixed_threads);
    if (const int sector = kSectorBytes / pack_bytes; walk_packs * sector <= kShortWalk * kReduceThreads)
      while (layout.columns && layout.tiles < multiprocessors && steps() > 4 && layout.fixed_threads > sector)
        set_fixed_threads(layout.fixed_threads / 2);
    if (steps() <= kShortWalk || layout.tiles > kMostSplitTiles) return;
    if (layout.fixed_threads * layout.lanes > kReduceThreads) return;
    const int64_t filling = std::min(multiprocessors / layout.tiles, ceil_div(steps(), 2));
    layout.splits = std::max(filling, ceil_div(steps(), kLongestWalk));
  }
};

}  // namespace

bool MapLayout::walks(const Access& access) const {
  return std::ranges::any_of(walked_axes, [&](int64_t axis) { return access.strides[axis] != 0; });
}

std::vector<DType> input_types(const Program& program, size_t count) {
  std::vector<DType> types(count);
  for (const Instruction& instruction : program.code)
    if (instruction.opcode == Opcode::Load) types[instruction.immediate] = instruction.dtype;
  return types;
}

DType output_type(const Program& program, const Output& output) {
  const bool is_position = output.reduction == Reduction::ArgMax || output.reduction == Reduction::ArgMin;
  return is_position ? DType::Int64 : program.code[output.value].dtype;
}

bool moves_packs(const Plan& plan, const Access& access, DType dtype, int lanes) {
  const int64_t size = size_of(dtype), alignment = std::min<int64_t>(kPackBytes, size * lanes);
  const Strides& strides = access.strides;
  return strides.back() == 1 && plan.slots[access.slot].alignment % alignment == 0 &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [&](int64_t stride) { return stride * size % alignment == 0; });
}

MapLayout lay_out(const Program& program, const Loop& loop, int64_t launch_elements,
                  const Commands& commands) {
  MapLayout layout;
  layout.reduces =
      std::ranges::any_of(program.outputs, [](const Output& o) { return o.reduction != Reduction::None; });
  layout.wide_index = needs_wide_index(loop);
  group_axes(layout, loop);
  const std::vector<Stream> streams = streams_of(program, loop);
  if (launch_elements >= kFewestToPack)
    choose_lanes(layout, most_lanes(layout, program, streams), loop, streams, commands.plan);

  int64_t bytes_loaded = 0, widest = 2;
  bool transposes = false;
  for (const Stream& stream : streams) {
    if (stream.is_output || !layout.walks(stream.access)) continue;
    bytes_loaded += std::max<int64_t>(4, size_of(stream.dtype) * layout.lanes);
    widest = std::max(widest, size_of(stream.dtype));
    transposes |= stream.access.strides.back() > 1;
  }
  Tiler tiler{layout, layout.fixed_count / (layout.columns ? layout.lanes : 1),
              ceil_div(layout.walk_count, layout.columns ? 1 : layout.lanes),
              commands.device.multiprocessors};
  if (layout.reduces) {
    tiler.tile_reduction(std::min<int64_t>(kPackBytes, widest * layout.lanes));
  } else {
    tiler.tile_map(transposes, launch_elements / layout.lanes);
  }

  // Enough loads in flight to cover the latency of memory, given the threads on a multiprocessor.
  const int64_t bytes_in_flight = layout.reduces ? 128 : 64;
  const int64_t steps_each =
      launch_elements == element_count(loop.extents) ? ceil_div(tiler.steps(), layout.splits) : 1;
  if (bytes_loaded > 0 && launch_elements >= kFewestToPack)
    layout.unroll = power_of_two_above(std::min(steps_each, ceil_div(bytes_in_flight, bytes_loaded)), 8);
  return layout;
}

}  // namespace fl::cuda
