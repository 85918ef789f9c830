// Products with only a few rows or columns. They read the large factor once, so all that matters is to stream
// it in the order in which it is stored.
#pragma once

#include "cpu/matmul/block.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kThinRows = 4;
/// The rows that `add_scaled_rows` streams side by side, which is as many as an L1 set holds.
inline constexpr int64_t kSweepDepth = 8;

/// Rows that are contiguous in depth, and the distance between their results.
template <class T>
struct DotOperand {
  const T* data;
  int64_t count, step, out_step;
};

/// Adds the dot product of each of a few rows with each of many to `out`. Vectors run along the depth.
template <class T>
void add_dot_products(DotOperand<T> few, DotOperand<T> many, int64_t depth, T* out) {
  constexpr int lanes = kLanes<T>, width = 4;
  for (int64_t first = 0; first < many.count; first += width) {
    const T* b[width];
    for (int j = 0; j < width; ++j) b[j] = many.data + std::min(first + j, many.count - 1) * many.step;
    for_row_tiles<tile_rows(width, kThinRows)>(few.count, [&]<int Rows>(int64_t row, int64_t tiles) {
      for (; tiles > 0; --tiles, row += Rows) {
        const T* a = few.data + row * few.step;
        Tile<T, Rows, width> tile{};
        int64_t d = 0;
        const auto step = [&](const auto& read) FUSELET_INLINED {
          tile.add([&](int i) FUSELET_INLINED { return read(a + i * few.step + d); },
                   [&](int j) FUSELET_INLINED { return read(b[j] + d); });
        };
        for (; d + lanes <= depth; d += lanes) step([](const T* from) FUSELET_INLINED { return load(from); });
        const auto inside = lane_indices<T>() < static_cast<T>(depth - d);
        if (d < depth) step([&](const T* from) FUSELET_INLINED { return inside ? load(from) : 0; });
        tile.each([&](int i, int j, Vec<T> sum) FUSELET_INLINED {
          if (first + j < many.count)
            out[(row + i) * few.out_step + (first + j) * many.out_step] += sum_lanes(sum);
        });
      }
    });
  }
}

/// out[i, j] += sum over d of a[i, d] * b[d, j], for a few rows i and a small depth. `b` is contiguous along
/// j.
template <class T>
void add_scaled_rows(Factor<T> a, const T* b, int64_t b_step, int64_t rows, int64_t depth, int64_t columns,
                     T* out, int64_t out_step) {
  constexpr int lanes = kLanes<T>;
  with_constant<kThinRows>(rows, [&]<int Rows>() {
    const auto add = [&]<int Vectors>(int64_t column, const auto& update) FUSELET_INLINED {
      Tile<T, Rows, Vectors> tile{};
      for (int64_t d = 0; d < depth; ++d)
        tile.add([&](int i) FUSELET_INLINED { return splat(*a.at(i, d)); },
                 [&](int j) FUSELET_INLINED { return load(b + d * b_step + column + j * lanes); });
      tile.each([&](int i, int j, Vec<T> sum)
                    FUSELET_INLINED { update(out + i * out_step + column + j * lanes, sum); });
    };
    constexpr int vectors = Rows <= 2 ? 4 : 2;
    int64_t column = 0;
    for (; column + vectors * lanes <= columns; column += vectors * lanes)
      add.template operator()<vectors>(column,
                                       [](T* to, Vec<T> sum) FUSELET_INLINED { store(to, load(to) + sum); });
    for (; column < columns; column += lanes) {
      const int count = std::min<int64_t>(lanes, columns - column);
      add.template operator()<1>(
          column, [&](T* to, Vec<T> sum) { store_first(to, load_first(to, count) + sum, count); });
    }
  });
}

/// Whether both factors are contiguous in depth, and one is thin.
template <class T>
bool suits_dot_products(const ProductBlock<T>& p) {
  return p.a.column_step == 1 && p.b.row_step == 1 && std::min(p.rows, p.columns) <= kThinRows &&
         p.depth >= 2 * kLanes<T>;
}

template <class T>
bool suits_scaled_rows(const ProductBlock<T>& p) {
  return p.b.column_step == 1 && p.rows <= kThinRows && p.columns >= 4 * kLanes<T>;
}

/// The depth that one pass adds to `c`.
template <class T>
constexpr int64_t thin_pass_depth(bool dot_products) {
  return dot_products ? kPanelDepth * kLanes<T> : kSweepDepth;
}

template <class T>
void multiply_thin(const ProductBlock<T>& p, bool dot_products) {
  const auto update = [&](const auto& function) {
    for (int64_t i = 0; i < p.rows; ++i)
      for (int64_t j = 0; j < p.columns; ++j) function(p.c[i * p.c_step + j], j);
  };
  update([&](T& c, int64_t j) { c = p.bias ? p.bias[j] : 0; });
  const int64_t pass_depth = even_block(p.depth, thin_pass_depth<T>(dot_products), kSweepDepth);
  for (int64_t d = 0; d < p.depth; d += pass_depth) {
    const int64_t depth = std::min(pass_depth, p.depth - d);
    if (!dot_products) {
      add_scaled_rows(p.a.from(0, d), p.b.at(d, 0), p.b.row_step, p.rows, depth, p.columns, p.c, p.c_step);
      continue;
    }
    DotOperand<T> few{p.a.at(0, d), p.rows, p.a.row_step, p.c_step},
        many{p.b.at(d, 0), p.columns, p.b.column_step, 1};
    if (few.count > many.count) std::swap(few, many);
    add_dot_products(few, many, depth, p.c);
  }
  if (p.relu) update([](T& c, int64_t) { c = at_least(T{0}, c); });
}

}  // namespace fl::cpu::FUSELET_ISA
