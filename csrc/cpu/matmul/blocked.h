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
    panel_width_ = std::min(kWidth, round_up(largest.columns, kLanes<T>));
    slab_depth_ = even_block(largest.depth, most_depth(largest), 8);
    slab_columns_ = even_block(largest.columns, kSlabSize / slab_depth_, panel_width_);
    packs_b_ = needs_packing(largest.b, slab_depth_);
    const bool transposed_a = largest.a.column_step != 1;
    packs_a_ = transposed_a && slab_columns_ >= 2 * kWidth && largest.rows > 2 * kTileRows;

    const int64_t vectors = ceil_div(slab_columns_, kLanes<T>);
    const int64_t tile_height = tile_rows(std::min<int64_t>(vectors, kTileVectors), kMostTileRows<T>);
    strip_rows_ = tile_height *
                  std::max<int64_t>({2, kTileVectors, kStripSums / (tile_height * vectors * slab_depth_)});
    band_rows_ = transposed_a ? round_up(kBandRows, strip_rows_) : strip_rows_;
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
    Rooms slabs{scratch, slab_size()}, bands{scratch + 2 * slab_size(), band_size()};
    Slab slab = slab_at(block, 0, 0);
    Delivery<T> right = slab_delivery(block, slab, panels, slabs.take()),
                left = band_delivery(block, slab, 0, bands.take());
    right.pack();
    left.pack();
    if (block.rows <= strip_rows_ && block.depth == slab.depth && block.columns == slab.columns) {
      Prefetcher nothing;
      return multiply(product_of(block, slab, 0, left, right, panels), nothing);
    }
    while (slab.columns > 0) {
      const Slab next = slab_after(block, slab);
      const Delivery<T> next_right = slab_delivery(block, next, panels, slabs.take());
      for (int64_t row = 0; row < block.rows;) {
        const int64_t end = row + left.rows;
        const bool last = end == block.rows;
        const Delivery<T> next_left = band_delivery(block, last ? next : slab, last ? 0 : end, bands.take());
        multiply_band(product_of(block, slab, row, left, right, panels), block.rows - row, block.rows,
                      next_left, next_right);
        left = next_left, row = end;
      }
      right = next_right, slab = next;
      check_interrupt();
    }
  }

 private:
  static constexpr int64_t kWidth = kTileColumns<T>, kLine = kCacheLine / sizeof(T), kTileRows = 6;
  static constexpr int64_t kSlabSize = kLevel2Bytes / 4 / sizeof(T);
  /// The vector multiply-adds that repay the set-up of a strip, and the rows that use whole lines of a
  /// transposed `a`.
  static constexpr int64_t kStripSums = 12'000, kBandRows = 48;

  /// Two pieces of scratch memory that take turns.
  struct Rooms {
    T* first;
    int64_t size, turn = 0;

    T* take() { return first + turn++ % 2 * size; }
  };

  /// Some rows and columns of `b`. Past the end it has no columns.
  struct Slab {
    int64_t first, depth, column, columns;
  };

  /// A product with few rows or columns waits for memory, which is fastest in long runs.
  int64_t most_depth(const ProductBlock<T>& block) const {
    if (block.a.column_step == 1 && block.columns <= 32)
      return kSlabSize / round_up(block.columns, panel_width_);
    return block.b.column_step == 1 ? std::clamp<int64_t>(2 * block.rows, 64, kPanelDepth) : kPanelDepth;
  }

  Slab slab_at(const ProductBlock<T>& block, int64_t first, int64_t column) const {
    return {first, std::min(slab_depth_, block.depth - first), column,
            std::min(slab_columns_, block.columns - column)};
  }

  Slab slab_after(const ProductBlock<T>& block, const Slab& slab) const {
    const int64_t end = slab.first + slab.depth;
    return end < block.depth ? slab_at(block, end, slab.column)
                             : slab_at(block, 0, slab.column + slab.columns);
  }

  /// `rows_left` counts the band's rows and all later ones of the block.
  void multiply_band(const Product<T>& band, int64_t rows_left, int64_t block_rows,
                     const Delivery<T>& next_band, const Delivery<T>& next_slab) const {
    // A slab comes during the last rows. Any sooner, it would only crowd the cache.
    const int64_t last_rows = std::min(block_rows, 4 * kBandRows), behind = last_rows - rows_left;
    Product<T> strip = band;
    for (int64_t row = 0; row < band.rows; row += strip.rows) {
      strip.rows = next_rows(band.rows - row, strip_rows_);
      strip.a = band.a + row * band.a_row_step, strip.c = band.c + row * band.c_row_step;
      const Range of_band = next_band.share({row, row + strip.rows}, band.rows);
      const Range of_slab = next_slab.share({behind + row, behind + row + strip.rows}, last_rows);
      Prefetcher ahead;
      // The processor's own prefetcher follows long rows, and kept panels, at less cost to a few strips.
      if (next_band.columns <= kPanelDepth) next_band.prefetch(ahead, of_band);
      if (next_slab.to.data || block_rows > kBandRows / 2) next_slab.prefetch(ahead, of_slab);
      multiply(strip, ahead);
      next_band.pack(of_band);
      next_slab.pack(of_slab);
    }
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

  /// Of the band that starts at `row` with a slab, once both are delivered.
  Product<T> product_of(const ProductBlock<T>& block, const Slab& slab, int64_t row, const Delivery<T>& a,
                        const Delivery<T>& b, Packing<const T> panels) const {
    const Factor<T> left = a.to.data ? Factor<T>{a.to.data, a.to.row_step, 1} : a.from;
    const bool in_place = !panels.data && !b.to.data;
    return {.a = left.data,
            .a_row_step = left.row_step,
            .a_depth_step = left.column_step,
            .b = b.to.data ? b.to.data : b.from.data,
            .b_row_step = in_place ? b.from.row_step : panel_width_,
            .b_panel_step = in_place      ? kWidth
                            : panels.data ? panels.panel_step
                                          : b.to.panel_step,
            .c = block.c + row * block.c_step + slab.column,
            .c_row_step = block.c_step,
            .rows = a.rows,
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
