// Convolutions with too few target channels to fill a vector. Each channel of a padded box becomes a plane,
// laid out as one long row, and vectors run along it:
//
//   target[k][p] = sum over (tap, c) of weight[k, tap, c] * source[c][p + offset of tap]
//
// The positions p that fall in the padding are computed too, and dropped. The weight gradient is a dot
// product of two such rows.

#include "cpu/conv/plane_product.h"
#include "cpu/conv/windows.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;
constexpr int kMaxChannels = kStep * 3 / 4;
/// A box's planes should stay in L1, unless that leaves it mostly border.
constexpr int64_t kBoxElements = 6 << 10;

/// The layout of a box as planes, which both directions share.
class Planes {
 public:
  Planes(const Correlation& problem, int threads)
      : problem(problem),
        phase(problem.phases[0]),
        boxes(problem.counts, choose_pixels(problem, threads)),
        windows_(problem.source, phase, boxes.largest(), problem.source.channels, true),
        positions_(windows_.copy_size / problem.source.channels),
        step(round_up(positions_ + 8 * kStep, 32) + 16) {
    const int64_t channels = problem.source.channels;
    for (int i = 0; i < kAxes; ++i) strides[i] = windows_.pixel_strides[i] / channels;
    for (int64_t offset : windows_.list_taps(channels))
      offsets.push_back(offset % channels * step + offset / channels);
    for (int64_t offset : phase.list_weights())
      for (int64_t c = 0; c < channels; ++c) weights.push_back(offset + c * problem.source.weight_stride);
    vectors_ =
        list_offsets({1, 1, 1, ceil_div(span(boxes.largest()), kStep) + kMostPlaneVectors}, {0, 0, 0, kStep});
  }

  static bool applies(const Correlation& problem) {
    const auto plain = [](const PhaseAxis& a) { return a.stride == 1 && a.step == 1; };
    return problem.target.channels <= kMaxChannels && problem.phases.size() == 1 &&
           std::ranges::all_of(problem.phases[0].axes, plain);
  }

  int64_t scratch() const {
    return (problem.source.channels + problem.target.channels) * step + windows_.copy_size;
  }

  /// From the first output of a box to its last.
  int64_t span(const Point& size) const { return dot(size, strides) - dot({1, 1, 1, 1}, strides) + 1; }

  double cycles(int threads) const {
    const double per_product = problem.target.channels == 1 ? 0.8 : 0.55;
    const double transposes =
        3 * (problem.source.channels > 1 ? round_up(problem.source.channels, kStep) : 1) + 2 * kStep;
    return round_up(problem.groups * boxes.count(problem.counts[0]), threads) *
           (400 + windows_.copy_cycles +
            (span(boxes.largest()) / kStep + 2) * offsets.size() * problem.target.channels * per_product +
            positions_ / kStep * transposes);
  }

  /// Fills the source's planes at the start of `scratch`, and returns the place of the target's.
  float* gather(const float* source, int64_t group, const Box& box, float* scratch) const {
    const int64_t channels = problem.source.channels, count = box.size[0] * strides[0];
    float* const target = scratch + channels * step;
    float* const copy = channels == 1 ? scratch : target + problem.target.channels * step;
    windows_.gather(source + group * channels, box, channels, copy);
    if (channels > 1) pack(copy, 1, channels, channels, count, scratch, step);
    // The last vector of a dot product runs past the end, and must find numbers there.
    for (int64_t c = 0; c < channels; ++c) store(scratch + c * step + count, V{});
    return target;
  }

  PlaneProduct product(const Box& box, const float* source, float* target, float* weights, Range depth,
                       int64_t channels) const {
    const Places places{vectors_.data(), vectors_.data(), ceil_div(span(box.size), kStep)};
    return {source, &offsets[depth.begin], target,  step, weights + depth.begin * channels, 1,
            places, depth.size(),          channels};
  }

