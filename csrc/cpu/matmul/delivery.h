// Gets part of a factor ready a share at a time, while the part before it is being multiplied. Each share is
// packed soon after it is prefetched, because rows that lie a power of two apart do not stay in cache for
// long.
#pragma once

#include "cpu/matmul/block.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/prefetcher.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {

/// Where packed elements go. A `panel_step` cuts the columns into panels of `kTileColumns`.
template <class T>
struct Packing {
  T* data = nullptr;
  int64_t row_step = kTileColumns<T>, panel_step = 0;

  T* at(int64_t row, int64_t column) const {
    const int64_t panel = panel_step ? column / kTileColumns<T> : 0;
    return data + panel * panel_step + row * row_step + column - panel * kTileColumns<T>;
  }
};

template <class T>
struct Delivery {
  Factor<T> from{};
  int64_t rows = 0, columns = 0;
  Packing<T> to;  ///< Without data, it is only prefetched.

  /// The rows or columns, whichever are contiguous, that make up some of `whole` equal parts.
  Range share(Range parts, int64_t whole) const {
    if ((parts.begin <= 0 && parts.end == whole) || runs() == 0) return {0, runs()};
    const auto edge = [&](int64_t part) {
      return std::min(round_up(std::max<int64_t>(part, 0) * runs() / whole, by_rows() ? 1 : kLanes<T>),
                      runs());
    };
    return {edge(parts.begin), edge(parts.end)};
  }

  void prefetch(Prefetcher& ahead, Range some) const {
    if (by_rows())
      ahead.add(from.at(some.begin, 0), some.size(), columns, from.row_step);
    else
      ahead.add(from.at(0, some.begin), some.size(), rows, from.column_step);
  }

  void pack(Range some) const {
    if (!to.data) return;
    if (by_rows()) return pack_rows(some);
    for (int64_t j = some.begin; j < some.end; j += kLanes<T>)
      FUSELET_ISA::pack(from.at(0, j), 1, from.column_step, rows, std::min<int64_t>(kLanes<T>, some.end - j),
                        to.at(0, j), to.row_step);
  }
  void pack() const { pack({0, runs()}); }

 private:
  bool by_rows() const { return from.column_step == 1; }
  int64_t runs() const { return by_rows() ? rows : columns; }

  // A few rows at a time, so that both sides move through memory in some.
  void pack_rows(Range some) const {
    constexpr int64_t kRows = 4, width = kTileColumns<T>;
    const int64_t whole = columns / width * width, source_step = from.row_step, target_step = to.row_step;
    const int64_t panel_step = to.at(0, width) - to.data;
    for (int64_t row = some.begin; row < some.end; row += kRows) {
      const int64_t count = std::min(kRows, some.end - row);
      const T* source = from.at(row, 0);
      T* target = to.at(row, 0);
      for (const T* const end = source + whole; source != end; source += width, target += panel_step)
        for (int64_t i = 0; i < count; ++i)
          unrolled<kTileVectors>([&](int j) FUSELET_INLINED {
            store(target + i * target_step + j * kLanes<T>, load(source + i * source_step + j * kLanes<T>));
          });
    }
    if (whole < columns)
      FUSELET_ISA::pack(from.at(some.begin, whole), source_step, 1, some.size(), columns - whole,
                        to.at(some.begin, whole), target_step);
  }
};

}  // namespace fl::cpu::FUSELET_ISA
