// Products with only a few rows or columns. They read the large factor once, so all that matters is to stream
// it in the order in which it is stored.
#pragma once

#include "cpu/matmul/block.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kThinRows = 4;

/// Calls `pass(first, depth)` to add each stretch of the depth to `c`, between the bias and the ReLU.
template <class T, class F>
void in_passes(const ProductBlock<T>& p, int64_t most_depth, const F& pass) {
  if (p.c_step == 1) {
    std::fill_n(p.c, p.rows, p.bias ? *p.bias : 0);
  } else {
    for (T* row = p.c; row < p.c + p.rows * p.c_step; row += p.c_step)
      p.bias ? std::copy_n(p.bias, p.columns, row) : std::fill_n(row, p.columns, 0);
  }
  for (int64_t first = 0; first < p.depth; first += most_depth)
    pass(first, std::min(most_depth, p.depth - first));
  for (T* row = p.c; p.relu && row < p.c + p.rows * p.c_step; row += p.c_step)
    for (int64_t j = 0; j < p.columns; ++j) row[j] = at_least(T{0}, row[j]);
}

/// Vectors run along the depth, in which both factors are contiguous.
template <class T>
class DotProducts {
 public:
  static constexpr int64_t kPassDepth = kPanelDepth * kLanes<T>;

  static bool suits(const ProductBlock<T>& p) {
    const auto [few, many] = std::minmax(p.rows, p.columns);
    return p.a.column_step == 1 && p.b.row_step == 1 &&
           ((few <= kThinRows && p.depth >= 2 * kLanes<T>) || (few == 1 && many >= kLanes<T> && p.depth > 1));
  }

  static void run(const ProductBlock<T>& p) {
    in_passes(p, kPassDepth, [&](int64_t first, int64_t depth) {
      if (p.rows * p.columns == 1) return add_one(p.a.at(0, first), p.b.at(first, 0), depth, p.c);
      Rows few{p.a.at(0, first), p.rows, p.a.row_step, p.c_step},
          many{p.b.at(first, 0), p.columns, p.b.column_step, 1};
      if (few.count > many.count) std::swap(few, many);
      int64_t done = 0;
      if (few.count == 1 && many.out_step == 1 && depth <= kShortDepth)
        done = add_short(few.data, many, depth, p.c);
      add(few, many, done, depth, p.c);
    });
  }

 private:
  /// Up to here, summing the lanes of each result would take as long as its products.
  static constexpr int64_t kShortDepth = 16 * kLanes<T>;

  /// Rows that are contiguous in depth, and the distance between their results.
  struct Rows {
    const T* data;
    int64_t count, step, out_step;
  };

  template <int Height, int Width, class Left, class Right>
  FUSELET_INLINE static Tile<T, Height, Width> sums_by_lane(int64_t depth, const Left& left,
                                                            const Right& right) {
    Tile<T, Height, Width> tile{};
    int64_t d = 0;
    const auto step = [&](const auto& read) FUSELET_INLINED {
      tile.add([&](int i) FUSELET_INLINED { return read(left(i) + d); },
               [&](int j) FUSELET_INLINED { return read(right(j) + d); });
    };
    for (; d + kLanes<T> <= depth; d += kLanes<T>)
      step([](const T* from) FUSELET_INLINED { return load(from); });
    const auto inside = lane_indices<T>() < static_cast<T>(depth - d);
    if (d < depth) step([&](const T* from) FUSELET_INLINED { return inside ? load(from) : 0; });
    return tile;
  }

  static void add_one(const T* a, const T* b, int64_t depth, T* out) {
    *out += sum_lanes(sums_by_lane<1, 1>(depth, [&](int) { return a; }, [&](int) { return b; }).sums[0][0]);
  }

  /// Adds the dot product of each of a few rows with each of many, from `first` on.
  static void add(Rows few, Rows many, int64_t first, int64_t depth, T* out) {
    constexpr int width = 4;
    for (; first < many.count; first += width) {
      const T* b[width];
      for (int j = 0; j < width; ++j) b[j] = many.data + std::min(first + j, many.count - 1) * many.step;
      for_row_tiles<tile_rows(width, kThinRows)>(few.count, [&]<int Height>(int64_t row, int64_t tiles) {
        for (; tiles > 0; --tiles, row += Height)
          sums_by_lane<Height, width>(
              depth, [&](int i) FUSELET_INLINED { return few.data + (row + i) * few.step; },
              [&](int j) FUSELET_INLINED { return b[j]; })
              .each([&](int i, int j, Vec<T> sum) FUSELET_INLINED {
                if (first + j < many.count)
                  out[(row + i) * few.out_step + (first + j) * many.out_step] += sum_lanes(sum);
              });
      });
    }
  }