  /// Calls `body(position, offset in the target, pixels left in the row)` for each vector of each row of a
  /// box.
  template <class F>
  FUSELET_INLINE void for_each_vector(const Box& box, const F& body) const {
    const Point pitches = problem.target.strides;
    const int64_t corner = dot(box.first, pitches), width = box.size[kWidth];
    for_each_row(box.size, [&](const Point& row) FUSELET_INLINED {
      const int64_t position = dot(row, strides), offset = corner + dot(row, pitches);
      for (int64_t w = 0; w < width; w += kStep) body(position + w, offset + w * pitches[kWidth], width - w);
    });
  }

  const Correlation problem;
  const Phase phase;
  const Boxes boxes;

 private:
  static int64_t choose_pixels(const Correlation& problem, int threads) {
    const int64_t fitting = kBoxElements / (problem.source.channels + problem.target.channels);
    const int64_t shared_out = volume(problem.counts) * problem.groups / (2 * threads);
    const int64_t rows = problem.phases[0].axes[kHeight].taps > 1 ? 8 : 0;
    return std::max({std::min(fitting, shared_out), rows * problem.counts[kWidth], int64_t{256}});
  }

  const Windows<float> windows_;
  const int64_t positions_;
  std::vector<int64_t> vectors_;  ///< Where each starts.

 public:
  const int64_t step;  ///< From one plane to the next.
  Point strides;       ///< Of outputs within a plane.
  /// For each (tap, c), where it lies in the planes and in the weights.
  std::vector<int64_t> offsets, weights;
};

class Planar final : public Convolution<float> {
 public:
  Planar(const Correlation& problem, int threads) : planes_(problem, threads) {
    pieces = prepare_tasks = problem.groups;
    prepared_size = problem.groups * group_size();
    form = problem.form(Layout::Planar, 0);
    scratch = planes_.scratch() + Carry::size(planes_.step / kStep, problem.target.channels);
    cycles = planes_.cycles(threads);
  }

  int64_t units(int64_t images) const override { return planes_.boxes.count(images); }

  void prepare(const Operands<float>& operands, int64_t group) const override {
    const Correlation& problem = planes_.problem;
    float* to = operands.prepared + group * group_size();
    for (int64_t offset : planes_.weights)
      for (int64_t k = 0; k < problem.target.channels; ++k)
        *to++ = operands.weights[group * problem.group_weights + k * problem.target.weight_stride + offset];
  }

  void compute(const Operands<float>& operands, int64_t group, int64_t unit, float* scratch) const override {
    const Box box = planes_.boxes.at(operands.images, unit);
    float* const sums = planes_.gather(operands.source, group, box, scratch);
    const int64_t channels = planes_.problem.target.channels, depth = planes_.offsets.size();

    for (int64_t pass = 0; pass * kPanelDepth < depth; ++pass) {
      if (pass > 0) check_interrupt();
      multiply(planes_.product(box, scratch, sums, operands.prepared + group * group_size(),
                               block_of(depth, kPanelDepth, pass), channels),
               {scratch + planes_.scratch(), pass == 0, (pass + 1) * kPanelDepth >= depth});
    }
    with_constant<kMaxChannels>(
        channels, [&]<int Channels>() { store_pixels<Channels>(operands, group * Channels, box, sums); });
  }

 private:
  int64_t group_size() const { return planes_.weights.size() * planes_.problem.target.channels; }

  template <int Channels>
  void store_pixels(const Operands<float>& operands, int64_t channel, const Box& box,
                    const float* sums) const {
    const Ending<float> ending = operands.ending.from(channel, channel);
    const bool plain = ending.is_plain();
    const int64_t step = planes_.step, pitch = planes_.problem.target.strides[kWidth];
    float* const target = operands.target + channel;
    // In a dense target a pixel may spill over the next ones, which are written later, up to the end of the
    // box.
    const int64_t end =
        pitch == Channels ? dot(box.first, planes_.problem.target.strides) + volume(box.size) * pitch : 0;
    planes_.for_each_vector(box, [&](int64_t position, int64_t offset, int64_t left) FUSELET_INLINED {
      V block[kStep]{};
      unrolled<Channels>([&](int k) FUSELET_INLINED { block[k] = load(sums + k * step + position); });
      const bool spills = offset + kStep * Channels + kStep <= end;
      if (Channels == 1 && spills && plain) return store(target + offset, block[0]);
      transpose<float>(block);
      Tile<float, kStep, 1> pixels;
      pixels.each([&](int i, int, V& pixel) FUSELET_INLINED { pixel = block[i]; });
      ending.apply(pixels, 0,
                   [&](int64_t i) FUSELET_INLINED { return offset + std::min(i, left - 1) * pitch; });
      if (spills)
        return pixels.each([&](int i, int, V pixel)
                               FUSELET_INLINED { store(target + offset + i * Channels, pixel); });
      pixels.each([&](int i, int, V pixel) FUSELET_INLINED {
        if (i < left) store_first(target + offset + i * pitch, pixel, Channels);
      });
    });
  }

