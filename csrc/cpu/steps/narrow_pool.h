// Pooling of float32 images with too few channels to fill a vector, whose lanes run along the width instead.
//
// The windows along each axis are a sparse matrix, and a gradient uses its transpose. For an average, the
// weights are the shares of the inputs. For a maximum, they are each axis's term of a tap's number.
#pragma once

#include <limits>
#include <numeric>
#include <vector>

#include "cpu/steps/pool_windows.h"
#include "cpu/steps/separable.h"

namespace fl::cpu::FUSELET_ISA {

class NarrowPool final : public Kernel, public SlicedKernel {
 public:
  static bool suits(const PoolStep& step) {
    constexpr int64_t kMostTableEntries = 1 << 18;
    const PoolGeometry& g = step.geometry;
    const auto has_small_matrix = [](const WindowAxis& a) {
      const int64_t windows_over_an_input = std::max(a.kernel, a.output / a.input + 2);
      return windows_over_an_input <= Picks<float>::kMostEntries &&
             a.input + a.output * a.kernel <= kMostTableEntries;
    };
    return step.dtype == DType::Float32 && (step.winners == kNoSlot || step.winner_dtype == DType::UInt8) &&
           Picks<float>::suit(g.channels, g.batch * g.axes[0].output * g.axes[1].output) &&
           std::ranges::all_of(g.axes, has_small_matrix) &&
           !(QuadWindow::fits(g) && 4 * g.channels > kLanes<float>);
  }

  NarrowPool(const PoolStep& step, int threads) : step_(step), separable_(sizes_of(step), threads) {
    for (int axis = 0; axis < kSpatialAxes; ++axis) add_matrix(axis);
    separable_.keep_picks(matrices());
  }

  int64_t workspace_bytes() const override { return separable_.workspace_bytes(); }
  int64_t scratch_bytes() const override { return separable_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    separable_.for_each_patch(frame.workspace,
                              [&](Patch patch, std::byte* scratch) { run_patch(frame, patch, scratch); });
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    run_patch(frame, separable_.whole(slice.images), slice.scratch);
  }

 private:
  using V = Vec<float>;
  using Mask = MaskOf<V>;
  using Line = Separable<float>::Line;
  using Sources = Separable<float>::Sources;
  using Terms = std::span<const Pick<float>>;

  /// Without winners, the order of the taps does not matter.
  struct Largest {
    static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
    static bool passes(float) { return true; }
    static V add(V best, auto, V next, auto...) { return beats(next, best) ? next : best; }
  };

  SparseMatrix<float> matrices() const { return {starts_.data(), sources_.data(), weights_.data()}; }

  static ResampleAttributes sizes_of(const PoolStep& step) {
    ResampleAttributes sizes{step.geometry.batch, step.geometry.channels};
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      sizes.input[axis] = step.geometry.axes[axis].input;
      sizes.output[axis] = step.geometry.axes[axis].output;
    }
    if (!is_forward(step)) std::swap(sizes.input, sizes.output);
    return sizes;
  }

  float weight_of(int axis, const Window& window, int64_t tap) const {
    const PoolGeometry& g = step_.geometry;
    if (step_.pass == PoolPass::Average || step_.pass == PoolPass::AverageGrad)
      return 1.0 / (!g.divisor_override ? window.divisor : axis == 2 ? g.divisor_override : 1);
    while (++axis < kSpatialAxes) tap *= g.axes[axis].kernel;
    return tap;
  }

