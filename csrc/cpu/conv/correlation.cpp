#include "cpu/conv/correlation.h"

#include <numeric>

#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

constexpr size_t kMaxRegions = 64;

PhaseAxis forward_axis(const WindowAxis& a, int64_t weight_step) {
  return {a.output, 0, 1, a.kernel, -a.padding, a.stride, a.dilation, 0, weight_step};
}

/// Tap k reaches the inputs congruent to `k * dilation - padding`, as does every `period`th tap before it.
std::vector<PhaseAxis> transposed_axes(const WindowAxis& a, int64_t weight_step) {
  const int64_t common = std::gcd(a.stride, a.dilation), period = a.stride / common;
  std::vector<PhaseAxis> phases;
  for (int64_t k = a.kernel - 1; k >= std::max<int64_t>(a.kernel - period, 0); --k) {
    const int64_t shift = k * a.dilation - a.padding, first = (shift % a.stride + a.stride) % a.stride;
    if (first >= a.input) continue;
    phases.push_back({ceil_div(a.input - first, a.stride), first, a.stride, k / period + 1,
                      (first - shift) / a.stride, 1, a.dilation / common, k * weight_step,
                      -period * weight_step});
  }
  return phases;
}

/// Cuts an axis wherever a tap enters or leaves the source. Outputs without any tap are left out.
std::vector<PhaseAxis> clipped_axes(const PhaseAxis& a, int64_t size) {
  std::vector<PhaseAxis> regions;
  for (int64_t begin = 0, end; begin < a.count && regions.size() <= kMaxRegions; begin = end) {
    const int64_t start = a.origin + begin * a.stride;
    const auto taps_before = [&](int64_t position) {
      return std::min(ceil_div(std::max<int64_t>(position - start, 0), a.dilation), a.taps);
    };
    const int64_t first = taps_before(0), last = taps_before(size);
    const auto reaches = [&](int64_t tap, int64_t position) {
      return begin + ceil_div(position - start - tap * a.dilation, a.stride);
    };
    end = std::min(
        {a.count, first > 0 ? reaches(first - 1, 0) : a.count, last > 0 ? reaches(last - 1, size) : a.count});
    if (first == last) continue;
    regions.push_back({end, a.first, a.step, last - first, a.origin + first * a.dilation, a.stride,
                       a.dilation, a.first_weight + first * a.weight_step, a.weight_step, begin});
  }
  return regions;
}

/// Replaces each phase by one for each of its `choices(axis)` along an axis.
void branch(std::vector<Phase>& phases, int axis, const auto& choices) {
  for (Phase phase : std::exchange(phases, {})) {
    for (const PhaseAxis& choice : choices(phase.axes[axis])) {
      phase.axes[axis] = choice;
      phases.push_back(phase);
    }
  }
}

}  // namespace

Correlation::Correlation(const ConvStep& step, ConvPass pass)
    : groups(step.geometry.groups), transposed(pass == ConvPass::InputGrad), fixed_filter(step.fixed_filter) {
  const ConvGeometry& geometry = step.geometry;
  const auto& [depth, height, width] = geometry.axes;
  const Point x{geometry.batch, depth.input, height.input, width.input};
  const Point y{geometry.batch, depth.output, height.output, width.output};
  const Point w =
      dense_strides({1, depth.kernel, height.kernel, width.kernel}, geometry.in_channels / groups);
  source = {x, dense_strides(x, geometry.in_channels), geometry.in_channels / groups, 1};
  target = {y, dense_strides(y, geometry.out_channels), geometry.out_channels / groups, w[0]};
  group_weights = target.channels * w[0];
  counts = y;
  if (transposed) std::swap(source, target);

  phases.resize(1);
  phases[0].axes[0] = {geometry.batch};
  for (int axis = 1; axis < kAxes; ++axis) {
    const WindowAxis& a = geometry.axes[axis - 1];
    const auto choices = transposed ? transposed_axes(a, w[axis]) : std::vector{forward_axis(a, w[axis])};
    if (transposed) {
      counts[axis] = ceil_div(a.input, a.stride);
      steps[axis] = a.stride;
      has_gaps |= choices.size() < std::min(a.stride, a.input);
    }
    branch(phases, axis, [&](const PhaseAxis&) { return choices; });
  }
}

