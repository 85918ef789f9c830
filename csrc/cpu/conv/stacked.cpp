// Each lane holds one group of one image, and an item is a stack of those. That suits small images.
#include "cpu/conv/row_major.h"
#include "cpu/stacks.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr int kStep = kLanes<float>;

/// The source with the padding that any phase reads.
Box padded_source(const Correlation& problem) {
  Box box{{}, problem.source.size};
  box.size[0] = 1;
  for (int i = 1; i < kAxes; ++i) {
    for (const Phase& phase : problem.phases) {
      const PhaseAxis& a = phase.axes[i];
      box.first[i] = std::min(box.first[i], a.origin);
      box.size[i] = std::max(box.size[i], a.source_of(a.count - 1, a.taps - 1) + 1);
    }
    box.size[i] -= box.first[i];
  }
  return box;
}

class Stacks final : public Arrangement {
 public:
  Stacks(const Correlation& given, bool is_gradient, const Box& padded, int threads)
      : Arrangement(given, is_gradient,
                    std::clamp<int64_t>(768 / volume(padded.size) * given.taps(), 32, 256)) {
    const Point strides = dense_strides(padded.size, kStep),
                pixels = dense_strides(problem.target.size, kStep);
    const int64_t corner = -dot(padded.first, strides);
    // One more pixel takes what a last square has too many.
    source_step = (volume(padded.size) + 1) * kStep, target_step = target_plane * kStep;
    weight_step = problem.groups + kStep - 1;
    pixels_ = list(problem.source.size, strides, corner, source_block);
    pixels_.resize(pixels_.size() + kStep, source_step - kStep);

    const int64_t sources = problem.source.channels, targets = problem.target.channels;
    constexpr int64_t kCyclesToTransposeASquare = kStep > 8 ? 32 : 14;
    // Planes that lie whole pages apart all want the same set of L1, which has fewer ways than 16.
    const auto squares = [](int64_t elements) {
      return ceil_div(elements, kStep) * (kStep > 8 && elements * sizeof(float) % 4096 == 0 ? 2 : 1);
    };
    double each = 100 + kCyclesToTransposeASquare * squares(sources * source_plane) +
                  kCyclesToTransposeASquare * squares(targets * target_plane) *
                      (is_gradient ? ceil_div(sources, source_block) : 1);
    for (const Phase& phase : problem.phases) {
      const auto scaled = [&](Point steps, int64_t PhaseAxis::* field) {
        for (int i = 0; i < kAxes; ++i) steps[i] *= phase.axes[i].*field;
        return steps;
      };
      phases.push_back({list(phase.all(&PhaseAxis::taps), scaled(strides, &PhaseAxis::dilation),
                             corner + dot(phase.all(&PhaseAxis::origin), strides), source_block),
                        phase.list_weights()});
      places_.push_back(
          {keep(list(phase.size(), scaled(strides, &PhaseAxis::stride), 0)),
           keep(list(phase.size(), scaled(pixels, &PhaseAxis::step), dot(phase.target_of({}), pixels))),
           volume(phase.size()) / problem.counts[0]});
      vectors += places_.back().vectors;
      each += 40 + product_cycles(places_.back().vectors, phases.back().weights.size(), 0.65);
    }
    if (source_block * source_step > 7 << 10) each *= 1.15;
    each *= crowding(source_block * source_step +
                     (sources > source_block ? targets : target_block) * target_step);
    const int64_t images = problem.counts[0];
    stacks_in_unit_ = items_in_task(each, stacks(images), 1, threads);
    cycles = with_idling(stacks(images) * each + units(images) * source_block * volume(padded.size),
                         units(images) * (is_gradient ? ceil_div(sources, source_block) : 1), threads);
  }

  int64_t units(int64_t images) const override { return ceil_div(stacks(images), stacks_in_unit_); }
  Range groups_of(int64_t) const override { return {0, weight_step}; }
  int64_t group_of(int64_t item) const override { return item * kStep % problem.groups; }

