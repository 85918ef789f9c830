// Pooling of float32 images with too few channels to fill a vector, whose lanes run along the width instead.
#pragma once

#include "cpu/steps/pool_matrices.h"
#include "cpu/steps/separable.h"

namespace fl::cpu::FUSELET_ISA {

class NarrowPool final : public Kernel, public SlicedKernel {
 public:
  static bool suits(const PoolStep& step) {
    const PoolGeometry& g = step.geometry;
    const auto has_few_entries = [&](const WindowAxis& a) {
      const int64_t windows_on_an_input = g.adaptive ? a.output / a.input + 2 : a.kernel;
      return (is_forward(step) ? a.kernel : std::min<int64_t>(windows_on_an_input, a.output)) <=
             Picks<float>::kMostEntries;
    };
    return step.dtype == DType::Float32 && (step.winners == kNoSlot || step.winner_dtype == DType::UInt8) &&
           Picks<float>::suit(g.channels, g.batch * g.axes[0].output * g.axes[1].output) &&
           std::ranges::all_of(g.axes, has_few_entries) && PoolMatrices::are_small(g) &&
           !(QuadWindow::fits(g) && 4 * g.channels > kLanes<float>);
  }

  NarrowPool(const PoolStep& step, int threads)
      : step_(step), matrices_(step), separable_(PoolMatrices::sizes_of(step), threads) {
    separable_.keep_picks(matrices());
  }

  double cycles() const { return separable_.picking_cycles(matrices(), step_.winners != kNoSlot); }
  int64_t workspace_bytes() const override { return separable_.workspace_bytes(); }
  int64_t scratch_bytes() const override { return separable_.scratch_bytes(); }
  int64_t efficient_images() const override { return kAbreast; }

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

  SparseMatrix<float> matrices() const { return matrices_.view(); }

  void run_patch(const Frame& frame, Patch patch, std::byte* scratch) const {
    float *x = frame.at<float>(step_.x), *y = frame.at<float>(step_.y);
    uint8_t* winners = frame.at<uint8_t>(step_.winners);
    const auto for_each_line = [&](const auto& body) {
      separable_.for_each_stretch(matrices(), patch.pixels, [&](const Picks<float>& picks) {
        separable_.for_each_picked_line(
            matrices(), patch, picks,
            [&](auto images, Line line, const Sources& sources) { body(picks, images, line, sources); });
      });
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
  const PoolMatrices matrices_;
  Separable<float> separable_;
};

}  // namespace fl::cpu::FUSELET_ISA
