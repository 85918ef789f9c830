#include "cpu/conv/correlation.h"

#include <numeric>

#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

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

}  // namespace

Correlation::Correlation(const ConvGeometry& geometry, ConvPass pass) : groups(geometry.groups) {
  const auto& [depth, height, width] = geometry.axes;
  const Point x{geometry.batch, depth.input, height.input, width.input};
  const Point y{geometry.batch, depth.output, height.output, width.output};
  const Point w =
      dense_strides({1, depth.kernel, height.kernel, width.kernel}, geometry.in_channels / groups);
  source = {x, dense_strides(x, geometry.in_channels), geometry.in_channels / groups, 1};
  target = {y, dense_strides(y, geometry.out_channels), geometry.out_channels / groups, w[0]};
  group_weights = target.channels * w[0];
  counts = y;
  const bool transposed = pass == ConvPass::InputGrad;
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
    for (Phase phase : std::exchange(phases, {})) {
      for (const PhaseAxis& choice : choices) {
        phase.axes[axis] = choice;
        phases.push_back(phase);
      }
    }
  }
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
