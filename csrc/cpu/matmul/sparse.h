// A product on one thread that skips the zeros of `a`, of which a ReLU leaves half or more:
//
//   c[i, :] = sum over the d with a[i, d] != 0 of a[i, d] * b[d, :]
//
// The entries of `a` are listed once. A tile of `b` is copied to lie whole in L1, and every row's list passes
// over it, with a wide piece of that row of `c` in registers. Each multiply-add then needs a load of its own.
#pragma once

#include "cpu/matmul/ending.h"
#include "cpu/matmul/nonzeros.h"

namespace fl::cpu::FUSELET_ISA {

class SparseProduct {
 public:
  static constexpr int64_t kMostRows = 256, kLeastTileDepth = 48;

  /// For blocks up to this size.
  explicit SparseProduct(const ProductBlock<float>& largest);

  /// If `density` is the share of `a` that is not zero.
  double cycles(const ProductBlock<float>& block, double density) const;

  int64_t scratch() const { return lists_offset(slab_depth_ / tile_depth_); }
  /// `ending` takes the place of the block's own bias and ReLU.
  void run(const ProductBlock<float>& block, const Ending<float>& ending, float* scratch) const;

 private:
  struct Lists;
  struct Pass;

  int64_t most_entries() const { return rows_ * tile_depth_ + kListSlack; }
  int64_t lists_offset(int64_t tile) const;
  Lists lists_of(int64_t tile, float* scratch) const;
  void list(const Factor<float>& a, int64_t rows, int64_t depth, float* scratch) const;
  void multiply_panel(const ProductBlock<float>& panel, const Factor<float>& next_b, bool adds,
                      const Ending<float>& ending, float* scratch) const;

  int64_t rows_, panel_width_, tile_depth_, slab_depth_;
};

}  // namespace fl::cpu::FUSELET_ISA
