// The windows along each axis of a pooling step as a sparse matrix, or for a gradient as its transpose. For
// an average, the weights are the shares of the inputs. For a maximum, they are each axis's term of a tap's
// number.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/steps/picks.h"
#include "cpu/steps/pool_windows.h"
#include "graph/routines/resample.h"

namespace fl::cpu::FUSELET_ISA {

class PoolMatrices {
 public:
  static bool are_small(const PoolGeometry& pool) {
    constexpr int64_t kMostEntries = 1 << 18;
    return std::ranges::all_of(
        pool.axes, [](const WindowAxis& a) { return a.input + a.output * a.kernel <= kMostEntries; });
  }

  static ResampleAttributes sizes_of(const PoolStep& step) {
    ResampleAttributes sizes{step.geometry.batch, step.geometry.channels};
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      sizes.input[axis] = step.geometry.axes[axis].input;
      sizes.output[axis] = step.geometry.axes[axis].output;
    }
    if (!is_forward(step)) std::swap(sizes.input, sizes.output);
    return sizes;
  }

  explicit PoolMatrices(const PoolStep& step) {
    for (int axis = 0; axis < kSpatialAxes; ++axis) add_matrix(step, axis);
  }

  SparseMatrix<float> view() const { return {starts_.data(), sources_.data(), weights_.data()}; }

 private:
  static float weight_of(const PoolStep& step, int axis, const Window& window, int64_t tap) {
    const PoolGeometry& g = step.geometry;
    if (step.pass == PoolPass::Average || step.pass == PoolPass::AverageGrad)
      return 1.0 / (!g.divisor_override ? window.divisor : axis == 2 ? g.divisor_override : 1);
    while (++axis < kSpatialAxes) tap *= g.axes[axis].kernel;
    return tap;
  }

  void add_matrix(const PoolStep& step, int axis) {
    const WindowAxis& a = step.geometry.axes[axis];
    const auto for_each_entry = [&](const auto& body) {
      for (int64_t output = 0; output < a.output; ++output) {
        const Window window = pool_window(step.geometry, axis, output);
        for (int64_t tap = window.first; tap < window.last; ++tap) {
          const int64_t input = window.origin + tap * a.dilation;
          const float weight = weight_of(step, axis, window, tap);
          is_forward(step) ? body(output, input, weight) : body(input, output, weight);
        }
      }
    };
    std::vector<int64_t> next((is_forward(step) ? a.output : a.input) + 1);
    next[0] = starts_.back();
    for_each_entry([&](int64_t row, int64_t, float) { ++next[row + 1]; });
    std::partial_sum(next.begin(), next.end(), next.begin());
    starts_.insert(starts_.end(), next.begin() + 1, next.end());
    sources_.resize(next.back());
    weights_.resize(next.back());
    for_each_entry([&](int64_t row, int64_t source, float weight) {
      sources_[next[row]] = source;
      weights_[next[row]++] = weight;
    });
  }

  std::vector<int64_t> starts_{0}, sources_;
  std::vector<float> weights_;
};

}  // namespace fl::cpu::FUSELET_ISA
