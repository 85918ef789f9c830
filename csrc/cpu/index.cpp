// Gather and scatter. Threads divide an axis on which they cannot meet in what they write, and each visits
// its positions in row-major order, so scatters repeat exactly.
#include "cpu/index.h"

#include "cpu/elements.h"
#include "cpu/map/map.h"
#include "cpu/threads.h"
#include "formulas/elementwise.h"

namespace fl::cpu {
namespace {

using Kind = IndexStep::Kind;

struct Axis {
  int64_t extent, table, index, items;  ///< The last three are strides.
};

/// Drops axes of one element, and merges neighbours that every operand walks as one. At least two are left.
std::vector<Axis> merged_axes(const IndexStep& step) {
  std::vector<Axis> axes{{1, 0, 0, 0}};
  for (size_t i = 0; i < step.extents.size(); ++i) {
    const Axis a{step.extents[i], step.table.strides[i], step.index.strides[i], step.items.strides[i]};
    if (a.extent == 1) continue;
    Axis& outer = axes.back();
    if (outer.extent == 1 || (outer.table == a.table * a.extent && outer.index == a.index * a.extent &&
                              outer.items == a.items * a.extent))
      outer = {outer.extent * a.extent, a.table, a.index, a.items};
    else
      axes.push_back(a);
  }
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0, 0, 0});
  return axes;
}

template <Kind kind, class T>
class Index final : public Kernel {
 public:
  Index(const IndexStep& step, int threads) : step_(step), axes_(merged_axes(step)) {
    const bool whole_rows = axes_.back().index == 0;
    threads_ = useful_threads(threads, element_count(step.extents) * (whole_rows ? 1 : 8) / 4);
    // Threads that took columns of the same rows would fight over their cache lines.
    divides_table_ =
        kind != Kind::Gather && whole_rows && axes_.back().extent >= 16 && step.axis_size >= 4 * threads_;
    if (divides_table_) tasks_ = threads_;
    for (size_t i = 0; i < axes_.size() && tasks_ < threads_; ++i) {
      if (kind != Kind::Gather && axes_[i].table == 0) continue;
      // A piece of the innermost axis should span a few cache lines.
      const int64_t tasks = std::min<int64_t>(i + 1 < axes_.size() ? axes_[i].extent : axes_[i].extent / 64,
                                              i == 0 || axes_[0].extent == 1 ? 4 * threads_ : threads_);
      if (threads_ > 1 && tasks > tasks_) tasks_ = tasks, divided_axis_ = i;
    }
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      Progress progress{{0, axes_[divided_axis_].extent}, {0, step_.axis_size}};
      Range& divided = divides_table_ ? progress.entries : progress.share;
      divided = share(divided.end, tasks_, task);
      walk(
          0,
          {frame.at<T>(step_.table.slot), frame.at<int64_t>(step_.index.slot), frame.at<T>(step_.items.slot)},
          progress);
    });
  }

 private:
  static constexpr int64_t kElementsBetweenInterruptChecks = 1 << 20, kRowsAhead = 8;

  struct Progress {
    Range share;    ///< Of the divided axis.
    Range entries;  ///< The indices that are this task's to write.
    int64_t unchecked = 0;
  };

  struct Pointers {
    T* table;
    const int64_t* index;
    T* items;

    Pointers along(const Axis& a, int64_t i) const {
      return {table + i * a.table, index + i * a.index, items + i * a.items};
    }
  };

  Range range_of(size_t depth, const Progress& progress) const {
    return depth == divided_axis_ ? progress.share : Range{0, axes_[depth].extent};
  }

  void walk(size_t depth, Pointers p, Progress& progress) const {
    const Range range = range_of(depth, progress);
    if (depth + 2 < axes_.size()) {
      for (int64_t i = range.begin; i < range.end; ++i) walk(depth + 1, p.along(axes_[depth], i), progress);
      return;
    }
    const Range columns = range_of(depth + 1, progress);
    const int64_t height = std::max<int64_t>(kElementsBetweenInterruptChecks / columns.size(), 1);
    Axis down = axes_[depth], across = axes_[depth + 1];
    for (int64_t row = range.begin; row < range.end; row += height) {
      for (int64_t column = columns.begin; column < columns.end; column += kElementsBetweenInterruptChecks) {
        down.extent = std::min(height, range.end - row);
        across.extent = std::min(kElementsBetweenInterruptChecks, columns.end - column);
        move_block(down, across, p.along(down, row).along(across, column), progress.entries);
        if ((progress.unchecked += down.extent * across.extent) < kElementsBetweenInterruptChecks) continue;
        progress.unchecked = 0;
        check_interrupt();
      }
    }
  }

  static void move(T& entry, T& item) {
    if constexpr (kind == Kind::Gather) item = entry;
    if constexpr (kind == Kind::Scatter) entry = item;
    if constexpr (kind == Kind::ScatterAdd) entry = formulas::add(entry, item);
  }

  void move_block(Axis down, Axis across, Pointers first, Range entries) const {
    // A gather may go in any order, and a long loop is the quicker one to have inside.
    if (kind == Kind::Gather && across.extent < 8 && (across.table != 1 || across.extent < 4) &&
        down.index == 0 && down.extent > across.extent) {
      constexpr int64_t kRows = 512;
      for (int64_t row = 0; row < down.extent; row += kRows)
        move_rows(across, {std::min(kRows, down.extent - row), down.table, 0, down.items},
                  first.along(down, row), entries);
    } else {
      move_rows(down, across, first, entries);
    }
  }

  void move_rows(const Axis down, const Axis across, Pointers first, Range entries) const {
    const int64_t count = across.extent, axis_stride = step_.axis_stride;
    const auto for_each_row = [&](const auto& body) {
      for (int64_t row = 0; row < down.extent; ++row) {
        const Pointers p = first.along(down, row);
        body(p.table, p.index, p.items);
      }
    };
    const auto for_each_whole_row = [&](const auto& body) {
      for_each_row([=](T* table, const int64_t* index, T* items) {
        if (*index >= entries.begin && *index < entries.end) body(table + *index * axis_stride, items);
      });
    };
    if (across.index == 0 && across.table == 1 && across.items == 1) {
      int64_t ahead = std::min(kRowsAhead, down.extent);
      for_each_whole_row([&](T* row, T* items) {
        if (kind == Kind::Gather && down.index != 0 && ahead < down.extent) {
          const Pointers later = first.along(down, ahead++);
          prefetch_start(later.table + *later.index * axis_stride, count);
        }
        move_run(row, items, count);
      });
    } else if (across.index == 0) {
      for_each_whole_row([=](T* __restrict row, T* __restrict items) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; ++i) move(row[i * across.table], items[i * across.items]);
      });
    } else if (across.index != 1 || across.table != 0 || across.items != 1 || axis_stride != 1) {
      for_each_row([=](T* __restrict table, const int64_t* index, T* __restrict items) {
#pragma GCC unroll 2
        for (int64_t i = 0; i < count; ++i)
          move(table[index[i * across.index] * axis_stride + i * across.table], items[i * across.items]);
      });
    } else {
      for_each_row([=](T* __restrict table, const int64_t* __restrict index, T* __restrict items) {
        int64_t i = 0;
        for (; i + 4 <= count; i += 4)
#pragma GCC unroll 4
          for (int k = 0; k < 4; ++k) move(table[index[i + k]], items[i + k]);
#pragma GCC unroll 3
        for (int k = 0; k < 3; ++k)
          if (i + k < count) move(table[index[i + k]], items[i + k]);
      });
    }
  }

  /// The hardware fetches the rest of a long row by itself.
  static void prefetch_start(const T* row, int64_t count) {
    const int64_t bytes = std::min<int64_t>(count * sizeof(T), 4 * kCacheLine);
    for (int64_t i = 0; i < bytes; i += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const char*>(row) + i);
  }

  /// A short run is not worth the set-up of a vectorised loop, or of a call to `memcpy`.
  static void move_run(T* __restrict entries, T* __restrict items, int64_t count) {
    if (count > 32) {
      for (int64_t i = 0; i < count; ++i) move(entries[i], items[i]);
      return;
    }
#pragma GCC unroll 8
    for (int piece = 32; piece > 0; piece /= 2) {
      if (!(count & piece)) continue;
      for (int i = 0; i < piece; ++i) move(entries[i], items[i]);
      entries += piece, items += piece;
    }
  }

  const IndexStep& step_;
  std::vector<Axis> axes_;
  int threads_;
  int64_t tasks_ = 1;
  size_t divided_axis_ = 0;
  bool divides_table_;  ///< Each task then passes over every row, and skips those of the others.
};