  Planes planes_;
};

/// The sums are [block of k][(tap, c)][k].
class PlanarGradient final : public WeightGradient<float> {
 public:
  PlanarGradient(const Correlation& problem, int threads) : planes_(problem, threads) {
    pieces = problem.groups;
    scratch = planes_.scratch();
    sums_size = planes_.offsets.size() * problem.target.channels;
    cycles = planes_.cycles(threads) + 4.0 * pieces * sums_size * units(problem.counts[0]);
  }

  int64_t units(int64_t images) const override { return planes_.boxes.count(images); }

  void accumulate(const Operands<float>& operands, int64_t group, int64_t unit, bool first, float* sums,
                  float* scratch) const override {
    const int64_t channels = planes_.problem.target.channels;
    const Box box = planes_.boxes.at(operands.images, unit);
    float* const target = planes_.gather(operands.source, group, box, scratch);
    load_pixels(operands.target + group * channels, box, target);
    if (first) std::fill_n(sums, sums_size, 0.f);
    const int64_t depth = planes_.offsets.size();
    for_each_block([&](Range k) {
      add_weight_gradient(planes_.product(box, scratch, target + k.begin * planes_.step,
                                          sums + k.begin * depth, {0, depth}, k.size()));
    });
  }

  void emit(int64_t group, float* sums, float* weights) const override {
    const Correlation& problem = planes_.problem;
    weights += group * problem.group_weights;
    for_each_block([&](Range block) {
      for (int64_t offset : planes_.weights)
        for (int64_t k = block.begin; k < block.end; ++k)
          weights[k * problem.target.weight_stride + offset] = *sums++;
    });
  }

 private:
  template <class F>
  void for_each_block(const F& body) const {
    const int64_t channels = planes_.problem.target.channels,
                  block = even_block(channels, kMostGradientPlanes);
    for (int64_t k = 0; k < channels; k += block) body(Range{k, std::min(k + block, channels)});
  }

  /// Positions that are not outputs become zero.
  void load_pixels(const float* target, const Box& box, float* planes) const {
    const int64_t channels = planes_.problem.target.channels, step = planes_.step,
                  pitch = planes_.problem.target.strides[kWidth];
    for (int64_t k = 0; k < channels; ++k)
      std::fill_n(planes + k * step, planes_.span(box.size) + kStep, 0.f);
    planes_.for_each_vector(box, [&](int64_t position, int64_t offset, int64_t left) FUSELET_INLINED {
      if (pitch == 1)
        return store(planes + position, load_first(target + offset, std::min<int64_t>(left, kStep)));
      V block[kStep];
      unrolled<kStep>([&](int i)
                          FUSELET_INLINED { block[i] = i < left ? load(target + offset + i * pitch) : V{}; });
      transpose<float>(block);
      unrolled<kMaxChannels>([&](int k) FUSELET_INLINED {
        if (k < channels) store(planes + k * step + position, block[k]);
      });
    });
  }

  Planes planes_;
};

}  // namespace

std::unique_ptr<Convolution<float>> make_planar(const Correlation& problem, int threads) {
  return Planes::applies(problem) ? std::make_unique<Planar>(problem, threads) : nullptr;
}

std::unique_ptr<WeightGradient<float>> make_planar_gradient(const Correlation& forward, int threads) {
  return Planes::applies(forward) ? std::make_unique<PlanarGradient>(forward, threads) : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