std::optional<Correlation> Correlation::without_padding() const {
  Correlation clipped = *this;
  for (int axis = 1; axis < kAxes; ++axis) {
    branch(clipped.phases, axis, [&](const PhaseAxis& a) { return clipped_axes(a, source.size[axis]); });
    if (clipped.phases.size() > kMaxRegions) return std::nullopt;
  }
  if (clipped.phases == phases) return std::nullopt;
  int64_t covered = 0;
  for (const Phase& phase : clipped.phases) covered += volume(phase.size());
  clipped.has_gaps = covered < volume(target.size);
  return clipped;
}

Correlation Correlation::turned() const {
  Correlation other = *this;
  for (Point* point : {&other.source.size, &other.source.strides, &other.target.size, &other.target.strides,
                       &other.counts, &other.steps})
    std::swap((*point)[kHeight], (*point)[kWidth]);
  for (Phase& phase : other.phases) std::swap(phase.axes[kHeight], phase.axes[kWidth]);
  return other;
}

Shape Correlation::form(Layout layout, int64_t variant) const {
  Shape words{static_cast<int64_t>(layout),
              variant,
              kVectorBytes,
              transposed,
              groups,
              source.channels,
              target.channels};
  for (const Phase& phase : phases)
    for (const PhaseAxis& a : phase.axes)
      for (int64_t word : {a.taps, a.stride, a.first_weight, a.weight_step}) words.push_back(word);
  return words;
}

double Correlation::cycles_to_prepare(double cycles, int64_t bytes) const {
  // A filter that is kept from run to run is left out in memory by the other layers, unless they are small
  // too.
  if (fixed_filter) return bytes * (bytes < 2 * kLevel2Bytes ? 0.02 : 0.1);
  return cycles;
}

Range Correlation::pixels_new_to(const Box& box) const {
  if (phases.empty()) return {};
  const Point strides = dense_strides(source.size, 1);
  int64_t first = 0, last = 0;
  for (int i = 0; i < kAxes; ++i) {
    const PhaseAxis& a = phases[0].axes[i];
    if (a.stride > a.taps) return {};  // Most would go unread.
    const auto inside = [&](int64_t position) {
      return std::clamp<int64_t>(position, 0, source.size[i] - 1);
    };
    first += strides[i] * (box.first[i] == 0 ? 0 : inside(a.source_of(box.first[i] - 1, a.taps - 1) + 1));
    last += strides[i] * inside(a.source_of(box.first[i] + box.size[i] - 1, a.taps - 1));
  }
  return {first, last + 1};
}

std::vector<int64_t> Phase::list_weights() const {
  auto offsets = list_offsets(all(&PhaseAxis::taps), all(&PhaseAxis::weight_step));
  for (int64_t& offset : offsets) offset += weight_of({});
  return offsets;
}

Boxes::Boxes(const Point& extents, int64_t pixels) : extents_(extents) {
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    size_[axis] = even_block(extents[axis], pixels);
    counts_[axis] = ceil_div(extents[axis], size_[axis]);
    pixels /= extents[axis];
  }
}

int64_t Boxes::count(int64_t images) const {
  return ceil_div(images, size_[0]) * counts_[1] * counts_[2] * counts_[3];
}

Box Boxes::at(int64_t images, int64_t index) const {
  const Point position = position_of(index, counts_);
  Box box;
  for (int axis = 0; axis < kAxes; ++axis) {
    box.first[axis] = position[axis] * size_[axis];
    box.size[axis] = std::min(size_[axis], (axis ? extents_[axis] : images) - box.first[axis]);
  }
  return box;
}

void list_offsets(const Point& size, const Point& strides, int64_t* offsets) {
  constexpr int lanes = kLanes<int64_t>;
  const Point steps = strides;
  const int64_t columns = size[kWidth];
  const Vec<int64_t> ramp = lane_indices<int64_t>() * steps[kWidth];
  for_each_row(size, [&](const Point& row) {
    Vec<int64_t> next = ramp + dot(row, steps);
    for (int64_t w = 0; w < columns; w += lanes, next += lanes * steps[kWidth]) store(offsets + w, next);
    offsets += columns;
  });
}

std::vector<int64_t> list_offsets(const Point& size, const Point& strides) {
  std::vector<int64_t> offsets(volume(size) + kOffsetSlack);
  list_offsets(size, strides, offsets.data());
  offsets.resize(volume(size));
  return offsets;
}

}  // namespace fl::cpu::FUSELET_ISA
