#include "cpu/conv/winograd_phase.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// The most taps of any phase that read one sub-sampled image along an axis.
int64_t longest_run(const Correlation& problem, int axis) {
  int64_t longest = 0;
  for (const Phase& phase : problem.phases)
    longest = std::max(longest, ceil_div(phase.axes[axis].taps, phase.axes[axis].stride));
  return longest;
}

int64_t tiles_along(const PhaseAxis& a, int outputs) {
  const int64_t cycle = outputs * a.dilation;
  return a.count / cycle * a.dilation + std::min(a.count % cycle, a.dilation);
}

}  // namespace

std::optional<Correlation> WinogradPhase::adapt(const Correlation& problem, const Transforms& transforms) {
  const auto modest = [](const Phase& phase) {
    return std::ranges::all_of(std::span(phase.axes).subspan(kHeight), [](const PhaseAxis& a) {
      return std::max(a.stride, a.step) <= 4 && (a.dilation == 1 || a.dilation < a.count);
    });
  };
  if (problem.has_gaps || problem.source.channels < 3 || problem.target.channels < kSlab / 2 ||
      !std::ranges::all_of(problem.phases, modest))
    return {};
  const int64_t down = longest_run(problem, kHeight), across = longest_run(problem, kWidth);
  if (transforms.down.points > 1)
    return std::min(down, across) >= std::max(transforms.down.taps - 1, 2) ? std::optional(problem)
                                                                           : std::nullopt;
  if (std::max(down, across) < std::max(transforms.across.taps - 1, 2)) return {};
  return down > across ? problem.turned() : problem;
}

WinogradPhase::WinogradPhase(const Correlation& problem, const Phase& phase, const Transforms& transforms,
                             int64_t pitch)
    : target{problem.target.size, problem.target.strides, phase.all(&PhaseAxis::first),
             phase.all(&PhaseAxis::step), phase.all(&PhaseAxis::dilation)},
      channels_(problem.source.channels),
      pitch_(pitch),
      extents_(phase.all(&PhaseAxis::count)) {
  const PhaseAxis& width = phase.axes[kWidth];
  extents_[kHeight] = tiles_along(phase.axes[kHeight], transforms.down.outputs());
  extents_[kWidth] = tiles_along(width, transforms.across.outputs());
  list_patches(problem, phase, transforms);
  find_live_slabs(transforms);
  for (size_t patch = 0; patch < patches_.size(); ++patch)
    for (int64_t c = 0; c < channels_; c += kSlab) depths_.push_back(std::min(kSlab, channels_ - c));
  const int64_t row =
      std::max(width.stride * problem.source.strides[kWidth], width.step * problem.target.strides[kWidth]);
  zeros_.resize((transforms.across.points + 1) * width.dilation * row / kLanes<float> + 1);
}

void WinogradPhase::list_patches(const Correlation& problem, const Phase& phase,
                                 const Transforms& transforms) {
  const auto& [batch, depth, height, width] = phase.axes;
  const int rows = transforms.down.taps, columns = transforms.across.taps;
  for_each_row({depth.taps, height.taps, width.taps, 1}, [&](const Point& first) {
    const auto [d, h, w, unused] = first;
    if (h / height.stride % rows != 0 || w / width.stride % columns != 0) return;
    const Point origin{0, depth.source_of(0, d), height.source_of(0, h), width.source_of(0, w)};
    Patch& patch = patches_.emplace_back(View{problem.source.size, problem.source.strides, origin,
                                              phase.all(&PhaseAxis::stride), target.spacing});
    for (int i = 0; i < rows * columns; ++i) {
      const Point tap{0, d, h + i / columns * height.stride, w + i % columns * width.stride};
      patch.weights.push_back(tap[kHeight] < height.taps && tap[kWidth] < width.taps ? phase.weight_of(tap)
                                                                                     : -1);
    }
  });
}

void WinogradPhase::find_live_slabs(const Transforms& transforms) {
  // In this order, the patches that reach any point are neighbours.
  enum Kind { Low, Whole, Narrow, LowAndNarrow };
  const auto kind_of = [&](const Patch& patch) {
    const bool low = patch.weights[transforms.taps() - transforms.across.taps] < 0,
               narrow = patch.weights[transforms.across.taps - 1] < 0;
    return low ? narrow ? LowAndNarrow : Low : narrow ? Narrow : Whole;
  };
  std::ranges::stable_sort(patches_, {}, kind_of);
  const auto start = [&](Kind kind) {
    return (std::ranges::lower_bound(patches_, kind, {}, kind_of) - patches_.begin()) *
           ceil_div(channels_, kSlab);
  };
  const int64_t all = patches_.size() * ceil_div(channels_, kSlab);
  for (int point = 0; point < transforms.points(); ++point) {
    const bool last_row = point >= transforms.points() - transforms.across.points,
               last_column = (point + 1) % transforms.across.points == 0;
    live_slabs_.push_back({last_row ? start(Whole) : 0, last_column ? start(Narrow)
                                                        : last_row  ? start(LowAndNarrow)
                                                                    : all});
  }
}

double WinogradPhase::live_share() const {
  double live = 0;
  for (Range range : live_slabs_) live += range.size();
  return live / (live_slabs_.size() * slabs());
}

void fetch_tiles(Prefetcher& ahead, const float* data, const Images& layout, int64_t images,
                 const TileRun& tiles) {
  // Tiles are taken to advance through the images evenly. A lead of one row of them makes up for the
  // difference.
  const int64_t image = layout.strides[0], rows = tiles.extents[1] * tiles.extents[kHeight];
  const int64_t lead = rows > 1 ? tiles.extents[kWidth] : 0;
  const auto offset_of = [&](int64_t tile) {
    return std::min<int64_t>(1.0 * (tile + lead) * image / (rows * tiles.extents[kWidth]), images * image);
  };
  const int64_t first = offset_of(tiles.first);
  ahead.add(data + first, 1, offset_of(tiles.first + tiles.count) - first);
}

}  // namespace fl::cpu::FUSELET_ISA
