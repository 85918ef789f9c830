// How a batch of products is cut into tasks, and by which method each is done.
#pragma once

#include "cpu/matmul/blocked.h"
#include "cpu/matmul/sparse.h"
#include "cpu/matmul/thin.h"

namespace fl::cpu::FUSELET_ISA {

enum class ProductMethod {
  Dots,
  Rows,
  Scalars,
  Blocked,
  Sparse,
};

/// A task computes so many rows and columns of a few matrices, over one part of the depth.
struct ProductGrid {
  ProductMethod method;
  /// Whether a blocked or sparse method computes (b' a')', and so treats each factor as the other. A dense
  /// layer then reads its weights from where they lie, or skips the zeros of `b`.
  bool transposed;
  int64_t rows, columns, depth, matrices;
  double cycles = __builtin_inf();
};

template <class T>
class GridChooser {
 public:
  GridChooser(const ProductBlock<T>& whole, int64_t batch, int threads, bool shares_depth)
      : whole_(whole), batch_(batch), threads_(threads), shares_depth_(shares_depth) {}

  /// The grid that a model of its cycles expects to finish first.
  ProductGrid run() {
    using enum ProductMethod;
    if (DotProducts<T>::suits(whole_)) {
      const int64_t most = std::max<int64_t>(1024, 16384 / whole_.depth);
      search(Dots, most, most, DotProducts<T>::kPassDepth);
    } else if (ScalarProduct<T>::suits(whole_)) {
      consider({Scalars, false, whole_.rows, whole_.columns, whole_.depth});
    } else if (ScaledRows<T>::suits(whole_)) {
      search(Rows, kThinRows, 4096, ScaledRows<T>::pass_depth(whole_));
    } else {
      search(Blocked, 768, std::max<int64_t>(1024, 65536 / whole_.depth), 256);
      search(Blocked, 128, 512, 256, true);
    }
    return best_;
  }

  /// The same among those that skip the zeros of `a`, or else of `b`. `density` is the share that is left.
  ProductGrid run_sparse(bool of_a, double density) {
    constexpr int64_t listed = SparseProduct::kMostRows;
    density_ = density;
    search(ProductMethod::Sparse, of_a ? listed : 384, of_a ? 4096 : listed, SparseProduct::kLeastTileDepth,
           !of_a);
    return best_;
  }

 private:
  static constexpr int64_t kWidth = kTileColumns<T>;
  /// How many passes may add to one element of a part before rounding errors start to show.
  static constexpr int64_t kPassesPerPart = 128;
  static constexpr double kLeastTaskCycles = 4000;

  void search(ProductMethod method, int64_t most_rows, int64_t most_columns, int64_t pass_depth,
              bool transposed = false) {
    const int64_t m = whole_.rows, n = whole_.columns, k = whole_.depth;
    const int64_t least_down = ceil_div(m, most_rows), least_across = ceil_div(n, most_columns);
    const int64_t least_parts = ceil_div(k, pass_depth * kPassesPerPart);
    const int64_t spread = batch_ * least_down * least_across * least_parts < 8 * threads_ ? threads_ : 1;
    for (int64_t parts = least_parts; parts <= least_parts * (shares_depth_ ? spread : 1); parts *= 2)
      for (int64_t down = least_down; down < least_down + spread; ++down)
        for (int64_t extra = 0; extra < ceil_div(spread, down - least_down + 1); ++extra)
          consider({.method = method,
                    .transposed = transposed,
                    .rows = std::min(m, round_up(ceil_div(m, down), transposed ? kWidth : 2)),
                    .columns = std::min(
                        n, round_up(ceil_div(n, least_across + extra), transposed ? kLanes<T> : kWidth)),
                    .depth = ceil_div(k, parts)});
  }

  void consider(ProductGrid grid) {
    const int64_t down = ceil_div(whole_.rows, grid.rows), across = ceil_div(whole_.columns, grid.columns);
    const int64_t parts = ceil_div(whole_.depth, grid.depth);
    ProductBlock<T> block = whole_;
    block.rows = grid.rows, block.columns = grid.columns, block.depth = grid.depth;
    const double outputs = grid.rows * grid.columns;
    // The steps around a product give each thread whole rows, and lines are slow to pass between cores.
    const double task =
        100 + (across > 1 && grid.rows > 1) * 0.2 * outputs +
        (grid.transposed ? cycles_of(grid.method, block.transposed(nullptr, 0)) + kTransposing * outputs + 100
                         : cycles_of(grid.method, block));
    const double merge =
        parts > 1 ? 4000 + 1.0 * parts * batch_ * whole_.rows * whole_.columns / threads_ : 0;
    grid.cycles = ceil_div(batch_ * down * across * parts, threads_) * task + merge;
    grid.matrices = std::clamp<int64_t>(kLeastTaskCycles / task, 1, ceil_div(batch_, threads_));
    if (grid.cycles < best_.cycles) best_ = grid;
  }

  /// Cycles for each element that is only read, or is packed with or without being transposed.
  static constexpr double kReading = 0.05 * sizeof(T), kCopying = 0.11 * sizeof(T),
                          kTransposing = 0.15 * sizeof(T);

  double cycles_of(ProductMethod method, const ProductBlock<T>& p) const {
    if constexpr (std::is_same_v<T, float>)
      if (method == ProductMethod::Sparse) return SparseProduct(p).cycles(p, density_);
    const double of_a = p.a.column_step == 1 ? kReading : kTransposing;
    const double of_b = p.b.column_step != 1                             ? kTransposing
                        : BlockedProduct<T>::needs_packing(p.b, p.depth) ? kCopying
                                                                         : kReading;
    // A tile with few sums waits for each multiply-add to finish.
    const double products =
        std::max(p.rows * cycles_per_step<T>(p.columns), 4.0 * ceil_div(p.columns, kWidth));
    const int64_t slabs = ceil_div(p.columns * std::min(p.depth, kPanelDepth) * sizeof(T), kLevel2Bytes / 4);
    return p.depth * (products + of_a * p.rows * slabs + of_b * p.columns);
  }

  const ProductBlock<T> whole_;
  const int64_t batch_;
  const int threads_;
  const bool shares_depth_;  ///< Whether the depth may be cut to find work for threads.
  double density_ = 1;
  ProductGrid best_{};
};

}  // namespace fl::cpu::FUSELET_ISA