  void open(Job& job, int64_t, int64_t unit) const override {
    job.items = block_of(stacks(job.images), stacks_in_unit_, unit);
    job.places = places_.data();
    std::fill_n(job.source, source_block * source_step, 0.f);
    if (problem.has_gaps) std::fill_n(job.target, target_block * target_step, 0.f);
  }

  void load_source(const Job& job, int64_t item, Range channels, const float* source) const override {
    const int64_t pitch = problem.source.channels * source_plane;
    stack_planes(source + item * kStep * pitch + channels.begin * source_plane, pitch, lanes_of(job, item),
                 channels.size() * source_plane,
                 [to = job.source, pixels = pixels_.data()](int64_t first, const Square& square)
                     FUSELET_INLINED {
                       // Some processors let no load pass a store whose address is unknown.
                       int64_t places[kStep];
                       unrolled<kStep>([&](int i) FUSELET_INLINED { places[i] = opaque(pixels[first + i]); });
                       unrolled<kStep>([&](int i) FUSELET_INLINED { store(to + places[i], square[i]); });
                     });
  }

  void load_target(const Job& job, int64_t item, Range channels, const float* target) const override {
    const int64_t pitch = problem.target.channels * target_plane;
    stack_planes(
        target + item * kStep * pitch + channels.begin * target_plane, pitch, lanes_of(job, item),
        channels.size() * target_plane,
        [to = job.target](int64_t first, const Square& square) FUSELET_INLINED {
          unrolled<kStep>([&](int i) FUSELET_INLINED { store(to + (first + i) * kStep, square[i]); });
        });
  }

  void store_target(const Job& job, int64_t item, Range channels,
                    const Operands<float>& operands) const override {
    const int64_t all = problem.target.channels, first = item * kStep * all;
    const int lanes = lanes_of(job, item);
    unstack_planes(job.target, lanes, channels.size() * target_plane,
                   operands.target + (first + channels.begin) * target_plane, all * target_plane);
    if (operands.ending.is_plain()) return;
    for (int64_t plane = first; plane < first + lanes * all; plane += all)
      for (int64_t k = plane + channels.begin; k < plane + channels.end; ++k)
        finish_plane(operands, k * target_plane, target_plane, k % (problem.groups * all));
  }

 private:
  int64_t stacks(int64_t images) const { return ceil_div(images * problem.groups, kStep); }
  int lanes_of(const Job& job, int64_t item) const {
    return std::min<int64_t>(kStep, job.images * problem.groups - item * kStep);
  }

  /// The places of the pixels of some planes.
  std::vector<int64_t> list(Point size, Point strides, int64_t first, int64_t planes = 1) const {
    size[0] = planes, strides[0] = source_step;
    std::vector<int64_t> places = list_offsets(size, strides);
    for (int64_t& place : places) place += first;
    return places;
  }

  const int64_t* keep(std::vector<int64_t> table) {
    table.resize(table.size() + kMostPlaneVectors, table.back());
    return tables_.emplace_back(std::move(table)).data();
  }

  std::vector<int64_t> pixels_;  ///< The places of a block of the source's.
  std::vector<std::vector<int64_t>> tables_;
  std::vector<Places> places_;
  int64_t stacks_in_unit_;
};

}  // namespace

std::unique_ptr<Arrangement> make_stacks(const Correlation& problem, bool is_gradient, int threads) {
  constexpr int64_t kMostPixels = 6 << 10, kMostWeights = 1 << 16;
  const Box padded = padded_source(problem);
  if (std::ranges::max(padded.size) > kMostPixels || volume(padded.size) > kMostPixels ||
      volume(problem.target.size) / problem.counts[0] > kMostPixels || problem.group_weights > kMostWeights)
    return nullptr;
  return std::make_unique<Stacks>(problem, is_gradient, padded, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
