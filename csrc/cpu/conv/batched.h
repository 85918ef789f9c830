// Convolutions with few channels, with one image in each lane. No lane then idles, whatever the channels, and
// Winograd's method along the width pays even for one of them. At each point of the transform,
//
//   products[row, tile, k] = sum over (h, c) of inputs[row + h, tile, c] * filter[h, c, k]
//
// where h is a row of taps. Transposed to [column][channel][image], a row of a few images looks to the
// transforms like a row of one image with that many times the channels.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kImages = kLanes<float>;

/// Cuts a problem into bands, which are some rows of outputs of a vector of images, and transforms them.
class Bands {
 public:
  struct Band {
    int64_t image, images;
    Range rows;
  };

  static bool applies(const Correlation& p, const Transforms& transforms) {
    const auto plain = [](const PhaseAxis& a) { return a.stride == 1 && a.step == 1 && a.dilation == 1; };
    if (p.groups > 1 || p.phases.size() != 1 || !std::ranges::all_of(p.phases[0].axes, plain)) return false;
    const Point taps = p.phases[0].all(&PhaseAxis::taps);
    const int64_t row = (taps[kHeight] * p.source.channels + p.target.channels) * p.counts[kWidth];
    return transforms.down.points == 1 && transforms.across.taps == taps[kWidth] && taps[1] == 1 &&
           p.source.size[1] == 1 && p.target.size[1] == 1 && 2 * p.counts[0] > kImages &&
           std::min(p.source.channels, p.target.channels) < kSlab && row * kVectorBytes <= kLevel2Bytes / 4;
  }

  /// With `pads`, the transformed inputs include rows of padding.
  Bands(const Correlation& problem, const Transforms& transforms, int threads, bool pads)
      : problem(problem),
        transforms(transforms),
        height(problem.phases[0].axes[kHeight]),
        tiles(ceil_div(problem.counts[kWidth], transforms.across.outputs())),
        pitch(tile_pitch(transforms.points())),
        depth(height.taps * problem.source.channels),
        terms(round_up(depth * problem.target.channels, kSlab)),
        pads_(pads),
        zeros_(row_size(problem.source) + transforms.points() * problem.source.channels * kImages) {
    const int64_t fitting =
        kLevel2Bytes / 3 / sizeof(float) / (size_of(problem.source, 1) + size_of(problem.target, 1));
    const int64_t shared_out =
        ceil_div(height.count, ceil_div(threads, ceil_div(problem.counts[0], kImages)));
    rows = even_block(height.count, std::min(std::max(fitting, height.taps), shared_out));
    for (int64_t h = 0; h < height.taps; ++h)
      for (int64_t c = 0; c < problem.source.channels; ++c)
        input_offsets.push_back(offset_of(c, input_rows()) + h * tiles * pitch);
  }

  int64_t count(int64_t images) const { return ceil_div(images, kImages) * ceil_div(height.count, rows); }
  Band at(int64_t images, int64_t unit) const {
    const int64_t bands = ceil_div(height.count, rows), image = unit / bands * kImages;
    return {image, std::min<int64_t>(kImages, images - image), block_of(height.count, rows, unit % bands)};
  }

  int64_t input_rows() const {
    const int64_t reached = rows + height.taps - 1;
    return pads_ ? reached : std::min(reached, problem.source.size[kHeight]);
  }
  /// The first of them.
  int64_t top_of(const Band& band) const {
    const int64_t top = height.source_of(band.rows.begin, 0);
    return pads_ ? top : std::clamp<int64_t>(top, 0, problem.source.size[kHeight] - input_rows());
  }
  /// One transposed row.
  static int64_t row_size(const Images& images) {
    return whole_lines<float>((images.strides[kHeight] + kImages) * kImages);
  }
  /// Some transformed rows.
  int64_t size_of(const Images& images, int64_t count) const {
    return ceil_div(images.channels * kImages, kSlab) * count * tiles * pitch;
  }
  /// Where a channel starts among `count` transformed rows.
  int64_t offset_of(uint64_t channel, int64_t count) const {
    return channel * kImages / kSlab * count * tiles * pitch + channel * kImages % kSlab;
  }
  TileRun tiles_of(int64_t count) const { return {{1, 1, count, tiles}, 0, count * tiles, pitch}; }

  /// Of `count` transposed rows, the first of which is row `top` of the tiles.
  static View view_of(const Images& images, int64_t count, int64_t top, int64_t left) {
    const Point size{1, 1, count, images.size[kWidth]};
    return {
        size, dense_strides(size, images.channels * kImages), {0, 0, -top, left}, {1, 1, 1, 1}, {1, 1, 1, 1}};
  }

  static void transpose_in(const float* data, const Images& images, const Band& band, Range rows, float* to) {
    pack(data + band.image * images.strides[0] + rows.begin * images.strides[kHeight], 1, images.strides[0],
         rows.size() * images.strides[kHeight], band.images, to, kImages);
  }

  /// `transposed` has room for `input_rows()`.
  void load_inputs(const float* source, const Band& band, float* transposed, float* to) const {
    const int64_t top = top_of(band), size = problem.source.size[kHeight];
    const Range inside{std::clamp<int64_t>(top, 0, size), std::clamp<int64_t>(top + input_rows(), 0, size)};
    transpose_in(source, problem.source, band, inside, transposed);
    const View view =
        view_of(problem.source, inside.size(), inside.begin - top, problem.phases[0].axes[kWidth].origin);
    transforms.load_inputs(view, transposed, problem.source.channels * kImages, tiles_of(input_rows()),
                           zeros(), to);
  }

  /// Calls `body(offset in the weights, tap along the width, position in [h][c][k])`.
  template <class F>
  void for_each_weight(const F& body) const {
    const Images &source = problem.source, &target = problem.target;
    for (int64_t h = 0; h < height.taps; ++h) {
      for (int64_t w = 0; w < transforms.taps(); ++w) {
        const int64_t tap = problem.phases[0].weight_of({0, 0, h, w});
        for (int64_t c = 0, term = h * source.channels * target.channels; c < source.channels; ++c)
          for (int64_t k = 0; k < target.channels; ++k)
            body(tap + c * source.weight_stride + k * target.weight_stride, w, term++);
      }
    }
  }

  /// For the whole batch, given the cycles of the products at one point of one row.
  double cycles(double products, int threads) const {
    constexpr double kTranspose = 0.3 * kImages, kTransform = 2.6;
    const auto moves = [&](const Images& images) {
      return 100 + images.strides[kHeight] * kTranspose +
             tiles * transforms.points() * images.channels * kTransform;
    };
    const double band = input_rows() * moves(problem.source) +
                        rows * (moves(problem.target) + transforms.points() * products);
    return round_up(count(problem.counts[0]), threads) * band + 3.0 * terms * transforms.points();
  }

  const float* zeros() const { return zeros_.data(); }

  const Correlation problem;
  const Transforms& transforms;
  const PhaseAxis height;
  const int64_t tiles;                 ///< In a row.
  const int64_t pitch;                 ///< Of the transformed tiles.
  const int64_t depth;                 ///< The pairs (h, c).
  const int64_t terms;                 ///< The room for a filter at one tap or point.
  int64_t rows;                        ///< Of a band.
  std::vector<int64_t> input_offsets;  ///< For each (h, c).

 private:
  bool pads_;
  std::vector<float> zeros_;
};

}  // namespace fl::cpu::FUSELET_ISA
