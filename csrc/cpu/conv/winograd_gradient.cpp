// Winograd's method for the weight gradient, which is the forward pass differentiated with respect to the
// transformed filter. At each point of the transform,
//
//   sums[k, c] = sum over tiles of (A y A')[tile, k] * (B' x B)[tile, c]
//
// and the gradient is G' S sums S G. Vectors run along c, as the weights do. The sums of a piece are stored
// as [point][panel][k][width].
#include "cpu/conv/algorithm.h"
#include "cpu/conv/winograd_phase.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kColumns = kTileColumns<float>;
/// The depth of the products. More would save passes over the sums, but push the tiles out of L2.
constexpr int64_t kUnitTiles = kLevel2Bytes / (16 << 10);

/// One slab of outputs and one panel of inputs, at one point.
struct PointSums {
  const float *outputs, *inputs;
  float* sums;
  int64_t tiles, pitch, width;
  bool first;
};

template <int Rows, int Vectors>
FUSELET_INLINE void add_tiles(const PointSums& p, int row) {
  constexpr int lanes = kLanes<float>;
  float* const c = p.sums + row * p.width;
  Tile<float, Rows, Vectors> tile{};
  tile.each([&](int i, int j, Vec<float>&) FUSELET_INLINED {
    if (j * lanes % kSlab == 0) __builtin_prefetch(c + i * p.width + j * lanes, 1);
  });
  const int64_t slab_step = p.tiles * p.pitch;
  const float *a = p.outputs + row, *b = p.inputs;
#pragma GCC unroll 2
  for (int64_t t = 0; t < p.tiles; ++t, a += p.pitch, b += p.pitch) {
    __builtin_prefetch((row == 0 ? a : b) + kSlab, 0, 2);
    tile.add([&](int i) FUSELET_INLINED { return splat(a[i]); },
             [&](int j)
                 FUSELET_INLINED { return load(b + j * lanes / kSlab * slab_step + j * lanes % kSlab); });
  }
  if (!p.first)
    tile.each([&](int i, int j, Vec<float>& sum)
                  FUSELET_INLINED { sum += load(c + i * p.width + j * lanes); });
  tile.each([&](int i, int j, Vec<float> sum) FUSELET_INLINED { store(c + i * p.width + j * lanes, sum); });
}

/// Cuts the slab's rows into the fewest tiles of nearly equal height, and stops once it has covered `count`.
template <int Vectors, int Row = 0>
FUSELET_INLINE void add_slab(const PointSums& p, int64_t count, Prefetcher& ahead) {
  if constexpr (Row < kSlab) {
    constexpr int rows = even_block(kSlab - Row, tile_rows(Vectors, kSlab));
    ahead.step();
    add_tiles<rows, Vectors>(p, Row);
    if (count > Row + rows) add_slab<Vectors, Row + rows>(p, count, ahead);
  }
}

class WinogradGradient final : public WeightGradient<float> {
 public:
  WinogradGradient(const Correlation& problem, const Transforms& transforms, int threads)
      : problem_(problem),
        transforms_(transforms),
        phase_(problem, problem.phases[0], transforms, tile_pitch(transforms.points())),
        points_(transforms.points()),
        output_slabs_(ceil_div(problem.target.channels, kSlab)) {
    const int64_t tiles = phase_.tiles(problem.counts[0]), slabs = phase_.slabs();
    tile_block_ = even_block(tiles, kUnitTiles);
    choose_blocks(threads);
    width_ = std::min(kColumns, input_block_ * kSlab);
    pieces = problem.groups * ceil_div(slabs, input_block_) * ceil_div(output_slabs_, output_block_);
    scratch = (input_block_ + output_block_) * tile_block_ * tile_pitch(transforms.points());
    sums_size = points_ * point_step();
    efficient_images = ceil_div(std::min<int64_t>(tile_block_, 32), phase_.tiles(1));
    fetches_ahead = pieces == 1;
  }

  int64_t units(int64_t images) const override { return ceil_div(phase_.tiles(images), tile_block_); }

  void accumulate(const Operands<float>& operands, int64_t index, int64_t unit, bool first, float* sums,
                  float* scratch) const override {
    const auto [group, slabs, output, output_count] = piece(index);
    const TileRun tiles = phase_.run(operands.images, tile_block_, unit);
    const int64_t slab_step = tiles.count * tiles.pitch, columns = slabs.size() * kSlab;
    float *const inputs = scratch, *const outputs = inputs + slabs.size() * slab_step;
    phase_.load_inputs(transforms_, operands.source + group * problem_.source.channels, slabs, tiles, inputs);
    transforms_.load_outputs(phase_.target, operands.target + group * problem_.target.channels + output,
                             output_count, tiles, phase_.zeros(), outputs);
    Prefetcher ahead;
    if (pieces == 1) {
      const TileRun next = phase_.run(operands.images, tile_block_, unit + 1);
      const int64_t slab_tiles = ceil_div(kSlab, tile_rows(width_ / kLanes<float>, kSlab));
      const int64_t steps = points_ * ceil_div(columns, width_) * output_slabs_ * slab_tiles;
      fetch_tiles(ahead, operands.source, problem_.source, operands.images, next);
      fetch_tiles(ahead, operands.target, problem_.target, operands.images, next);
      ahead.add(operands.upcoming);
      ahead.spread_over(steps);
    }
    for (int64_t point = 0; point < points_; ++point) {
      const Range live = phase_.live_slabs()[point];
      for (int64_t c = 0; c < columns; c += width_) {
        const int64_t last = (std::min(c + width_, columns) - 1) / kSlab;
        const int64_t used = std::min(last * kSlab + phase_.depths()[slabs.begin + last] - c, width_);
        if (used <= 0 || slabs.begin + last < live.begin || slabs.begin + c / kSlab >= live.end) continue;
        PointSums p{.outputs = outputs + point * kSlab,
                    .inputs = inputs + c / kSlab * slab_step + point * kSlab + c % kSlab,
                    .sums = sums + point * point_step() + c / width_ * panel_step(),
                    .tiles = tiles.count,
                    .pitch = tiles.pitch,
                    .width = width_,
                    .first = first};
        with_constant<kTileVectors>(ceil_div(used, kLanes<float>), [&]<int Vectors>() FUSELET_INLINED {
          for (int64_t k = 0; k < output_count; k += kSlab, p.outputs += slab_step, p.sums += kSlab * width_)
            add_slab<Vectors>(p, output_count - k, ahead);
        });
      }
    }
  }

