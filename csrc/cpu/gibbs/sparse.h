// Products whose left factor is mostly zeros, or differs in few places from the last one.
//
// A row of the result is a sum of the rows of the right factor that the left one lists. The right factor is
// taken a tile at a time, which stays in L1 while every row of the left factor passes over it. A row's
// result depends on that row alone, to the last bit.
#pragma once

#include <span>

#include "cpu/kernel.h"
#include "cpu/matmul/panel.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {

/// A tile has as many vectors across as it takes to hide the latency of a multiply-add.
inline constexpr int kSparseVectors = 8;
template <class T>
inline constexpr int64_t kSparseColumns = kSparseVectors * kLanes<T>;
inline constexpr int64_t kSparseDepth = kVectorBytes == 64 ? 96 : 128;
/// The most rows that one call multiplies.
inline constexpr int64_t kSparseRows = 128;

/// Hands out pieces of scratch memory. Given none, it only measures them.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t first = std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kCacheLine));
    return memory_ ? reinterpret_cast<T*>(memory_ + first) : nullptr;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

/// Element (i, j) is `data[i * row_step + j * column_step]`, and one of the steps is 1. Panel p has the
/// columns from `p * kSparseColumns`.
template <class T>
struct RightFactor {
  const T* data;
  int64_t rows, columns, row_step, column_step;
  T* packed = nullptr;  ///< If not null, the panels one after another, which are read instead.

  int64_t panels() const { return ceil_div(columns, kSparseColumns<T>); }
  int64_t packed_size() const { return panels() * rows * kSparseColumns<T>; }
  T* packed_row(int64_t panel, int64_t row) const {
    return packed + (panel * rows + row) * kSparseColumns<T>;
  }
  void pack_panel(int64_t panel) const;
};

/// It changes the rounding, so it must not depend on the thread count.
enum class SparseUse {
  Tiny,  ///< To list a row would cost more than to multiply all of it. It has one tile.
  Lists,
  Tables,  ///< Enough rows may be dense to repay tables of sums.
};

template <class T>
class LeftFactor {
 public:
  LeftFactor(Carver& carver, int64_t rows, int64_t depth, SparseUse use);

  /// Sets a row to `now`. `before`, if not null, is the row whose product the result holds, so that the
  /// changes alone may be multiplied. Both are padded with zeros to whole vectors.
  void set(int64_t row, const T* now, const T* before = nullptr) const;

  int64_t tiles() const { return ceil_div(depth_, kSparseDepth); }

  /// One panel of `out[row * out_step + j]`, for some rows, summed over some tiles. It adds to `out` if
  /// `accumulate` is set. With few rows, each tile's sum is complete before it is added.
  void multiply(Range rows, Range tiles, const RightFactor<T>& right, int64_t panel, T* out, int64_t out_step,
                bool accumulate = false) const;

 private:
  /// What a row holds: a list of its entries that are not zero, a list of its changes, codes for `SubsetSums`
  /// in place of a list, or all its entries.
  enum class Form : uint8_t { Entries, Changes, Quartets, Dense };

  /// A row's list within one tile.
  struct alignas(kCacheLine) List {
    Form form;
    /// Then it has no values, but lists `rises` ones and then minus ones, and is a fifth of the size.
    bool binary;
    uint8_t count, rises;
    uint8_t positions[kSparseDepth + 8];
  };

  /// Where a tile of the right factor is read from, and what to fetch meanwhile.
  struct RightTile {
    const T* data;
    int64_t step;
    const T *next, *next_end;
  };

  List& list(int64_t tile, int64_t row) const { return lists_[tile * rows_ + row]; }

  template <int Vectors>
  void add_listed(Range rows, int64_t tile, RightTile right, T* out, int64_t out_step, int last_lanes,
                  bool accumulate) const;

  template <int Vectors>
  void add_quartets(std::span<const int64_t> rows, int64_t tile, const T* right, int64_t right_step, T* out,
                    int64_t out_step, int last_lanes, bool accumulate) const;

  int64_t rows_, depth_, pitch_;
  SparseUse use_;
  T* values_;  ///< A row for each row. Each tile's start where the tile does.
  List* lists_;
};

}  // namespace fl::cpu::FUSELET_ISA
