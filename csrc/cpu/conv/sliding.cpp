// Depthwise convolution of row-major images, which reads the planes where they lie.
//
// A strip is 8 output rows, and a tile one vector of each. A column of the filter slides down the tile, so
// each source row is loaded once for all of its taps. Rows of padding are a row of zeros, and columns are
// masked.
#include "cpu/conv/row_major.h"
#include "cpu/conv/strides.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>, kRows = 8, kMostTaps = 7, kLongestStride = 2;
constexpr int kMostSourceRows = (kRows - 1) * kLongestStride + kMostTaps;
/// A tile reads this far outside a row at most.
constexpr int64_t kMargin = 16;

class Sliding final : public Convolution<float> {
 public:
  Sliding(const Correlation& problem, int threads)
      : problem_(problem),
        phase_(problem.phases[0]),
        strips_{problem.counts[0], problem.target.strides[kWidth], problem.counts[1],
                ceil_div(problem.counts[kHeight], kRows)},
        row_size_(whole_lines<float>(problem.source.size[kWidth] + 2 * kMargin)) {
    const auto& [batch, depth, height, width] = phase_.axes;
    const int64_t rows = (kRows - 1) * height.stride + height.taps;
    const double column = std::max(0.55 * kRows * height.taps, 0.8 * rows * height.stride) + 3;
    const double each =
        60 + 3 * rows * depth.taps + ceil_div(width.count, kStep) * (16 + depth.taps * width.taps * column);
    strips_in_unit_ = items_in_task(each, volume(strips_), 1, threads);
    scratch = 2 * row_size_;
    cycles = with_idling(each * volume(strips_), units(batch.count), threads);
  }

  static bool applies(const Correlation& problem) {
    if (problem.source.channels > 1 || volume(problem.steps) > 1) return false;
    const auto& [batch, depth, height, width] = problem.phases[0].axes;
    const int64_t inputs = problem.source.size[kWidth];
    return height.taps % 2 && height.taps > 1 && std::max({depth.taps, height.taps}) <= kMostTaps &&
           height.dilation == 1 && height.stride == width.stride && width.stride <= kLongestStride &&
           width.count >= kStep && -width.origin <= std::min(kMargin, inputs) &&
           width.source_of(width.count, width.taps - 1) <= inputs + kMargin;
  }

  int64_t units(int64_t) const override { return ceil_div(volume(strips_), strips_in_unit_); }
  void prepare(const Operands<float>&, int64_t) const override {}

  void compute(const Operands<float>& operands, int64_t, int64_t unit, float* memory) const override {
    const auto& [batch, depth, height, width] = phase_.axes;
    const Point &size = problem_.source.size, &counts = problem_.counts;
    // Nothing may be read ahead of the tensor, so its first row has a copy with margins.
    float *const zeros = memory + kMargin, *const first_row = zeros + row_size_;
    std::fill_n(memory, row_size_, 0.f);
    std::copy_n(operands.source, size[kWidth], first_row);

    const Range strips = block_of(volume(strips_), strips_in_unit_, unit);
    const int64_t source_rows = (kRows - 1) * height.stride + height.taps;
    for (int64_t index = strips.begin; index < strips.end; ++index) {
      const auto [image, channel, d, block] = position_of(index, strips_);
      const int64_t plane = image * problem_.groups + channel / problem_.target.channels;
      Strip strip;
      strip.layers = 0;
      for (int64_t tap = 0; tap < depth.taps; ++tap) {
        const int64_t z = depth.source_of(d, tap);
        if (z < 0 || z >= size[1]) continue;
        Layer& layer = strip.layer[strip.layers++];
        layer.weights = operands.weights + channel / problem_.target.channels * problem_.group_weights +
                        channel % problem_.target.channels * problem_.target.weight_stride +
                        phase_.weight_of({0, tap, 0, 0});
        for (int64_t i = 0, y = height.source_of(block * kRows, 0); i < source_rows; ++i, ++y) {
          const int64_t row = (plane * size[1] + z) * size[kHeight] + y;
          layer.rows[i] = y < 0 || y >= size[kHeight] ? zeros
                          : row == 0                  ? first_row
                                                      : operands.source + row * size[kWidth];
        }
      }
      const int64_t first =
          (((image * strips_[1] + channel) * counts[1] + d) * counts[kHeight] + block * kRows) * width.count;
      strip.target = operands.target + first;
      strip.rows = std::min<int64_t>(kRows, height.count - block * kRows);
      with_constant<kLongestStride>(width.stride, [&]<int Stride>() {
        with_constant<kMostTaps / 2>(height.taps / 2, [&]<int Half>() { run<Stride, 2 * Half + 1>(strip); });
      });
      if (!operands.ending.is_plain()) finish_plane(operands, first, strip.rows * width.count, channel);
    }
  }

