// Depthwise convolutions with too few channels to fill a vector, such as a blur of a colour image. A row is
// taken as one flat run of numbers, and a vector holds as many whole pixels as fit:
//
//   sums[i] = sum over taps of weight[i % channels, tap] * source[i + offset of tap]
//
// With a stride, the positions between the outputs are computed too, and dropped.
#include "cpu/conv/gaps.h"
#include "cpu/conv/windows.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int kStep = kLanes<float>, kVectors = 8;

/// The prepared filter is [tap][lane].
class Flat final : public Convolution<float> {
 public:
  Flat(const Correlation& problem, int threads)
      : problem_(problem),
        channels_(problem.groups),
        advance_(kStep / channels_ * channels_),
        boxes_(problem.counts, std::clamp<int64_t>(volume(problem.counts) / (2 * threads), 256, 1024)) {
    const Point& box = boxes_.largest();
    int64_t longest = 0;
    for (const Phase& phase : problem.phases) {
      const Windows<float> windows(problem.source, phase, box, channels_, true);
      phases_.push_back({windows, windows.list_taps(1), phase.list_weights()});
      const int64_t tiles = ceil_div(box[kWidth] * windows.pixel_strides[kWidth], kVectors * advance_);
      longest = std::max(longest, tiles * kVectors * advance_);
      // The last tile of a row reads past its end.
      sums_at_ =
          std::max(sums_at_, windows.copy_size + windows.pixel_strides[kWidth] + (kVectors + 1) * kStep);
      const double row = 30 + tiles * (10 + 6.0 * phases_.back().taps.size()) + 2 * box[kWidth];
      cycles += 200 + windows.copy_cycles + volume(box) / box[kWidth] * row;
    }
    cycles *= round_up(units(problem.counts[0]), threads);
    scratch = sums_at_ + longest + kStep;
    prepare_tasks = 1;
    prepared_size = problem.group_weights * kStep;
    form = problem.form(Layout::Flat, 0);
  }

  int64_t units(int64_t images) const override { return boxes_.count(images); }

  void prepare(const Operands<float>& operands, int64_t) const override {
    const int64_t taps = problem_.group_weights;
    for (int64_t tap = 0; tap < taps; ++tap)
      for (int lane = 0; lane < kStep; ++lane)
        operands.prepared[tap * kStep + lane] = operands.weights[lane % channels_ * taps + tap];
  }

  void compute(const Operands<float>& operands, int64_t, int64_t unit, float* scratch) const override {
    const Box whole = boxes_.at(operands.images, unit);
    if (problem_.has_gaps) fill_gaps(problem_, operands, whole, {0, channels_});
    for (size_t p = 0; p < phases_.size(); ++p) {
      const Reading& phase = phases_[p];
      const Box box = problem_.phases[p].clip(whole);
      if (volume(box.size) == 0) continue;
      const float* const source = phase.windows.gather(operands.source, box, channels_, scratch);
      const Point& strides = phase.windows.pixel_strides;
      for_each_row(box.size, [&](Point at) {
        sum_row(phase, operands.prepared, source + dot(at, strides), box.size[kWidth] * strides[kWidth],
                scratch + sums_at_);
        for (int i = 0; i < kAxes; ++i) at[i] += box.first[i];
        store_row(operands, dot(problem_.phases[p].target_of(at), problem_.target.strides),
                  scratch + sums_at_, strides[kWidth], box.size[kWidth]);
      });
    }
  }

 private:
  /// Where a phase finds its factors.
  struct Reading {
    Windows<float> windows;
    std::vector<int64_t> taps, weights;
  };

  void sum_row(const Reading& phase, const float* filter, const float* source, int64_t length,
               float* sums) const {
    const int64_t advance = advance_, taps = phase.taps.size();
    for (int64_t first = 0; first < length; first += kVectors * advance) {
      Tile<float, kVectors, 1> tile{};
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* const from = source + first + phase.taps[tap];
        tile.add([&](int i) FUSELET_INLINED { return load(from + i * advance); },
                 [&](int) FUSELET_INLINED { return load(filter + phase.weights[tap] * kStep); });
      }
      tile.each([&](int i, int, Vec<float> sum) FUSELET_INLINED { store(sums + first + i * advance, sum); });
    }
  }

  void store_row(const Operands<float>& operands, int64_t element, const float* sums, int64_t pitch,
                 int64_t pixels) const {
    const int64_t step = problem_.steps[kWidth] * channels_;
    const bool plain = operands.ending.is_plain();
    if (plain && pitch == channels_ && step == channels_)
      return void(std::copy_n(sums, pixels * channels_, operands.target + element));
    // A pixel may spill over the next ones of its row.
    const int64_t spilling = step == channels_ ? pixels - kStep / channels_ : 0;
    for (int64_t i = 0; i < pixels; ++i, sums += pitch, element += step) {
      Tile<float, 1, 1> pixel{{{load(sums)}}};
      if (!plain) operands.ending.apply(pixel, 0, [&](int) { return element; });
      store_lanes(operands.target + element, pixel.sums[0][0], i < spilling ? kStep : channels_);
    }
  }

  Correlation problem_;
  int64_t channels_, advance_;  ///< The latter is from one vector to the next.
  Boxes boxes_;
  std::vector<Reading> phases_;
  int64_t sums_at_ = 0;  ///< In scratch memory, after the copy of the source.
};

}  // namespace

std::unique_ptr<Convolution<float>> make_flat(const Correlation& problem, int threads) {
  const bool applies = problem.source.channels == 1 && problem.target.channels == 1 &&
                       problem.groups < kStep && problem.group_weights <= kMostTapsInOneSum &&
                       !problem.phases.empty() && problem.phases[0].axes[kWidth].stride <= 4;
  return applies ? std::make_unique<Flat>(problem, threads) : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