  /// The same for one row, a vector of results at a time. Returns how many it has done.
  static int64_t add_short(const T* one, Rows many, int64_t depth, T* out) {
    constexpr int lanes = kLanes<T>;
    int64_t first = 0;
    for (; first + lanes <= many.count; first += lanes) {
      auto tile = sums_by_lane<lanes, 1>(
          depth, [&](int i) FUSELET_INLINED { return many.data + (first + i) * many.step; },
          [&](int) FUSELET_INLINED { return one; });
      Vec<T> square[lanes], sum = load(out + first);
      tile.each([&](int i, int, Vec<T> sums) FUSELET_INLINED { square[i] = sums; });
      transpose<T>(square);
      unrolled<lanes>([&](int i) FUSELET_INLINED { sum += square[i]; });
      store(out + first, sum);
    }
    return first;
  }
};

/// Adds multiples of the rows of `b`, which are contiguous, to a few rows of `c`.
template <class T>
class ScaledRows {
 public:
  static bool suits(const ProductBlock<T>& p) {
    return p.b.column_step == 1 && p.rows <= kThinRows && (p.columns >= 4 * kLanes<T> || p.depth >= 16);
  }

  /// The rows that stream side by side: as many as an L1 set holds, unless they are so short as to be one
  /// stream.
  static int64_t pass_depth(const ProductBlock<T>& p) {
    return std::clamp<int64_t>(8192 / sizeof(T) / p.b.row_step, 8, 128);
  }

  static void run(const ProductBlock<T>& p) {
    with_constant<kThinRows>(p.rows, [&]<int Rows>() {
      constexpr int vectors = Rows <= 2 ? 4 : 2, width = vectors * kLanes<T>;
      in_passes(p, pass_depth(p), [&](int64_t first, int64_t depth) {
        const Factor<T> a = p.a.from(0, first), b = p.b.from(first, 0);
        int64_t j = 0;
        for (; j + width <= p.columns; j += width)
          add<Rows, vectors>(a, b.from(0, j), depth, kLanes<T>, p.c + j, p.c_step);
        if (const int64_t left = p.columns - j)
          with_constant<vectors>(ceil_div(left, kLanes<T>), [&]<int Vectors>() {
            add<Rows, Vectors>(a, b.from(0, j), depth, left - (Vectors - 1) * kLanes<T>, p.c + j, p.c_step);
          });
      });
    });
  }

 private:
  /// The last vector has `last_lanes`.
  template <int Rows, int Vectors>
  FUSELET_INLINE static void add(Factor<T> a, Factor<T> b, int64_t depth, int last_lanes, T* out,
                                 int64_t out_step) {
    Tile<T, Rows, Vectors> tile{};
    for (int64_t d = 0; d < depth; ++d)
      tile.add([&](int i) FUSELET_INLINED { return splat(*a.at(i, d)); },
               [&](int j) FUSELET_INLINED { return load(b.data + d * b.row_step + j * kLanes<T>); });
    tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED {
      T* const to = out + i * out_step + j * kLanes<T>;
      if (j < Vectors - 1 || last_lanes == kLanes<T>)
        store(to, load(to) + sum);
      else
        store_first(to, load_first(to, last_lanes) + sum, last_lanes);
    });
  }
};

/// For matrices so small that any set-up would take longer than the product.
template <class T>
struct ScalarProduct {
  static bool suits(const ProductBlock<T>& p) { return p.rows * p.columns * p.depth <= 48; }

  static void run(const ProductBlock<T>& p) {
    for (int64_t i = 0; i < p.rows; ++i) {
      for (int64_t j = 0; j < p.columns; ++j) {
        T sum = p.bias ? p.bias[j] : 0;
        for (int64_t d = 0; d < p.depth; ++d) sum += *p.a.at(i, d) * *p.b.at(d, j);
        p.c[i * p.c_step + j] = at_least(floor_of<T>(p.relu), sum);
      }
    }
  }
};

}  // namespace fl::cpu::FUSELET_ISA