  void emit(int64_t index, float* sums, float* weights) const override {
    const auto [group, slabs, output, output_count] = piece(index);
    const int64_t row_step = problem_.target.weight_stride, size = kSlab * width_;
    alignas(kCacheLine) float taps[kMostTaps * kSlab * kColumns];
    for (int64_t k = 0; k < output_count; k += kSlab) {
      float* const rows = weights + group * problem_.group_weights + (output + k) * row_step;
      const int64_t row_count = std::min(kSlab, output_count - k);
      int64_t transformed = -1;
      phase_.for_each_span(slabs, [&](const WinogradPhase::Span& span) {
        for (int64_t c = 0; c < span.channels; c += kLanes<float>) {
          const int64_t column = span.slab * kSlab + c, panel = column / width_;
          const int64_t count = std::min<int64_t>(kLanes<float>, span.channels - c);
          if (panel != std::exchange(transformed, panel))
            transforms_.filter_gradient(sums + panel * panel_step() + k * width_, point_step(), size, taps,
                                        size);
          const float* from = taps + column % width_;
          for (int64_t offset : span.patch.weights) {
            for (int64_t i = 0; offset >= 0 && i < row_count; ++i) {
              float* to = rows + i * row_step + offset + span.channel + c;
              const Vec<float> value = load(from + i * width_);
              count == kLanes<float> ? store(to, value) : store_first(to, value, count);
            }
            from += size;
          }
        }
      });
    }
  }

 private:
  struct Piece {
    int64_t group;
    Range slabs;
    int64_t output, output_count;  ///< In channels.
  };

  Piece piece(int64_t index) const {
    const int64_t across = ceil_div(phase_.slabs(), input_block_),
                  down = ceil_div(output_slabs_, output_block_);
    const Range outputs = block_of(problem_.target.channels, output_block_ * kSlab, index / across % down);
    return {index / across / down, block_of(phase_.slabs(), input_block_, index % across), outputs.begin,
            outputs.size()};
  }

  /// Small pieces repeat the transforms of the images, but large ones leave threads to share the batch, and
  /// then each has a whole gradient to emit.
  void choose_blocks(int threads) {
    const int64_t tiles = phase_.tiles(problem_.counts[0]), units = ceil_div(tiles, tile_block_);
    cycles = __builtin_inf();
    for (int64_t most_outputs = 16, most_inputs = 8; most_outputs > 0;) {
      const int64_t inputs = even_block(phase_.slabs(), most_inputs),
                    outputs = even_block(output_slabs_, most_outputs);
      const int64_t c = inputs * kSlab, k = outputs * kSlab;
      const int64_t count =
          problem_.groups * ceil_div(phase_.slabs(), inputs) * ceil_div(output_slabs_, outputs);
      const int64_t parts = std::min(units, ceil_div(threads, count));
      const double rows = std::min(k, round_up(problem_.target.channels, 6));
      const double products = (tile_block_ + 6) * rows * phase_.live_share() * inputs * slab_cycles();
      const double unit =
          products + tile_block_ * (transforms_.cycles(c * slab_fill()) + transforms_.cycles(rows));
      const double task =
          points_ * (ceil_div(units, parts) * unit + transforms_.cycles(c * k) * (parts > 1 ? 2 : 1.4));
      const double estimated = 1.07 * round_up(count * parts, threads) * task;
      if (estimated < 0.98 * cycles) cycles = estimated, input_block_ = inputs, output_block_ = outputs;
      (most_inputs > most_outputs ? most_inputs : most_outputs) /= 2;
    }
  }

  /// The share of a slab's vectors that hold any channels, on average.
  double slab_fill() const {
    return 1.0 * round_up(problem_.source.channels, kLanes<float>) /
           round_up(problem_.source.channels, kSlab);
  }
  /// For each row and tile. A lone vector costs more than its share.
  double slab_cycles() const { return kSlab / kLanes<float> * (0.35 * slab_fill() + 0.15); }

  int64_t panel_step() const { return output_block_ * kSlab * width_; }
  /// An odd number of lines.
  int64_t point_step() const { return ceil_div(input_block_ * kSlab, width_) * panel_step() + kSlab; }

  Correlation problem_;
  const Transforms& transforms_;
  WinogradPhase phase_;
  int64_t points_, output_slabs_;
  int64_t tile_block_, width_;
  int64_t input_block_ = 0, output_block_ = 0;  ///< The slabs of a piece.
};

}  // namespace

std::unique_ptr<WeightGradient<float>> make_winograd_gradient(const Correlation& forward,
                                                              const Transforms& transforms, int threads) {
  const std::optional<Correlation> adapted = WinogradPhase::adapt(forward, transforms);
  return adapted ? std::make_unique<WinogradGradient>(*adapted, transforms, threads) : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