  void add_matrix(int axis) {
    const WindowAxis& a = step_.geometry.axes[axis];
    const auto for_each_entry = [&](const auto& body) {
      for (int64_t output = 0; output < a.output; ++output) {
        const Window window = pool_window(step_.geometry, axis, output);
        for (int64_t tap = window.first; tap < window.last; ++tap) {
          const int64_t input = window.origin + tap * a.dilation;
          const float weight = weight_of(axis, window, tap);
          is_forward(step_) ? body(output, input, weight) : body(input, output, weight);
        }
      }
    };
    std::vector<int64_t> next((is_forward(step_) ? a.output : a.input) + 1);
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

  void run_patch(const Frame& frame, Patch patch, std::byte* scratch) const {
    float *x = frame.at<float>(step_.x), *y = frame.at<float>(step_.y);
    uint8_t* winners = frame.at<uint8_t>(step_.winners);
    const auto for_each_line = [&](const auto& body) {
      separable_.for_each_picked_line(matrices(), patch, body);
    };
    switch (step_.pass) {
      case PoolPass::Average: return separable_.blend(matrices(), x, y, patch, scratch);
      case PoolPass::AverageGrad: return separable_.blend(matrices(), y, x, patch, scratch);
      case PoolPass::Max:
        if (!winners) return separable_.blend<Largest>(matrices(), x, y, patch, scratch);
        return for_each_line([=](const Picks<float>& picks, auto images, Line line, const Sources& sources) {
          find_winners(picks, line, sources, images.inputs(x), images.outputs(y, line),
                       images.outputs(winners, line));
        });
      case PoolPass::MaxGrad:
        return for_each_line([=](const Picks<float>& picks, auto images, Line line, const Sources& sources) {
          route_gradient(picks, line, sources, images.outputs(x, line), images.inputs(y),
                         images.inputs(winners));
        });
    }
  }

  template <int N>
  static void find_winners(const Picks<float>& picks, Line line, const Sources& sources,
                           Abreast<const float, N> x, Abreast<float, N> y, Abreast<uint8_t, N> winners) {
    const float first_tap =
        sources.matrices.weights[sources.depths.begin] + sources.matrices.weights[sources.heights.begin];
    picks.for_each_vector([&](int64_t i, Terms taps) {
      V best[N], winner[N], next[N];
      x.each([&](int k) {
        best[k] = splat(Largest::kIdentity);
        winner[k] = taps[0].weights + first_tap;
      });
      sources.for_each([&](int64_t first, float depth_tap, float height_tap) {
        for (const Pick<float>& tap : taps) {
          tap.fetch(next, x + first);
          x.each([&](int k) {
            const Mask wins = beats(next[k], best[k]);
            best[k] = wins ? next[k] : best[k];
            winner[k] = wins ? tap.weights + (depth_tap + height_tap) : winner[k];
          });
        }
      });
      if (y.first) line.store(y, i, best);
      x.each([&](int k) {
        store_taps(winners[k] + i, __builtin_convertvector(winner[k], Mask), line.lanes_at(i));
      });
    });
  }

  template <int N>
  static void route_gradient(const Picks<float>& picks, Line line, const Sources& sources,
                             Abreast<float, N> x, Abreast<const float, N> y,
                             Abreast<const uint8_t, N> winners) {
    const auto load_winners = [](const uint8_t* from) {
      return __builtin_convertvector(load_taps<Mask>(from), V);
    };
    picks.for_each_vector([&](int64_t i, Terms windows) {
      V sums[N], values[N];
      Mask won[N];
      x.each([&](int k) { sums[k] = V{}; });
      sources.for_each([&](int64_t first, float depth_tap, float height_tap) {
        for (const Pick<float>& window : windows) {
          window.fetch(values, winners + first, load_winners);
          x.each([&](int k) {
            won[k] = (values[k] == window.weights + (depth_tap + height_tap)) & window.is_new;
          });
          window.fetch(values, y + first);
          x.each([&](int k) { sums[k] += (V)((Mask)values[k] & won[k]); });
        }
      });
      line.store(x, i, sums);
    });
  }

  const PoolStep& step_;
  Separable<float> separable_;
  std::vector<int64_t> starts_{0}, sources_;
  std::vector<float> weights_;
};

}  // namespace fl::cpu::FUSELET_ISA
