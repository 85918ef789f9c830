#include "cpu/matmul/sparse.h"

#include "cpu/matmul/nonzeros.h"
#include "cpu/matmul/panel.h"
#include "cpu/matmul/product.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int kFloatLanes = kLanes<float>, kMostVectors = kVectorBytes == 64 ? 8 : 12;
constexpr int64_t kLine = kCacheLine / sizeof(float);
/// In elements. It leaves a quarter of L1 to the lists and sums that stream past.
constexpr int64_t kTileSize = 6 << 10;
constexpr int64_t kMostTileDepth = 128, kMostTiles = 16;

}  // namespace

/// The entries of `a` within one tile's depth, row after row.
struct SparseProduct::Lists {
  float* values;
  uint8_t *positions, *counts;
};

/// to[i, :] = ending(from[i, :] + the product of row i's list with a tile). `from` may be null.
struct SparseProduct::Pass {
  const float *tile, *from;
  int64_t from_step;
  float* to;
  int64_t to_step, rows, columns;
  Ending<float> ending;

  template <int Vectors>
  [[gnu::noinline]] void run(Lists lists, Prefetcher& ahead) const {
    const int last_lanes = columns - (Vectors - 1) * kFloatLanes;
    const bool ends = !ending.is_plain();
    const auto lanes_of = [&](int j) { return j < Vectors - 1 ? kFloatLanes : last_lanes; };
    for (int64_t row = 0; row < rows; ++row) {
      ahead.step();
      float* const target = to + row * to_step;
      unrolled<ceil_div(Vectors * kFloatLanes, kLine)>([&](int j) FUSELET_INLINED {
        prefetch_for_writing(target + j * kLine);
        if (ending.addend) __builtin_prefetch(ending.addend + row * to_step + j * kLine);
      });
      Tile<float, 1, Vectors> sums{};
      for (const float* const end = lists.values + lists.counts[row]; lists.values != end; ++lists.values) {
        const float* b = opaque(tile + *lists.positions++ * (Vectors * kFloatLanes));
        sums.add([&](int) FUSELET_INLINED { return splat(*lists.values); },
                 [&](int j) FUSELET_INLINED { return load(b + j * kFloatLanes); });
      }
      if (from)
        sums.each([&](int, int j, Vec<float>& sum) FUSELET_INLINED {
          const float* term = from + row * from_step + j * kFloatLanes;
          sum += j < Vectors - 1 ? load(term) : load_first(term, last_lanes);
        });
      if (ends) ending.apply(sums, 0, [&](int) { return row * to_step; });
      sums.each([&](int, int j, Vec<float> sum)
                    FUSELET_INLINED { store_lanes(target + j * kFloatLanes, sum, lanes_of(j)); });
    }
  }

  /// The same with every entry of `a`, for a tile that holds an infinity or NaN.
  void run_densely(const Factor<float>& a, int64_t depth) const {
    for (int64_t row = 0; from && from != to && row < rows; ++row)
      std::copy_n(from + row * from_step, columns, to + row * to_step);
    Prefetcher nothing;
    multiply<float>({.a = a.data,
                     .a_row_step = a.row_step,
                     .a_depth_step = a.column_step,
                     .b = tile,
                     .b_row_step = round_up(columns, kFloatLanes),
                     .b_panel_step = kTileColumns<float>,
                     .c = to,
                     .c_row_step = to_step,
                     .rows = rows,
                     .columns = columns,
                     .depth = depth,
                     .accumulate = from != nullptr},
                    nothing);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t j = 0, at = row * to_step; j < columns; ++j, ++at) to[at] = ending(to[at], at, j);
  }
};

SparseProduct::SparseProduct(const ProductBlock<float>& largest)
    : rows_(largest.rows),
      panel_width_(even_block(largest.columns, kMostVectors * kFloatLanes, kFloatLanes)),
      tile_depth_(even_block(largest.depth,
                             std::min(kMostTileDepth, kTileSize / panel_width_ / kLine * kLine), kLine)),
      slab_depth_(even_block(largest.depth, kMostTiles * tile_depth_, tile_depth_)) {}

double SparseProduct::cycles(const ProductBlock<float>& p, double density) const {
  constexpr double kCopying = 0.4, kTransposing = 0.7, kLatency = 4;
  const double vectors = panel_width_ / kFloatLanes, panels = ceil_div(p.columns, panel_width_);
  const double passes = p.rows * panels * ceil_div(p.depth, tile_depth_);
  return density * p.rows * p.depth * panels * std::max(kLatency, kListedCycles * (vectors + 1)) +
         passes * (20 + 2 * vectors) +
         p.rows * p.depth * (kListingCycles + (p.a.column_step == 1 ? kCopying : kTransposing)) +
         p.depth * p.columns * (p.b.column_step == 1 ? kCopying : kTransposing) +
         p.padded * kTransposing * p.rows * p.columns;
}

