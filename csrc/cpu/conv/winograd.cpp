// Winograd's method for the forward pass and the input gradient. At each point of the transform,
//
//   products[tile, k] = sum over c of inputs[tile, c] * filter[c, k]
//
// A task takes a block of tiles through the input transform, these products and the output transform while
// the block is in cache. The filter is transformed beforehand if many blocks will read it. Otherwise, as on
// small maps with many channels, each task transforms the part that it is about to use.
#include "cpu/conv/algorithm.h"
#include "cpu/conv/winograd_phase.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kColumns = kTileColumns<float>;
constexpr int kMaxRows = 12;

/// One panel of columns at one point. `filter` is [slab][16][kColumns].
struct PointProduct {
  const float *inputs, *filter;
  float* products;
  int64_t tiles, slabs;
  bool accumulate;
};

template <int Rows, int Vectors>
FUSELET_INLINE void multiply_tiles(const PointProduct& p, int64_t row, int64_t count, int64_t width) {
  constexpr int lanes = kLanes<float>;
  const int64_t slab_step = p.tiles * kTilePitch;
  for (; count > 0; --count, row += Rows) {
    float* const c = p.products + row * kTilePitch;
    const auto product = [&](int i, int j) FUSELET_INLINED {
      return c + j * lanes / kSlab * slab_step + i * kTilePitch + j * lanes % kSlab;
    };
    Tile<float, Rows, Vectors> tile{};
    const float *a = p.inputs + row * kTilePitch, *b = p.filter;
    tile.each([&](int i, int j, Vec<float>&) FUSELET_INLINED {
      if (j * lanes % kSlab == 0) __builtin_prefetch(product(i, j), 1);
    });
    for (int64_t slab = 0; slab < p.slabs; ++slab, a += slab_step - kSlab) {
      unrolled<Rows>([&](int i) FUSELET_INLINED { __builtin_prefetch(a + i * kTilePitch + kSlab, 0, 2); });
#pragma GCC unroll 4
      for (int d = 0; d < kSlab; ++d, ++a, b += width)
        tile.add([&](int i, int) FUSELET_INLINED { return splat(a[i * kTilePitch]); },
                 [&](int j) FUSELET_INLINED { return load(b + j * lanes); });
    }
    if (p.accumulate)
      tile.each([&](int i, int j, Vec<float>& sum) FUSELET_INLINED { sum += load(product(i, j)); });
    tile.each([&](int i, int j, Vec<float> sum) FUSELET_INLINED { store(product(i, j), sum); });
  }
}

class Winograd final : public Convolution<float> {
 public:
  Winograd(const Correlation& problem, const Transforms& transforms, int threads)
      : problem_(problem), transforms_(transforms), points_(transforms.points * transforms.points) {
    for (const Phase& phase : problem.phases) {
      slabs_ = std::max(slabs_, phases_.emplace_back(problem, phase, transforms).slabs());
      image_tiles_ = std::max(image_tiles_, phases_.back().tiles(1));
    }
    const int64_t columns = round_up(problem.target.channels, kSlab),
                  tiles = image_tiles_ * problem.counts[0];
    const int64_t filters = problem.groups * phases_.size();
    width_ = std::min(kColumns, columns);
    panels_ = ceil_div(columns, width_);

    const bool shared = tiles > 256 || slabs_ * columns < 1024;
    tile_block_ = even_block(tiles, shared ? 24 : 128, 2);
    slab_block_ = even_block(slabs_, shared ? 16 : 4);
    panel_block_ = even_block(panels_, shared ? 32 : 8);
    pieces = filters * ceil_div(panels_, panel_block_);
    if (shared) {
      prepare_tasks = filters * panels_;
      prepared_size = filters * points_ * point_step();
    }
    inputs_size_ = slab_block_ * tile_block_ * kTilePitch;
    products_size_ = ceil_div(panel_block_ * width_, kSlab) * tile_block_ * kTilePitch;
    scratch = inputs_size_ + products_size_ + (shared ? 0 : points_ * local_step());
    efficient_images = ceil_div(tile_block_, image_tiles_);
    cycles =
        filters * tiles * points_ *
        (slabs_ * kSlab * cycles_per_step<float>(columns) + 2.5 * (slabs_ * kSlab + columns) / kLanes<float>);
    (void)threads;
  }

  int64_t units(int64_t images) const override { return ceil_div(images * image_tiles_, tile_block_); }

  void prepare(const Operands<float>& operands, int64_t task) const override {
    const int64_t filter = task / panels_, panel = task % panels_;
    transform_filter(operands, filter, panel, {0, phases_[filter % phases_.size()].slabs()},
                     prepared_filter(operands, filter, panel, 0), point_step());
  }

