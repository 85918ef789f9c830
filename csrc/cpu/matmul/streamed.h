// out = a b for a vector or two of rows in `a`, where both factors are contiguous in depth: a dense layer on
// a small batch. Packing `b` would cost as much as the product, so this computes the transpose, b' a'. Only
// `a` is packed, and the columns of `b` stream through the micro-kernel from where they lie.
#pragma once

#include <vector>

#include "cpu/matmul/offsets.h"
#include "cpu/matmul/panel.h"
#include "cpu/threads.h"
#include "graph/steps.h"

namespace fl::cpu::FUSELET_ISA {

/// One task's share of a product.
template <class T>
struct ProductBlock {
  const T *a, *b;
  T* c;
  int64_t rows, columns, depth;
  const T* bias;
  bool relu;
};

template <class T>
class StreamedProduct {
 public:
  /// The rows have to fill their lanes fairly well.
  static bool suits(const MatmulStep& s) {
    return s.a.column_stride == 1 && s.b.row_stride == 1 && 4 * s.m >= 3 * round_up(s.m, kLanes<T>) &&
           s.m <= 2 * kLanes<T> && s.n >= 4 * s.m && s.k >= 8 * s.m;
  }

  /// For blocks of up to `columns` columns.
  StreamedProduct(const MatmulStep& step, int64_t columns)
      : a_step_(step.a.row_stride),
        b_step_(step.b.column_stride),
        c_step_(step.n),
        width_(round_up(step.m, kLanes<T>)),
        pass_depth_(even_block(step.k, kLevel2Bytes / 4 / sizeof(T) / width_, kLanes<T>)),
        columns_(columns),
        b_rows_(multiples(kStreams, b_step_)),
        depths_(multiples(pass_depth_, 1)),
        sum_rows_(multiples(kStreams, width_)) {}

  int64_t scratch() const { return (pass_depth_ + columns_) * width_; }

  void run(const ProductBlock<T>& block, T* scratch) const {
    T *const packed = scratch, *const sums = scratch + pass_depth_ * width_;
    for (int64_t d = 0; d < block.depth; d += pass_depth_) {
      if (d > 0) check_interrupt();
      const int64_t depth = std::min(pass_depth_, block.depth - d);
      pack(block.a + d, 1, a_step_, depth, block.rows, packed, width_);
      for (int64_t j = 0; j < block.columns; j += kStreams)
        multiply<T>({.a = block.b + j * b_step_ + d,
                     .a_rows = b_rows_.data(),
                     .a_depths = depths_.data(),
                     .b = packed,
                     .b_step = width_,
                     .c = sums + j * width_,
                     .c_rows = sum_rows_.data(),
                     .rows = std::min(kStreams, block.columns - j),
                     .depth = depth,
                     .columns = block.rows,
                     .accumulate = d > 0,
                     .padded = true});
    }
    const T floor = floor_of<T>(block.relu);
    for (int64_t i = 0; i < block.rows; ++i)
      for (int64_t j = 0; j < block.columns; ++j)
        block.c[i * c_step_ + j] = at_least(floor, sums[j * width_ + i] + (block.bias ? block.bias[j] : 0));
  }

 private:
  /// The columns of `b` that are read side by side. They may all fall into one set of the L1 cache.
  static constexpr int64_t kStreams = 6;

  int64_t a_step_, b_step_, c_step_, width_, pass_depth_, columns_;
  std::vector<int64_t> b_rows_, depths_, sum_rows_;
};

}  // namespace fl::cpu::FUSELET_ISA