 private:
  /// What one tap in depth reads.
  struct Layer {
    const float *weights, *rows[kMostSourceRows];
  };
  struct Strip {
    Layer layer[kMostTaps];
    int layers, rows;
    float* target;
  };

  /// Adds some neighbouring columns of the filter, from `w` on, which share their loads.
  template <int Stride, int Taps, int Columns>
  FUSELET_INLINE void slide(Tile<float, kRows, 1>& tile, const Layer* layer, int64_t w,
                            int64_t column) const {
    const int64_t tap_step = phase_.axes[kHeight].weight_step, column_step = phase_.axes[kWidth].weight_step;
    const auto lanes = pick_every<Stride>([](int i) { return lane_indices<uint32_t>() + i * kStep; });
    MaskOf<V> inside[Columns];
    V weights[Columns][Taps];
    unrolled<Columns>([&](int j) FUSELET_INLINED {
      inside[j] = lanes + uint32_t(column + j) < uint32_t(problem_.source.size[kWidth]);
      unrolled<Taps>([&](int tap) FUSELET_INLINED {
        weights[j][tap] = splat(layer->weights[(w + j) * column_step + tap * tap_step]);
      });
    });
    unrolled<(kRows - 1) * Stride + Taps>([&](int i) FUSELET_INLINED {
      const float* const from = opaque(layer)->rows[i] + column;
      V loaded[Stride];
      unrolled<Stride>([&](int k) FUSELET_INLINED { loaded[k] = opaque(load(from + k * kStep)); });
      const auto vector = [&](int k) FUSELET_INLINED { return loaded[k]; };
      unrolled<Columns>([&](int j) FUSELET_INLINED {
        const V picked = j == 0 ? pick_every<Stride>(vector) : pick_every<Stride, 1>(vector);
        const V pixels = (V)((MaskOf<V>)picked & inside[j]);
        unrolled<Taps>([&](int tap) FUSELET_INLINED {
          const int row = (i - tap) / Stride;
          if (i >= tap && (i - tap) % Stride == 0 && row < kRows)
            tile.sums[row][0] = multiply_add(pixels, weights[j][tap], tile.sums[row][0]);
        });
      });
    });
  }

  template <int Stride, int Taps>
  [[gnu::noinline]] void run(const Strip& strip) const {
    // Two columns' weights have to fit in registers.
    constexpr bool pairs = Stride == 2 && kRows + 2 * Taps + 6 <= kVectorRegisters;
    const PhaseAxis width = phase_.axes[kWidth];
    for (int64_t next = 0; next < width.count; next += kStep) {
      const int64_t first = std::min(next, width.count - kStep);
      Tile<float, kRows, 1> tile{};
      for (const Layer* layer = strip.layer; layer < strip.layer + strip.layers; ++layer) {
        int64_t w = 0;
        if constexpr (pairs)
          for (; width.dilation == 1 && w + 1 < width.taps; w += 2)
            slide<Stride, Taps, 2>(tile, layer, w, width.source_of(first, w));
        for (; w < width.taps; ++w) slide<Stride, Taps, 1>(tile, layer, w, width.source_of(first, w));
      }
      float* to = strip.target + first;
      tile.each([&](int i, int, V sum) FUSELET_INLINED {
        if (i < strip.rows) store(to, in_order<Stride>(sum)), to += width.count;
      });
    }
  }

  const Correlation problem_;
  const Phase phase_;
  const Point strips_;  ///< Along the batch, the channels, the depth and the height.
  const int64_t row_size_;
  int64_t strips_in_unit_;
};

}  // namespace

std::unique_ptr<Convolution<float>> make_sliding(const Correlation& problem, int threads) {
  return Sliding::applies(problem) ? std::make_unique<Sliding>(problem, threads) : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
