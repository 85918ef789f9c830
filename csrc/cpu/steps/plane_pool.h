// Pooling of float32 images of one channel, which is what the planes of row-major images are.
#pragma once

#include "cpu/matmul/tile.h"
#include "cpu/steps/pool_matrices.h"
#include "cpu/steps/stacked_windows.h"

namespace fl::cpu::FUSELET_ISA {

/// For all passes but the gradient of a maximum.
class StackedPool final : public Kernel {
 public:
  static bool suits(const PoolStep& step) {
    return step.dtype == DType::Float32 && step.geometry.channels == 1 && step.pass != PoolPass::MaxGrad &&
           PoolMatrices::are_small(step.geometry);
  }

  StackedPool(const PoolStep& step, int threads)
      : step_(step),
        threads_(threads),
        matrices_(step),
        windows_(matrices_.view(), PoolMatrices::sizes_of(step), result_of(step), threads) {}

  double cycles() const { return windows_.cycles(); }
  int64_t workspace_bytes() const override { return StackedWindows::workspace_bytes(threads_); }

  void run(const Frame& frame) const override {
    float *from = frame.at<float>(step_.x), *to = frame.at<float>(step_.y);
    if (!is_forward(step_)) std::swap(from, to);
    windows_.run(from, to, frame.at<std::byte>(step_.winners), step_.winner_dtype, frame.workspace);
  }

 private:
  static StackedWindows::Result result_of(const PoolStep& step) {
    using enum StackedWindows::Result;
    return step.pass != PoolPass::Max ? Sum : step.winners == kNoSlot ? Maximum : Winner;
  }

  const PoolStep& step_;
  const int threads_;
  const PoolMatrices matrices_;
  const StackedWindows windows_;
};

/// The gradient of a maximum, which is added to each winner in turn. A task has whole planes.
class WinnerScatter final : public Kernel {
 public:
  static bool suits(const PoolStep& step, int threads) {
    constexpr int64_t kLargestPlane = 1 << 20;
    const PoolGeometry& g = step.geometry;
    // Every tap of every window lies within such a padded plane.
    double padded = 1;
    for (const WindowAxis& a : g.axes) padded *= a.input + 2.0 * (a.kernel - 1) * a.dilation;
    return step.dtype == DType::Float32 && g.channels == 1 && step.pass == PoolPass::MaxGrad &&
           std::max<double>(padded, volume_of(g, &WindowAxis::output)) <= kLargestPlane &&
           3 * g.batch >= useful_threads(threads, cycles_of(g));
  }

  WinnerScatter(const PoolStep& step, int threads)
      : step_(step),
        inputs_(volume_of(step.geometry, &WindowAxis::input)),
        outputs_(volume_of(step.geometry, &WindowAxis::output)),
        planes_in_task_(std::min<int64_t>(ceil_div(kElementsInL1, inputs_), step.geometry.batch)),
        threads_(useful_threads(threads, cycles_of(step.geometry))) {
    const PoolGeometry& g = step.geometry;
    const auto& [depth, height, width] = g.axes;
    const auto place = [&](int64_t d, int64_t h, int64_t w) {
      return (d * height.input + h) * width.input + w;
    };
    const auto origin = [&](int axis, int64_t output) { return pool_window(g, axis, output).origin; };
    for (int64_t d = 0; d < planes_in_task_ * depth.output; ++d)
      for (int64_t h = 0; h < height.output; ++h)
        for (int64_t w = 0, first = place(d / depth.output * depth.input + origin(0, d % depth.output),
                                          origin(1, h), 0);
             w < width.output; ++w)
          origins_.push_back(first + origin(2, w));
    for (int64_t d = 0; d < depth.kernel; ++d)
      for (int64_t h = 0; h < height.kernel; ++h)
        for (int64_t w = 0; w < width.kernel; ++w)
          taps_.push_back(place(d * depth.dilation, h * height.dilation, w * width.dilation));
  }

  void run(const Frame& frame) const override {
    const int64_t batch = step_.geometry.batch;
    parallel_for(threads_, ceil_div(batch, planes_in_task_), [&](int64_t task, int) {
      const int64_t first = task * planes_in_task_, planes = std::min(planes_in_task_, batch - first);
      float* const x = frame.at<float>(step_.x) + first * inputs_;
      const float* const y = frame.at<float>(step_.y) + first * outputs_;
      std::fill_n(x, planes * inputs_, 0.f);
      if (step_.winner_dtype == DType::UInt8)
        add(x, y, frame.at<uint8_t>(step_.winners) + first * outputs_, planes * outputs_);
      else
        add(x, y, frame.at<int32_t>(step_.winners) + first * outputs_, planes * outputs_);
    });
  }

 private:
  static constexpr int64_t kElementsInL1 = 2 << 10;

  static int64_t volume_of(const PoolGeometry& g, long long WindowAxis::* length) {
    return g.axes[0].*length * (g.axes[1].*length) * (g.axes[2].*length);
  }
  static int64_t cycles_of(const PoolGeometry& g) {
    return g.batch * (volume_of(g, &WindowAxis::input) / 4 + 3 * volume_of(g, &WindowAxis::output));
  }

  /// Some processors let no load pass a store whose address is unknown, so several are found at once.
  template <class Winner>
  [[gnu::noinline]] void add(float* x, const float* y, const Winner* winners, int64_t count) const {
    constexpr int kAtOnce = 8;
    const int32_t *const origins = origins_.data(), *const taps = taps_.data();
    int64_t i = 0;
    for (; i + kAtOnce <= count; i += kAtOnce) {
      uint32_t places[kAtOnce];
      unrolled<kAtOnce>([&](int j) { places[j] = opaque(origins[i + j] + taps[winners[i + j]]); });
      unrolled<kAtOnce>([&](int j) { x[places[j]] += y[i + j]; });
    }
    for (; i < count; ++i) x[origins[i] + taps[winners[i]]] += y[i];
  }

  const PoolStep& step_;
  const int64_t inputs_, outputs_, planes_in_task_;
  const int threads_;
  std::vector<int32_t> origins_, taps_;  ///< The terms of a winner's place in a task's planes.
};

}  // namespace fl::cpu::FUSELET_ISA
