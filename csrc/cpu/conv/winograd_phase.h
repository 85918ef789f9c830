// One phase of a correlation, as a sum of small unit-stride correlations that Winograd's method can do.
//
// The taps that are equal modulo the stride read one sub-sampled image with no stride. They are taken a few
// at a time, and each such patch of the filter counts as a further set of input channels. A 3x3 filter is one
// patch, a 4x4 filter with stride 2 is four of 2x2, and a 3x3x3 filter is three of 3x3.
#pragma once

#include "cpu/conv/winograd_transforms.h"
#include "cpu/matmul/tile.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {

/// Brings pixels into L2 a few lines at a time while the products keep the core busy. Otherwise the
/// transforms would wait for memory, and memory for the products.
class Lookahead {
 public:
  Lookahead() = default;

  /// Covers the pixels of some tiles in `steps` calls. Tiles are taken to advance through the images evenly,
  /// and a lead of one row of tiles makes up for the difference.
  Lookahead(const float* data, const Images& layout, int64_t images, const TileRun& tiles, int64_t steps) {
    const int64_t image = layout.strides[0],
                  per_tile = image / (tiles.extents[1] * tiles.extents[2] * tiles.extents[3]);
    const int64_t first = (tiles.first + tiles.extents[kWidth]) * per_tile;
    next_ = data + std::min(first, images * image);
    end_ = data + std::min(first + tiles.count * per_tile, images * image);
    step_ = kSlab * ceil_div(end_ - next_, steps * kSlab);
  }

  FUSELET_INLINE void step() {
    for (const float* end = std::min(next_ + step_, end_); next_ < end; next_ += kSlab)
      __builtin_prefetch(next_, 0, 2);
  }

 private:
  const float *next_ = nullptr, *end_ = nullptr;
  int64_t step_ = 0;
};

class WinogradPhase {
 public:
  struct Patch {
    View source;
    /// The offset of each tap's weights, in row-major order. It is negative past the edge of the filter.
    std::vector<int64_t> weights;
  };

  /// A run of slabs of one patch.
  struct Span {
    const Patch& patch;
    int64_t slab;  ///< Counted from the first one asked for.
    int64_t channel, channels;
  };

  static bool applies(const Correlation& problem) {
    const auto plain = [](const Phase& phase) {
      const auto modest = [](const PhaseAxis& a) {
        return std::max(a.stride, a.step) <= 4 && (a.dilation == 1 || a.dilation < a.count);
      };
      return modest(phase.axes[kHeight]) && modest(phase.axes[kWidth]) &&
             phase.axes[kHeight].taps * phase.axes[kWidth].taps > 1;
    };
    return !problem.has_gaps && std::min(problem.source.channels, problem.target.channels) >= kSlab / 2 &&
           std::ranges::all_of(problem.phases, plain);
  }

  WinogradPhase(const Correlation& problem, const Phase& phase, const Transforms& transforms, int64_t pitch)
      : target{problem.target.size, problem.target.strides, phase.all(&PhaseAxis::first),
               phase.all(&PhaseAxis::step), phase.all(&PhaseAxis::dilation)},
        channels_(problem.source.channels),
        pitch_(pitch),
        extents_(phase.all(&PhaseAxis::count)) {
    const int size = transforms.taps;
    const auto& [batch, depth, height, width] = phase.axes;
    for (int axis : {kHeight, kWidth}) extents_[axis] = tiles_along(phase.axes[axis], transforms.outputs);
    const auto starts_patch = [&](const PhaseAxis& a, int64_t tap) { return tap / a.stride % size == 0; };
    for_each_row({depth.taps, height.taps, width.taps, 1}, [&](const Point& first) {
      const auto [d, h, w, unused] = first;
      if (!starts_patch(height, h) || !starts_patch(width, w)) return;
      const Point origin{0, depth.origin + d * depth.dilation, height.origin + h * height.dilation,
                         width.origin + w * width.dilation};
      Patch& patch = patches_.emplace_back(View{problem.source.size, problem.source.strides, origin,
                                                phase.all(&PhaseAxis::stride), target.spacing});
      for (int i = 0; i < size * size; ++i) {
        const Point tap{0, d, h + i / size * height.stride, w + i % size * width.stride};
        patch.weights.push_back(tap[kHeight] < height.taps && tap[kWidth] < width.taps ? phase.weight_of(tap)
                                                                                       : -1);
      }
    });
    const int64_t row =
        std::max(width.stride * problem.source.strides[kWidth], width.step * problem.target.strides[kWidth]);
    zeros_.resize((transforms.points + 1) * width.dilation * row / kLanes<float> + 1);
  }

  /// Over all patches.
  int64_t slabs() const { return patches_.size() * ceil_div(channels_, kSlab); }
  int64_t tiles(int64_t images) const { return images * extents_[1] * extents_[2] * extents_[3]; }
  const float* zeros() const { return reinterpret_cast<const float*>(zeros_.data()); }

  /// One of the runs of at most `block` tiles. It is empty past the last.
  TileRun run(int64_t images, int64_t block, int64_t index) const {
    return {extents_, index * block, std::clamp<int64_t>(tiles(images) - index * block, 0, block), pitch_};
  }

  template <class F>
  void for_each_span(Range slabs, const F& body) const {
    const int64_t each = ceil_div(channels_, kSlab);
    for (int64_t slab = slabs.begin; slab < slabs.end;) {
      const int64_t channel = slab % each * kSlab, count = std::min(slabs.end - slab, each - slab % each);
      body(Span{patches_[slab / each], slab - slabs.begin, channel,
                std::min(count * kSlab, channels_ - channel)});
      slab += count;
    }
  }

  void load_inputs(const Transforms& transforms, const float* source, Range slabs, const TileRun& tiles,
                   float* to) const {
    for_each_span(slabs, [&](const Span& span) {
      transforms.load_inputs(span.patch.source, source + span.channel, span.channels, tiles, zeros(),
                             to + span.slab * tiles.count * pitch_);
    });
  }

  View target;

 private:
  static int64_t tiles_along(const PhaseAxis& a, int outputs) {
    const int64_t cycle = outputs * a.dilation;
    return a.count / cycle * a.dilation + std::min(a.count % cycle, a.dilation);
  }

  struct alignas(kVectorBytes) Zeros {
    float lanes[kLanes<float>];
  };

  int64_t channels_, pitch_;
  Point extents_;
  std::vector<Patch> patches_;
  std::vector<Zeros> zeros_;
};

/// Block `index` of those of size `block` that cover `count`.
constexpr Range block_of(int64_t count, int64_t block, int64_t index) {
  return {index * block, std::min((index + 1) * block, count)};
}

}  // namespace fl::cpu::FUSELET_ISA