// Scratch memory holds a tile, the sums of a panel, and the lists for each tile of a slab.
int64_t SparseProduct::lists_offset(int64_t tile) const {
  const int64_t lists = most_entries() + ceil_div(most_entries() + rows_, sizeof(float));
  return round_up(kTileSize + rows_ * panel_width_, kLine) + tile * round_up(lists, kLine);
}

SparseProduct::Lists SparseProduct::lists_of(int64_t tile, float* scratch) const {
  float* const values = scratch + lists_offset(tile);
  auto* const positions = reinterpret_cast<uint8_t*>(values + most_entries());
  return {values, positions, positions + most_entries()};
}

void SparseProduct::list(const Factor<float>& a, int64_t rows, int64_t depth, float* scratch) const {
  const int64_t tiles = ceil_div(depth, tile_depth_), groups = ceil_div(rows, kLine);
  const bool by_rows = a.column_step == 1;
  Lists ends[kMostTiles];
  for (int64_t tile = 0; tile < tiles; ++tile) ends[tile] = lists_of(tile, scratch);
  // In the order in which `a` is stored.
  for (int64_t i = 0; i < tiles * groups; ++i) {
    const int64_t tile = by_rows ? i % tiles : i / groups, row = (by_rows ? i / tiles : i % groups) * kLine;
    const int64_t first = tile * tile_depth_, size = std::min(tile_depth_, depth - first);
    Lists end = ends[tile];
    for_each_padded_row(
        a.from(row, first), std::min(kLine, rows - row), size, scratch, [&](int64_t, const float* entries) {
          const int count =
              list_nonzeros<float>(size, [=](auto read) { return read(entries); }, end.positions, end.values);
          end.values += count, end.positions += count, *end.counts++ = count;
        });
    ends[tile] = end;
  }
}

void SparseProduct::multiply_panel(const ProductBlock<float>& p, const Factor<float>& next_b, bool adds,
                                   const Ending<float>& ending, float* scratch) const {
  const int64_t width = round_up(p.columns, kFloatLanes);
  float* const sums = scratch + kTileSize;
  Pass pass{scratch, adds ? p.c : nullptr, p.c_step, sums, width, p.rows, p.columns};
  for (int64_t first = 0; first < p.depth; first += tile_depth_) {
    const int64_t depth = std::min(tile_depth_, p.depth - first);
    const bool last = first + depth == p.depth;
    if (last) pass.to = p.c, pass.to_step = p.c_step, pass.ending = ending;
    pack(p.b.at(first, 0), p.b.row_step, p.b.column_step, depth, p.columns, scratch, width);

    Prefetcher ahead;
    if (const Factor<float> next = last ? next_b : p.b.from(first + depth, 0); next.column_step == 1)
      ahead.add(next.data, tile_depth_, panel_width_, next.row_step);
    else
      ahead.add(next.data, panel_width_, tile_depth_, next.column_step);
    ahead.spread_over(p.rows);
    if (all_finite(scratch, depth * width))
      with_constant<kMostVectors>(width / kFloatLanes, [&]<int Vectors>() {
        pass.run<Vectors>(lists_of(first / tile_depth_, scratch), ahead);
      });
    else
      pass.run_densely(p.a.from(0, first), depth);
    pass.from = sums, pass.from_step = width;
  }
}

void SparseProduct::run(const ProductBlock<float>& block, const Ending<float>& ending, float* scratch) const {
  for (int64_t first = 0; first < block.depth; first += slab_depth_) {
    ProductBlock<float> panel = block;
    panel.a = block.a.from(0, first);
    panel.depth = std::min(slab_depth_, block.depth - first);
    const Ending<float> due = first + panel.depth == block.depth ? ending : Ending<float>{};
    list(panel.a, block.rows, panel.depth, scratch);
    for (int64_t column = 0; column < block.columns; column += panel_width_) {
      panel.b = block.b.from(first, column), panel.c = block.c + column;
      panel.columns = std::min(panel_width_, block.columns - column);
      const bool last = column + panel.columns == block.columns;
      multiply_panel(panel, last ? panel.b : panel.b.from(0, panel.columns), first > 0,
                     due.from(column, column), scratch);
      check_interrupt();
    }
  }
}

}  // namespace fl::cpu::FUSELET_ISA