/// A gather with a single index, as a flip is, only copies from a place that is known when it runs.
class ShiftedCopy final : public Kernel {
 public:
  ShiftedCopy(const IndexStep& step, int threads, const MapRoutines& routines) : step_(step) {
    Loop loop{.inputs = {{0}}, .outputs = {{1}}};
    for (const Axis& axis : merged_axes(step)) {
      if (axis.extent == 1) continue;
      loop.extents.push_back(axis.extent);
      loop.inputs[0].strides.push_back(axis.table);
      loop.outputs[0].strides.push_back(axis.items);
    }
    copy_ = make_kernel(MapStep{{{{Opcode::Load, step.dtype}}, {{0}}}, {loop}}, threads, routines);
  }

  int64_t workspace_bytes() const override { return copy_->workspace_bytes(); }

  void run(const Frame& frame) const override {
    const int64_t shift = *frame.at<int64_t>(step_.index.slot) * step_.axis_stride * size_of(step_.dtype);
    std::byte* const addresses[] = {frame.addresses[step_.table.slot] + shift,
                                    frame.addresses[step_.items.slot]};
    copy_->run({addresses, frame.arguments, frame.workspace});
  }

 private:
  const IndexStep& step_;
  std::unique_ptr<Kernel> copy_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const IndexStep& step, int threads, const MapRoutines& routines) {
  if (step.kind == Kind::Gather && element_count(step.extents) > 1 &&
      std::ranges::max(step.index.strides) == 0)
    return std::make_unique<ShiftedCopy>(step, threads, routines);
  if (step.kind == Kind::ScatterAdd)
    return with_element_type(step.dtype, [&]<class T>() -> std::unique_ptr<Kernel> {
      return std::make_unique<Index<Kind::ScatterAdd, T>>(step, threads);
    });
  return with_element_size(size_of(step.dtype), [&]<class T>() -> std::unique_ptr<Kernel> {
    if (step.kind == Kind::Gather) return std::make_unique<Index<Kind::Gather, T>>(step, threads);
    return std::make_unique<Index<Kind::Scatter, T>>(step, threads);
  });
}

}  // namespace fl::cpu
