// Winograd's method for the forward pass and the input gradient. At each point of the transform,
//
//   products[tile, k] = sum over c of inputs[tile, c] * filter[c, k]
//
// A task takes a block of tiles through the input transform, these products and the output transform while
// the block is in cache. The filter is transformed beforehand if many blocks will read it. Otherwise, as on
// small maps with many channels, each task transforms the part that it is about to use.
#include <cmath>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/winograd_products.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int64_t kColumns = kTileColumns<float>;

class Winograd final : public Convolution<float> {
 public:
  Winograd(const Correlation& problem, const Transforms& transforms, int threads)
      : problem_(problem), transforms_(transforms), points_(transforms.points()) {
    for (const Phase& phase : problem.phases) {
      slabs_ = std::max(slabs_, phases_.emplace_back(problem, phase, transforms, kTilePitch).slabs());
      image_tiles_ = std::max(image_tiles_, phases_.back().tiles(1));
      patches_ += 1.0 * phases_.back().patches() / problem.phases.size();
      live_share_ += phases_.back().live_share() / problem.phases.size();
    }
    width_ = std::min(kColumns, round_up(problem.target.channels, kSlab));
    panels_ = ceil_div(problem.target.channels, width_);
    choose_blocks(threads);
    pieces = filters() * ceil_div(panels_, blocks_.panels);
    if (blocks_.prepared || problem.fixed_filter) {
      prepare_tasks = filters() * panels_;
      prepared_size = filters() * (blocks_.prepared ? points_ * point_step()
                                                    : transforms.taps() * panels_ * panel_step());
      form = problem.form(blocks_.prepared ? Layout::Winograd : Layout::WinogradTaps,
                          &transforms - kTransforms.data());
    }
    const int64_t slab_size = blocks_.tiles * kTilePitch;
    const int64_t products_size = ceil_div(blocks_.panels * width_, kSlab) * slab_size;
    // If one sweep over the points does it all, each point's products replace the inputs of the point before.
    const bool in_place = blocks_.prepared && blocks_.slabs == slabs_ &&
                          round_up(problem.target.channels, kLanes<float>) % width_ == 0;
    inputs_at_ = in_place ? kSlab : products_size;
    filter_at_ = std::max(products_size, inputs_at_ + blocks_.slabs * slab_size);
    scratch = filter_at_ + (blocks_.prepared ? 0 : points_ * local_step());
    efficient_images = ceil_div(std::min<int64_t>(blocks_.tiles, 24), image_tiles_);
    fetches_ahead = blocks_.prepared && pieces == 1 && blocks_.slabs == slabs_;
  }

  int64_t units(int64_t images) const override { return ceil_div(images * image_tiles_, blocks_.tiles); }

  void prepare(const Operands<float>& operands, int64_t task) const override {
    const int64_t filter = task / panels_, panel = task % panels_;
    const Range slabs{0, phases_[filter % phases_.size()].slabs()};
    if (blocks_.prepared)
      return transform_filter(operands, filter, panel, slabs, prepared_filter(operands, filter, panel, 0),
                              point_step());
    for (int64_t slab = 0; slab < slabs.end; ++slab)
      pack_taps(operands, filter, panel, slab, prepared_taps(operands, filter, panel, slab));
  }

  void compute(const Operands<float>& operands, int64_t piece, int64_t unit, float* scratch) const override {
    const int64_t blocks = ceil_div(panels_, blocks_.panels), filter = piece / blocks;
    const int64_t group = filter / phases_.size();
    const WinogradPhase& phase = phases_[filter % phases_.size()];
    const Range panels = block_of(panels_, blocks_.panels, piece % blocks);
    const TileRun tiles = phase.run(operands.images, blocks_.tiles, unit);
    if (tiles.count == 0) return;
    const int64_t column = panels.begin * width_;
    const int64_t columns = std::min(panels.size() * width_, problem_.target.channels - column);
    float* const products = scratch;
    float* const inputs = scratch + inputs_at_;
    float* const local = scratch + filter_at_;

    for (int64_t block = 0; block * blocks_.slabs < phase.slabs(); ++block) {
      if (block > 0) check_interrupt();
      const Range slabs = block_of(phase.slabs(), blocks_.slabs, block);
      phase.load_inputs(transforms_, operands.source + group * problem_.source.channels, slabs, tiles,
                        inputs);
      Prefetcher ahead;
      Products p{.inputs = inputs,
                 .filter = local,
                 .products = products,
                 .points = points_,
                 .tiles = tiles.count,
                 .slabs = slabs,
                 .depths = phase.depths(),
                 .live_slabs = phase.live_slabs(),
                 .width = width_,
                 .point_step = local_step(),
                 .panel_step = panel_step(),
                 .accumulate = block > 0,
                 .ahead = &ahead};
      const int64_t steps = points_ * ceil_div(tiles.count, tile_rows(width_ / kLanes<float>, kProductRows));
      if (blocks_.prepared) {
        p.filter = prepared_filter(operands, filter, panels.begin, slabs.begin);
        p.point_step = point_step();
        if (pieces == 1) {
          const TileRun next = phase.run(operands.images, blocks_.tiles, unit + 1);
          fetch_tiles(ahead, operands.target, problem_.target, operands.images, tiles);
          fetch_tiles(ahead, operands.source, problem_.source, operands.images, next);
          ahead.add(operands.upcoming);
          ahead.spread_over(steps * panels_);
        }
        multiply_columns(p, columns);
        continue;
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel, p.column += width_) {
        transform_filter(operands, filter, panel, slabs, local, local_step());
        ahead = {};
        if (panel + 1 < panels.end)
          fetch_taps(ahead, operands, filter, panel + 1, slabs);
        else
          fetch_taps(ahead, operands, filter, panels.begin,
                     block_of(phase.slabs(), blocks_.slabs, block + 1));
        ahead.spread_over(steps);
        multiply_columns(p, std::min(width_, columns - p.column));
      }
    }
    const int64_t channel = group * problem_.target.channels + column;
    transforms_.store_outputs(products, tiles, phase.target, operands.target + channel, columns,
                              operands.ending.from(channel, channel));
  }

