#include "cpu/map/mover.h"

#include <algorithm>

namespace fl::cpu {

Mover::Mover(const Tiling& tiling, int64_t size, const Shape& to, const Shape& from, bool streams)
    : copy_{.size = size, .streams = streams} {
  for (int axis = 0; axis < tiling.extents.size(); ++axis) {
    const bool is_cut = tiling.tile[axis] < tiling.extents[axis];
    if (is_cut) copy_.next = tiling.tile[axis] * from[axis] / size;
    if (tiling.tile[axis] == 1) continue;
    // A chain may shorten the leading axis.
    if ((is_cut || axis == tiling.leading_axis) && axis == tiling.rows.first())
      axes_.push_back({1, to[axis], from[axis], &Spans::rows});
    else if ((is_cut || axis == tiling.leading_axis) && axis == tiling.columns.first())
      axes_.push_back({1, to[axis], from[axis], &Spans::columns});
    else
      axes_.push_back({tiling.tile[axis], to[axis], from[axis]});
  }
  std::ranges::stable_sort(axes_, std::greater(), &Axis::to);
  merge_axes();
  while (axes_.size() < 3) axes_.insert(axes_.begin(), {1, 0, 0});
  choose_matrix({tiling.tile[tiling.rows.first()], tiling.tile[tiling.columns.first()]});
  const Axis* stack = &axes_.back() - 2;
  copy_.to = {stack[0].to / size, stack[1].to / size, stack[2].to / size};
  copy_.from = {stack[0].from / size, stack[1].from / size, stack[2].from / size};
}

void Mover::merge_axes() {
  for (size_t i = axes_.size(); i-- > 1;) {
    const Axis outer = axes_[i - 1], inner = axes_[i];
    if (inner.cut || outer.to != inner.to * inner.extent || outer.from != inner.from * inner.extent) continue;
    axes_[i - 1] = {outer.extent * inner.extent, inner.to, inner.from, outer.cut};
    axes_.erase(axes_.begin() + i);
  }
}

/// Its columns are the innermost axis. If they move in vectors, the other axes follow the layout that spreads
/// further. If not, its rows are an axis that lets it be transposed in vectors, or else the longest.
void Mover::choose_matrix(Spans spans) {
  constexpr int64_t kLeastTransposed = 32;
  const auto extent = [&](const Axis& axis) { return axis.extent_in(spans); };
  const auto columns = axes_.end() - 1;
  const int64_t size = copy_.size;
  if (columns->to == size && std::abs(columns->from) <= size) {
    const auto spread = [](const Axis& axis) { return std::max(axis.to, std::abs(axis.from)); };
    std::ranges::stable_sort(axes_.begin(), columns, std::greater(), spread);
    std::stable_partition(axes_.begin(), columns, [&](const Axis& axis) { return extent(axis) == 1; });
    return;
  }
  auto rows = std::find_if(axes_.begin(), columns, [&](const Axis& axis) {
    return axis.from == size && extent(axis) * extent(*columns) >= kLeastTransposed &&
           (extent(*columns) >= 8 || axis.to == extent(*columns) * size);
  });
  if (rows == columns) rows = std::ranges::max_element(axes_.begin(), columns, {}, extent);
  std::rotate(rows, rows + 1, columns);
}

void Mover::move(const MapRoutines& routines, std::byte* to, std::byte* from, Spans spans,
                 size_t axis) const {
  const Axis* rest = &axes_[axis];
  const int64_t extent = rest->extent_in(spans);
  if (axis + 3 == axes_.size())
    return routines.copy(copy_, to, from, extent, rest[1].extent_in(spans), rest[2].extent_in(spans));
  for (int64_t i = 0; i < extent; ++i)
    move(routines, to + i * rest->to, from + i * rest->from, spans, axis + 1);
}

}  // namespace fl::cpu
