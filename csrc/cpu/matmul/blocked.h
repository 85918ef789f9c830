// A product of any size on one thread. A slab of `b` is packed to stay in L2, and bands of `a` pass over it,
// from where they lie unless they are transposed. The next band and the next slab are delivered meanwhile, a
// share for each strip of rows.
#pragma once

#include "cpu/matmul/delivery.h"
#include "cpu/matmul/product.h"

namespace fl::cpu::FUSELET_ISA {

template <class T>
class BlockedProduct {
 public:
  /// For blocks with the layout of this one, and up to its size.
  explicit BlockedProduct(const ProductBlock<T>& largest) {
    const Factor<T>&a = largest.a, &b = largest.b;
    panel_width_ = std::min(kWidth, round_up(largest.columns, kLanes<T>));
    // A product with few rows or columns waits for memory, which is fastest in long runs.
    const int64_t depth = a.column_step == 1 && largest.columns <= 32
                              ? kSlabSize / round_up(largest.columns, panel_width_)
                          : b.column_step == 1 ? std::clamp<int64_t>(2 * largest.rows, 64, kPanelDepth)
                                               : kPanelDepth;
    slab_depth_ = even_block(largest.depth, depth, 8);
    slab_columns_ = even_block(largest.columns, kSlabSize / slab_depth_, panel_width_);
    packs_b_ = needs_packing(b, slab_depth_);
    packs_a_ = a.column_step != 1 && slab_columns_ >= 2 * kWidth && largest.rows > 2 * kTileRows;

    const int64_t vectors = ceil_div(slab_columns_, kLanes<T>);
    const int64_t tile_height = tile_rows(std::min<int64_t>(vectors, kTileVectors), kMostTileRows<T>);
    strip_rows_ = tile_height *
                  std::max<int64_t>({2, kTileVectors, kStripSums / (tile_height * vectors * slab_depth_)});
    band_rows_ = a.column_step == 1 ? strip_rows_ : round_up(kBandRows, strip_rows_);
  }

  /// Whether `depth` rows of `b` are too scattered to be read where they lie.
  static bool needs_packing(const Factor<T>& b, int64_t depth) {
    return b.column_step != 1 || (b.row_step > kWidth && depth * b.row_step > kPanelDepth * kWidth);
  }

  /// How all of a `b` with so many rows is packed ahead of time.
  template <class Element>
  Packing<Element> whole_packing(Element* data, int64_t depth) const {
    return {data, panel_width_, round_up(depth * panel_width_, kLine) + kLine};
  }

  bool packs_b() const { return packs_b_; }
  int64_t scratch() const { return 2 * (slab_size() + band_size()); }

  /// `panels` may have the block's part of `b` packed already.
  void run(const ProductBlock<T>& block, Packing<const T> panels, T* scratch) const {
    T *slabs[] = {scratch, scratch + slab_size()},
      *bands[] = {slabs[1] + slab_size(), slabs[1] + slab_size() + band_size()};
    Slab slab = slab_at(block, 0, 0);
    Delivery<T> right = slab_delivery(block, slab, panels, slabs[0]),
                left = band_delivery(block, slab, 0, bands[0]);
    right.pack();
    left.pack();
    while (slab.columns > 0) {
      const Slab next = slab.first + slab.depth < block.depth
                            ? slab_at(block, slab.first + slab.depth, slab.column)
                            : slab_at(block, 0, slab.column + slab.columns);
      Product<T> p = product_with(block, slab, panels, right);
      std::swap(slabs[0], slabs[1]);
      right = slab_delivery(block, next, panels, slabs[0]);
      // A slab that came sooner would only crowd the cache.
      const int64_t early_rows = std::max<int64_t>(block.rows - 4 * kBandRows, 0);
      for (int64_t band = 0; band < block.rows;) {
        const Factor<T> a = left.to.data ? Factor<T>{left.to.data, left.to.row_step, 1} : left.from;
        const int64_t height = left.rows, end = band + height;
        std::swap(bands[0], bands[1]);
        left = end < block.rows ? band_delivery(block, slab, end, bands[0])
                                : band_delivery(block, next, 0, bands[0]);
        for (int64_t row = band; row < end; row += p.rows) {
          p.rows = next_rows(end - row, strip_rows_);
          p.a = a.at(row - band, 0), p.a_row_step = a.row_step, p.a_depth_step = a.column_step;
          p.c = block.c + row * block.c_step + slab.column;
          const Range of_left = left.share({row - band, row - band + p.rows}, height);
          const Range of_right =
              right.share({row - early_rows, row + p.rows - early_rows}, block.rows - early_rows);
          Prefetcher ahead;
          if (slab.depth <= kPanelDepth) left.prefetch(ahead, of_left);
          right.prefetch(ahead, of_right);
          multiply(p, ahead);
          left.pack(of_left);
          right.pack(of_right);
        }
        band = end;
      }
      slab = next;
      if (slab.columns > 0) check_interrupt();
    }
  }