 private:
  /// How much of the work a task holds at once.
  struct Blocks {
    bool prepared;
    int64_t tiles, slabs, panels;
  };

  int64_t filters() const { return problem_.groups * phases_.size(); }
  int64_t all_tiles() const { return image_tiles_ * problem_.counts[0]; }

  double estimate(const Blocks& blocks, int threads) const {
    const int64_t channels = problem_.source.channels,
                  columns =
                      std::min(blocks.panels * width_, round_up(problem_.target.channels, kLanes<float>));
    const double depth = patches_ * channels, slabs = patches_ * ceil_div(channels, kSlab);
    const int64_t filter_size = filters() * points_ * depth * panels_ * width_;
    const int64_t filter_bytes = filter_size * sizeof(float);
    const int64_t tile_bytes = std::max(blocks.slabs * kSlab, columns) * points_ * sizeof(float);
    const double ragged = channels % kSlab != 0 ? 2 * patches_ : 0;
    const double product = (live_share_ * (depth + ragged) + 4 * std::ceil(slabs / blocks.slabs)) *
                           cycles_per_step<float>(columns);
    // A prepared filter has to be fetched if it is larger than L2, and from memory if it is huge.
    const double fetch = filter_bytes < kLevel2Bytes / 2 ? 0 : filter_bytes < (8 << 20) ? 0.05 : 0.25;
    const double weights = transforms_.cycles(columns) * depth *
                           (blocks.prepared         ? fetch
                            : problem_.fixed_filter ? 0.7
                                                    : 1.1);
    // Transforms slow down once the block spills from L2.
    const double spill = blocks.tiles * tile_bytes > kLevel2Bytes ? 1.5 : 1;
    const double pixels = spill * (patches_ * transforms_.cycles(channels) + transforms_.cycles(columns));
    const double task =
        points_ * ((std::max<int64_t>(blocks.tiles, 4) + 0.3) * product + blocks.tiles * pixels + weights);
    const int64_t tasks = ceil_div(all_tiles(), blocks.tiles) * filters() * ceil_div(panels_, blocks.panels);
    const double preparation =
        blocks.prepared ? problem_.cycles_to_prepare(transforms_.cycles(filter_size) * (1.5 + 8 * fetch),
                                                     filter_bytes * live_share_)
                        : problem_.cycles_to_prepare(0, filter_bytes / points_ * transforms_.taps() / 2);
    return 1.07 * round_up(tasks, threads) * task + preparation;
  }

  /// A block that leaves most of L2 to the filter. Servers with the widest vectors have a slow L3, so a
  /// filter that comes from there has to serve more tiles.
  int64_t cached_tiles() const {
    const int64_t columns = panels_ * width_;
    const int64_t filter_bytes = points_ * slabs_ * kSlab * columns * sizeof(float);
    if (kVectorBytes == 64 && filter_bytes > kLevel2Bytes / 2) return 48;
    const int64_t tile_bytes = std::max(slabs_ * kSlab, columns) * points_ * sizeof(float);
    return std::clamp<int64_t>(kLevel2Bytes / 4 / tile_bytes / 12 * 12, 12, 24);
  }

  /// Each panel reads the inputs again, so two slabs win if that keeps them in L2 and four would not.
  int64_t unprepared_slabs(int64_t tiles) const {
    const int64_t fitting = kLevel2Bytes * 5 / 8 / (tiles * points_ * kCacheLine);
    return fitting == 2 || fitting == 3 ? 2 : 4;
  }

