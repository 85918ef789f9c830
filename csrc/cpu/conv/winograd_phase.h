// One phase of a correlation, as a sum of small unit-stride correlations that Winograd's method can do.
//
// The taps that are equal modulo the stride read one sub-sampled image with no stride. They are taken a few
// at a time, and each such patch of the filter counts as a further set of input channels. A 3x3 filter is one
// patch, a 4x4 filter with stride 2 is four of 2x2, and a 3x3x3 filter is three of 3x3.
//
// The last point along an axis sees only the last tap. A patch that is short of that tap is zero there, and
// is left out: a 3x3 filter with stride 2 takes 25 + 20 + 20 + 16 products for 4x4 outputs.
#pragma once

#include "cpu/conv/winograd_transforms.h"

namespace fl::cpu::FUSELET_ISA {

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

  /// The problem in the form that suits some transforms, unless they stand no chance with it.
  static std::optional<Correlation> adapt(const Correlation& problem, const Transforms& transforms);

  WinogradPhase(const Correlation& problem, const Phase& phase, const Transforms& transforms, int64_t pitch);

  /// Over all patches.
  int64_t slabs() const { return depths_.size(); }
  /// The channels in each slab.
  const uint8_t* depths() const { return depths_.data(); }
  /// For each point, the slabs whose filter is not zero there.
  const Range* live_slabs() const { return live_slabs_.data(); }
  /// The share of all slabs that are live at a point, on average.
  double live_share() const;
  int64_t patches() const { return patches_.size(); }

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
  struct alignas(kVectorBytes) Zeros {
    float lanes[kLanes<float>];
  };

  void list_patches(const Correlation& problem, const Phase& phase, const Transforms& transforms);
  void find_live_slabs(const Transforms& transforms);

  int64_t channels_, pitch_;
  Point extents_;
  std::vector<Patch> patches_;
  std::vector<uint8_t> depths_;
  std::vector<Range> live_slabs_;
  std::vector<Zeros> zeros_;
};

/// Queues about the pixels of some tiles.
void fetch_tiles(Prefetcher& ahead, const float* data, const Images& layout, int64_t images,
                 const TileRun& tiles);

}  // namespace fl::cpu::FUSELET_ISA