 private:
  static constexpr int64_t kWidth = kTileColumns<T>, kLine = kCacheLine / sizeof(T), kTileRows = 6;
  static constexpr int64_t kSlabSize = kLevel2Bytes / 4 / sizeof(T);
  /// The vector multiply-adds that repay the set-up of a strip, and the rows that use whole lines of a
  /// transposed `a`.
  static constexpr int64_t kStripSums = 12'000, kBandRows = 48;

  /// Some rows and columns of `b`. Past the end it has no columns.
  struct Slab {
    int64_t first, depth, column, columns;
  };

  Slab slab_at(const ProductBlock<T>& block, int64_t first, int64_t column) const {
    return {first, std::min(slab_depth_, block.depth - first), column,
            std::min(slab_columns_, block.columns - column)};
  }

  Delivery<T> slab_delivery(const ProductBlock<T>& block, const Slab& slab, Packing<const T> panels,
                            T* room) const {
    if (slab.columns == 0) return {};
    if (panels.data)
      return {{panels.at(slab.first, slab.column), panels.panel_step, 1},
              ceil_div(slab.columns, kWidth),
              slab.depth * panel_width_};
    return {block.b.from(slab.first, slab.column),
            slab.depth,
            slab.columns,
            {packs_b_ ? room : nullptr, panel_width_, panel_step()}};
  }

  Delivery<T> band_delivery(const ProductBlock<T>& block, const Slab& slab, int64_t row, T* room) const {
    if (slab.columns == 0) return {};
    return {block.a.from(row, slab.first),
            next_rows(block.rows - row, band_rows_),
            slab.depth,
            {packs_a_ ? room : nullptr, band_pitch()}};
  }

  /// All but the rows.
  Product<T> product_with(const ProductBlock<T>& block, const Slab& slab, Packing<const T> panels,
                          const Delivery<T>& b) const {
    const bool in_place = !panels.data && !b.to.data;
    return {.b = b.to.data ? b.to.data : b.from.data,
            .b_row_step = in_place ? b.from.row_step : panel_width_,
            .b_panel_step = in_place      ? kWidth
                            : panels.data ? panels.panel_step
                                          : b.to.panel_step,
            .c_row_step = block.c_step,
            .columns = slab.columns,
            .depth = slab.depth,
            .bias = block.bias && slab.first == 0 ? block.bias + slab.column : nullptr,
            .relu = block.relu && slab.first + slab.depth == block.depth,
            .accumulate = slab.first > 0,
            .padded = block.padded};
  }

  // Panels and rows lie an odd number of lines apart, and so in different sets of the cache.
  int64_t panel_step() const { return round_up(slab_depth_ * panel_width_, kLine) + kLine; }
  int64_t band_pitch() const { return round_up(slab_depth_, 2 * kLine) + kLine; }
  int64_t slab_size() const { return packs_b_ * ceil_div(slab_columns_, kWidth) * panel_step(); }
  int64_t band_size() const { return packs_a_ * band_rows_ * band_pitch(); }

  int64_t panel_width_, slab_depth_, slab_columns_, band_rows_, strip_rows_;
  bool packs_a_, packs_b_;
};

}  // namespace fl::cpu::FUSELET_ISA
