#include "cuda/steps/sizes.h"

namespace fl::cuda {
namespace {

constexpr int kThreads = 256;
constexpr const char* kHeader = "cuda/kernels/index.cuh";

struct Axis {
  int64_t size, table, index, items;
};

Axis axis_of(const IndexStep& step, int i) {
  return {step.extents[i], step.table.strides[i], step.index.strides[i], step.items.strides[i]};
}

/// The step's axes but `skipped`, innermost first in the memory of `order`, and merged where possible.
std::vector<Axis> merged_axes(const IndexStep& step, int skipped, int64_t Axis::* order) {
  std::vector<Axis> axes, merged;
  for (int i = 0; i < step.extents.size(); ++i)
    if (i != skipped && step.extents[i] > 1) axes.push_back(axis_of(step, i));
  std::ranges::stable_sort(axes, {}, order);
  for (const Axis& axis : axes) {
    const Axis inner = merged.empty() ? Axis{} : merged.back();
    if (!merged.empty() && axis.table == inner.size * inner.table && axis.index == inner.size * inner.index &&
        axis.items == inner.size * inner.items) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.push_back({1});
  return merged;
}

void append(std::vector<Operand>& operands, const Axis& axis) {
  for (int64_t value : {axis.size, axis.table, axis.index, axis.items}) operands.push_back(integer(value));
}

Operand table_of(const std::vector<Axis>& axes, Commands& commands) {
  std::vector<Operand> entries;
  for (const Axis& axis : axes) append(entries, axis);
  return commands.table(entries);
}

/// Elements that are only moved need no type of their own, and so share kernels.
const char* type_of_size(int64_t bytes) {
  return bytes == 1 ? "unsigned char" : bytes == 2 ? "unsigned short" : bytes == 4 ? "int" : "long long";
}

void lower_gather(const IndexStep& step, Commands& commands) {
  const std::vector<Axis> axes = merged_axes(step, -1, &Axis::items);
  const int64_t count = element_count(step.extents);
  commands.launch(
      {kHeader, instance("gather", type_of_size(size_of(step.dtype)), index_type(count), axes.size()),
       kThreads},
      {ceil_div(count, kThreads)},
      {slot(step.table.slot), slot(step.index.slot), slot(step.items.slot), table_of(axes, commands),
       integer(count), integer(step.axis_stride)});
}

void lower_scatter(const IndexStep& step, Commands& commands) {
  const std::vector<Axis> axes = merged_axes(step, step.axis, &Axis::table);
  const Axis along = axis_of(step, step.axis);
  const int64_t fibres = element_count(step.extents) / along.size;
  const bool add = step.kind == IndexStep::Kind::ScatterAdd;
  const char* type = add ? type_name(step.dtype) : type_of_size(size_of(step.dtype));
  // Neighbouring fibres make coalesced accesses, and a few long fibres need whole warps to keep busy.
  const int lanes = along.size >= 32 && (fibres < 32 || axes[0].table > step.axis_stride) ? 32 : 1;
  const int64_t most_owners = std::min(along.size, step.axis_size);
  const int64_t owners = std::bit_floor<uint64_t>(
      std::clamp<int64_t>(commands.device.multiprocessors * 1024 / (fibres * lanes), 1, most_owners));
  commands.launch(
      {kHeader, instance("scatter", type, add, lanes, axes.size()), kThreads},
      {ceil_div(fibres * owners * lanes, kThreads)},
      {slot(step.table.slot), slot(step.index.slot), slot(step.items.slot), table_of(axes, commands),
       integer(fibres), integer(owners), integer(along.size), integer(step.axis_stride), integer(along.index),
       integer(along.items), step.guarded ? status() : integer(0)});
}

}  // namespace

void lower(const IndexStep& step, Commands& commands) {
  if (step.kind == IndexStep::Kind::Gather) return lower_gather(step, commands);
  lower_scatter(step, commands);
}

}  // namespace fl::cuda