  void compute(const Operands<float>& operands, int64_t piece, int64_t unit, float* scratch) const override {
    const int64_t blocks = ceil_div(panels_, panel_block_), filter = piece / blocks,
                  group = filter / phases_.size();
    const WinogradPhase& phase = phases_[filter % phases_.size()];
    const Range panels = block_of(panels_, panel_block_, piece % blocks);
    const TileRun tiles = phase.run(operands.images, tile_block_, unit);
    if (tiles.count == 0) return;
    float *const inputs = scratch, *const products = inputs + inputs_size_,
                 *const local = products + products_size_;

    for (int64_t block = 0; block * slab_block_ < phase.slabs(); ++block) {
      const Range slabs = block_of(phase.slabs(), slab_block_, block);
      phase.load_inputs(transforms_, operands.source + group * problem_.source.channels, slabs, tiles,
                        inputs);
      const PointProduct first{inputs, local, products, tiles.count, slabs.size(), block > 0};
      if (prepare_tasks) {
        multiply_points(first, prepared_filter(operands, filter, panels.begin, slabs.begin), point_step(),
                        panels.begin, panels);
        continue;
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        transform_filter(operands, filter, panel, slabs, local, local_step());
        multiply_points(first, local, local_step(), panels.begin, {panel, panel + 1});
      }
    }
    const int64_t column = panels.begin * width_, channel = group * problem_.target.channels + column;
    transforms_.store_outputs(products, tiles, phase.target, operands.target + channel,
                              std::min(panels.size() * width_, problem_.target.channels - column),
                              operands.bias ? operands.bias + channel : nullptr, operands.relu);
  }

 private:
  // The prepared filter is [group, phase][point][panel][slab][16][width]. Points are an odd number of lines
  // apart.
  int64_t panel_step() const { return slabs_ * kSlab * width_; }
  int64_t point_step() const { return panels_ * panel_step() + kSlab; }
  int64_t local_step() const { return slab_block_ * kSlab * width_ + kSlab; }

  float* prepared_filter(const Operands<float>& operands, int64_t filter, int64_t panel, int64_t slab) const {
    return operands.prepared + filter * points_ * point_step() + panel * panel_step() + slab * kSlab * width_;
  }

  void transform_filter(const Operands<float>& operands, int64_t filter, int64_t panel, Range slabs,
                        float* to, int64_t to_step) const {
    const Images &source = problem_.source, &target = problem_.target;
    const float* weights = operands.weights + filter / phases_.size() * problem_.group_weights +
                           panel * width_ * target.weight_stride;
    const int64_t columns = std::min(width_, target.channels - panel * width_), size = kSlab * width_;
    alignas(kCacheLine) float taps[9 * kSlab * kColumns];
    phases_[filter % phases_.size()].for_each_span(slabs, [&](const WinogradPhase::Span& span) {
      for (int64_t c = 0; c < span.channels; c += kSlab, to += size) {
        const int64_t rows = std::min(kSlab, span.channels - c);
        float* tap = taps;
        for (int64_t offset : span.patch.weights) {
          if (offset < 0 || rows * columns < size) std::fill_n(tap, size, 0.f);
          if (offset >= 0)
            pack(weights + offset + (span.channel + c) * source.weight_stride, source.weight_stride,
                 target.weight_stride, rows, columns, tap, width_);
          tap += size;
        }
        transforms_.filter(taps, size, size, to, to_step);
      }
    });
  }

  /// `filter` starts at the first of `panels`, and the products at panel `origin`.
  void multiply_points(const PointProduct& first, const float* filter, int64_t filter_step, int64_t origin,
                       Range panels) const {
    for (int64_t point = 0; point < points_; ++point) {
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        PointProduct p = first;
        p.inputs += point * kSlab;
        p.filter = filter + point * filter_step + (panel - panels.begin) * panel_step();
        const int64_t column = (panel - origin) * width_;
        p.products += column / kSlab * p.tiles * kTilePitch + point * kSlab + column % kSlab;
        const int64_t columns = std::min(width_, problem_.target.channels - panel * width_);
        with_constant<kTileVectors>(ceil_div(columns, kLanes<float>), [&]<int Vectors>() FUSELET_INLINED {
          for_row_tiles<tile_rows(Vectors, kMaxRows)>(
              p.tiles, [&]<int Rows>(int64_t row, int64_t count)
                           FUSELET_INLINED { multiply_tiles<Rows, Vectors>(p, row, count, width_); });
        });
      }
    }
  }

  Correlation problem_;
  const Transforms& transforms_;
  std::vector<WinogradPhase> phases_;
  int64_t points_, slabs_ = 0, image_tiles_ = 0, width_, panels_;
  int64_t tile_block_, slab_block_, panel_block_;
  int64_t inputs_size_, products_size_;
};

}  // namespace

std::unique_ptr<Convolution<float>> make_winograd(const Correlation& problem, const Transforms& transforms,
                                                  int threads) {
  if (!WinogradPhase::applies(problem)) return nullptr;
  return std::make_unique<Winograd>(problem, transforms, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
