// Gather and scatter. Threads divide an axis on which they cannot meet in what they write, and each visits
// its positions in row-major order, so scatters repeat exactly.
#include "cpu/index.h"

#include <utility>

#include "cpu/elements.h"
#include "cpu/threads.h"
#include "formulas/elementwise.h"

namespace fl::cpu {
namespace {

using Kind = IndexStep::Kind;

struct Axis {
  int64_t extent, table, index, items;  ///< The last three are strides.
};

/// Drops axes of one element, and merges neighbours that every operand walks as one.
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
                                              i == 0 ? 4 * threads_ : threads_);
      if (threads_ > 1 && tasks > tasks_) tasks_ = tasks, divided_axis_ = i;
    }
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      Progress progress{{0, axes_[divided_axis_].extent}, {0, step_.axis_size}};
      Range& divided = divides_table_ ? progress.entries : progress.share;
      divided = share(divided.end, tasks_, task);
      walk(0, frame.at<T>(step_.table.slot), frame.at<int64_t>(step_.index.slot),
           frame.at<T>(step_.items.slot), progress);
    });
  }

 private:
  static constexpr int64_t kElementsBetweenInterruptChecks = 1 << 16;

  struct Progress {
    Range share;    ///< Of the divided axis.
    Range entries;  ///< The indices that are this task's to write.
    int64_t unchecked = 0;
    std::pair<const int64_t*, int64_t> latest_indices{};  ///< Where they start, and their count.
    bool latest_descends = false;
  };

  void walk(size_t depth, T* table, const int64_t* index, T* items, Progress& progress) const {
    const Axis a = axes_[depth];
    const Range range = depth == divided_axis_ ? progress.share : Range{0, a.extent};
    const bool innermost = depth + 1 == axes_.size();
    for (int64_t i = range.begin; i < range.end; i += innermost ? kElementsBetweenInterruptChecks : 1) {
      if (!innermost) {
        walk(depth + 1, table + i * a.table, index + i * a.index, items + i * a.items, progress);
        continue;
      }
      const int64_t count = std::min(kElementsBetweenInterruptChecks, range.end - i);
      move_row({count, a.table, a.index, a.items}, table + i * a.table, index + i * a.index,
               items + i * a.items, progress);
      if ((progress.unchecked += count) < kElementsBetweenInterruptChecks) continue;
      progress.unchecked = 0;
      check_interrupt();
    }
  }

  static void move(T& entry, T& item) {
    if constexpr (kind == Kind::Gather) item = entry;
    if constexpr (kind == Kind::Scatter) entry = item;
    if constexpr (kind == Kind::ScatterAdd) entry = formulas::add(entry, item);
  }

  /// Flips are gathers, so indices that count down are worth noticing. Rows often share their indices.
  static void move_within_row(int64_t count, T* __restrict table, const int64_t* index, T* __restrict items,
                              Progress& progress) {
    if (std::exchange(progress.latest_indices, {index, count}) != std::pair(index, count))
      progress.latest_descends = std::adjacent_find(index, index + count, [](int64_t a, int64_t b) {
                                   return b != a - 1;
                                 }) == index + count;
    if (progress.latest_descends) {
      T* last = table + *index;
      for (int64_t i = 0; i < count; ++i) move(last[-i], items[i]);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) move(table[index[i]], items[i]);
    }
  }

  void move_row(Axis a, T* __restrict table, const int64_t* index, T* __restrict items,
                Progress& progress) const {
    const int64_t axis_stride = step_.axis_stride;
    if (divides_table_ && (*index < progress.entries.begin || *index >= progress.entries.end)) return;
    if (a.index == 0 && a.table == 1 && a.items == 1) {
      T* row = table + *index * axis_stride;
      for (int64_t i = 0; i < a.extent; ++i) move(row[i], items[i]);
    } else if (a.index == 1 && a.table == 0 && a.items == 1 && axis_stride == 1) {
      move_within_row(a.extent, table, index, items, progress);
    } else {
      for (int64_t i = 0; i < a.extent; ++i)
        move(table[index[i * a.index] * axis_stride + i * a.table], items[i * a.items]);
    }
  }

  const IndexStep& step_;
  std::vector<Axis> axes_;
  int threads_;
  int64_t tasks_ = 1;
  size_t divided_axis_ = 0;
  bool divides_table_;  ///< Each task then passes over every row, and skips those of the others.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const IndexStep& step, int threads) {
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