  void choose_blocks(int threads) {
    cycles = __builtin_inf();
    for (bool prepared : {true, false}) {
      const int64_t most_tiles = prepared ? cached_tiles() : 132;
      for (int64_t tiles = most_tiles; tiles >= 6; tiles /= 2) {
        for (int64_t panels = (prepared ? 512 : 256) / width_; panels > 0; panels /= 2) {
          const int64_t block = std::min(all_tiles(), even_block(all_tiles(), tiles, 6));
          const Blocks blocks{prepared, block, even_block(slabs_, prepared ? 16 : unprepared_slabs(block)),
                              even_block(panels_, panels)};
          // Smaller blocks have to win clearly.
          if (const double estimated = estimate(blocks, threads); estimated < 0.98 * cycles)
            cycles = estimated, blocks_ = blocks;
        }
      }
    }
  }

  // The prepared filter is [group, phase][point][panel][slab][16][width]. Points are an odd number of lines
  // apart.
  int64_t panel_step() const { return slabs_ * kSlab * width_; }
  int64_t point_step() const { return panels_ * panel_step() + kSlab; }
  int64_t local_step() const { return blocks_.slabs * kSlab * width_ + kSlab; }

  float* prepared_filter(const Operands<float>& operands, int64_t filter, int64_t panel, int64_t slab) const {
    return operands.prepared + filter * points_ * point_step() + panel * panel_step() + slab * kSlab * width_;
  }

  // A fixed filter that is transformed as it is needed is kept packed, as [group,
  // phase][panel][slab][tap][16][width].
  float* prepared_taps(const Operands<float>& operands, int64_t filter, int64_t panel, int64_t slab) const {
    return operands.prepared +
           ((filter * panels_ + panel) * slabs_ + slab) * transforms_.taps() * kSlab * width_;
  }
  bool keeps_taps() const { return !blocks_.prepared && prepare_tasks > 0; }

  const float* group_weights(const Operands<float>& operands, int64_t filter) const {
    return operands.weights + filter / phases_.size() * problem_.group_weights;
  }

  void fetch_taps(Prefetcher& ahead, const Operands<float>& operands, int64_t filter, int64_t panel,
                  Range slabs) const {
    if (slabs.size() <= 0) return;
    if (keeps_taps())
      return ahead.add(prepared_taps(operands, filter, panel, slabs.begin), 1,
                       slabs.size() * transforms_.taps() * kSlab * width_);
    const int64_t first = slabs.begin % ceil_div(problem_.source.channels, kSlab) * kSlab;
    problem_.fetch_weights(ahead, group_weights(operands, filter),
                           {first, std::min(first + slabs.size() * kSlab, problem_.source.channels)},
                           block_of(problem_.target.channels, width_, panel));
  }

  void pack_taps(const Operands<float>& operands, int64_t filter, int64_t panel, int64_t slab,
                 float* to) const {
    const Images &source = problem_.source, &target = problem_.target;
    const int64_t columns = std::min(width_, target.channels - panel * width_), size = kSlab * width_;
    phases_[filter % phases_.size()].for_each_span({slab, slab + 1}, [&](const WinogradPhase::Span& span) {
      const float* weights = group_weights(operands, filter) + panel * width_ * target.weight_stride +
                             span.channel * source.weight_stride;
      for (int64_t offset : span.patch.weights) {
        if (offset < 0)
          std::fill_n(to, span.channels * width_, 0.f);
        else
          pack(weights + offset, source.weight_stride, target.weight_stride, span.channels, columns, to,
               width_);
        to += size;
      }
    });
  }

  void transform_filter(const Operands<float>& operands, int64_t filter, int64_t panel, Range slabs,
                        float* to, int64_t to_step) const {
    const int64_t size = kSlab * width_;
    const uint8_t* const depths = phases_[filter % phases_.size()].depths();
    alignas(kCacheLine) float packed[kMostTaps * kSlab * kColumns];
    for (int64_t slab = slabs.begin; slab < slabs.end; ++slab, to += size) {
      if (!keeps_taps()) pack_taps(operands, filter, panel, slab, packed);
      transforms_.filter(keeps_taps() ? prepared_taps(operands, filter, panel, slab) : packed, size,
                         depths[slab] * width_, to, to_step);
    }
  }

  Correlation problem_;
  const Transforms& transforms_;
  std::vector<WinogradPhase> phases_;
  int64_t points_, slabs_ = 0, image_tiles_ = 0, width_, panels_;
  double patches_ = 0, live_share_ = 0;  ///< Of the average phase.
  Blocks blocks_{};
  int64_t inputs_at_, filter_at_;  ///< In scratch memory.
};

}  // namespace

std::unique_ptr<Convolution<float>> make_winograd(const Correlation& problem, const Transforms& transforms,
                                                  int threads) {
  const std::optional<Correlation> adapted = WinogradPhase::adapt(problem, transforms);
  return adapted ? std::make_unique<Winograd>(*adapted, transforms, threads) : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
