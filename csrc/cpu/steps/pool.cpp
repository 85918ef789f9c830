// Max and average pooling and their gradients, on channels-last images, with channels in the vector lanes.
//
// An output row is the outputs that share an image, a depth and a height. The forward pass reads each window
// once. The gradient is spread over the windows again: by plain stores for 2x2 windows of stride 2, which
// tile the image, and otherwise by adding to a cleared image.
#include <algorithm>
#include <limits>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/steps/pool_windows.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T, class Winner>
class Pool final : public Kernel, public SlicedKernel {
 public:
  Pool(const PoolStep& step, int threads)
      : step_(step),
        channels_(step.geometry.channels),
        image_rows_(axes()[0].output * axes()[1].output),
        image_size_(axes()[0].input * axes()[1].input * axes()[2].input * channels_),
        quads_(sizeof(Winner) == 1 && QuadWindow::fits(step.geometry)),
        row_cycles_(axes()[2].output * axes()[0].kernel * axes()[1].kernel * axes()[2].kernel *
                    ceil_div(channels_, kLanes<T>) * 3),
        threads_(useful_threads(threads, step.geometry.batch * image_rows_ * row_cycles_)) {}

  void run(const Frame& frame) const override {
    const int64_t batch = step_.geometry.batch;
    if (is_forward() || quads_) {
      const int64_t rows = batch * image_rows_;
      const int64_t tasks = std::clamp<int64_t>(rows * row_cycles_ / kTaskCycles, threads_, rows + threads_);
      return parallel_for(threads_, tasks,
                          [&](int64_t task, int) { run_rows(frame, share(rows, tasks, task)); });
    }
    // Windows may overlap, so threads take whole images, or whole cache lines of their channels.
    constexpr int64_t kLine = kCacheLine / sizeof(T);
    const int64_t lines = ceil_div(channels_, kLine), bands = std::min(lines, ceil_div(threads_, batch));
    parallel_for(threads_, batch * bands, [&](int64_t task, int) {
      const Range band = share(lines, bands, task % bands);
      add_up_gradient(frame, task / bands, {band.begin * kLine, std::min(band.end * kLine, channels_)});
    });
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    if (is_forward() || quads_) return run_rows(frame, {0, slice.images * image_rows_});
    for (int64_t image = 0; image < slice.images; ++image) add_up_gradient(frame, image, {0, channels_});
  }

 private:
  using V = Vec<T>;
  using Taps = MaskOf<V>;
  static constexpr int64_t kTaskCycles = 30000;

  /// The tensors, from one output pixel and from the origin that its window's offsets count from.
  struct Pointers {
    T *x, *y;
    Winner* winners;
  };

  const WindowAxis* axes() const { return step_.geometry.axes; }
  bool is_forward() const { return step_.pass == PoolPass::Max || step_.pass == PoolPass::Average; }

  Pointers row_pointers(const Frame& frame, int64_t row) const {
    const int64_t first = row * axes()[2].output * channels_;
    T* y = frame.at<T>(step_.y);
    Winner* winners = frame.at<Winner>(step_.winners);
    return {frame.at<T>(step_.x) + row / image_rows_ * image_size_, y ? y + first : y,
            winners ? winners + first : winners};
  }

  /// Covers `Vectors` vectors of one pixel's channels, with `lanes` in each.
  template <PoolPass pass, int Vectors = 1, class Window>
  FUSELET_INLINE static void run_lanes(const Window& window, Pointers p, int64_t output, int64_t channel,
                                       int lanes) {
    const auto each_vector = [](const auto& body) {
#pragma GCC unroll 4
      for (int k = 0; k < Vectors; ++k) body(k, k * kLanes<T>);
    };
    T* x = p.x + channel;
    output += channel;
    V value[Vectors];
    Taps winner[Vectors];
    if constexpr (pass == PoolPass::Max) {
      each_vector([&](int k, int) {
        value[k] = splat(-std::numeric_limits<T>::infinity());
        winner[k] = Taps{} + window.first_tap();
      });
      window.for_each_tap([&](int64_t offset, int tap) {
        each_vector([&](int k, int lane) {
          const V next = load(x + offset + lane);
          const Taps wins = (next > value[k]) | (next != next);
          value[k] = wins ? next : value[k];
          winner[k] = wins ? Taps{} + tap : winner[k];
        });
      });
      each_vector([&](int k, int lane) {
        if (p.y) store_lanes(p.y + output + lane, value[k], lanes);
        if (p.winners) store_taps(p.winners + output + lane, winner[k], lanes);
      });
    } else if constexpr (pass == PoolPass::Average) {
      // Runs of taps join the total with compensation, so that a vast window loses nothing.
      V total[Vectors];
      uint32_t taps = 0;
      each_vector([&](int k, int) { total[k] = value[k] = V{}; });
      window.for_each_tap([&](int64_t offset, int) {
        each_vector([&](int k, int lane) { value[k] += load(x + offset + lane); });
        if (++taps % 32 != 0) return;
        each_vector([&](int k, int) {
          const V before = std::exchange(total[k], total[k] + value[k]);
          value[k] = total[k] - total[k] == 0 ? value[k] - (total[k] - before) : V{};
        });
      });
      each_vector([&](int k, int lane) {
        store_lanes(p.y + output + lane, (total[k] + value[k]) / T(window.divisor()), lanes);
      });
    } else {
      each_vector([&](int k, int lane) {
        value[k] = load(p.y + output + lane);
        if constexpr (pass == PoolPass::MaxGrad)
          winner[k] = load_taps<Taps>(p.winners + output + lane);
        else
          value[k] /= T(window.divisor());
      });
      window.for_each_tap([&](int64_t offset, int tap) {
        each_vector([&](int k, int lane) {
          T* to = x + offset + lane;
          V part = value[k];
          if constexpr (pass == PoolPass::MaxGrad) part = winner[k] == tap ? part : V{};
          if constexpr (Window::kOverlaps) part += lanes == kLanes<T> ? load(to) : load_first(to, lanes);
          store_lanes(to, part, lanes);
        });
      });
    }
  }

  template <PoolPass pass, class Window>
  [[gnu::noinline, gnu::flatten]] void run_row(const Frame& frame, int64_t row, Range channels) const {
    const Pointers pointers = row_pointers(frame, row);
    const int64_t width = axes()[2].output, pixel = channels_;
    Window window(step_.geometry, row % image_rows_);
    int64_t column = 0;
    // A pixel narrower than a vector may spill over into the next ones, which are written after it.
    if (pixel < kLanes<T> && !Window::kOverlaps) {
      for (; (width - column) * pixel >= kLanes<T>; ++column) {
        window.move_to(column);
        run_lanes<pass>(window, pointers, column * pixel, 0, kLanes<T>);
      }
    }
    for (; column < width; ++column) {
      window.move_to(column);
      int64_t channel = channels.begin;
      if constexpr (Window::kOverlaps && sizeof(T) == 4 && sizeof(Winner) == 1) {
        // The common types share the cost of walking a window among several vectors.
        for (; channel + 4 * kLanes<T> <= channels.end; channel += 4 * kLanes<T>)
          run_lanes<pass, 4>(window, pointers, column * pixel, channel, kLanes<T>);
      }
      for (; channel + kLanes<T> <= channels.end; channel += kLanes<T>)
        run_lanes<pass>(window, pointers, column * pixel, channel, kLanes<T>);
      if (channel < channels.end)
        run_lanes<pass>(window, pointers, column * pixel, channel, channels.end - channel);
    }
  }

  template <class Window>
  void run_row(const Frame& frame, int64_t row, Range channels) const {
    if (row_cycles_ > kTaskCycles / 8 || row % 64 == 63) check_interrupt();
    switch (step_.pass) {
      case PoolPass::Max: return run_row<PoolPass::Max, Window>(frame, row, channels);
      case PoolPass::MaxGrad: return run_row<PoolPass::MaxGrad, Window>(frame, row, channels);
      case PoolPass::Average: return run_row<PoolPass::Average, Window>(frame, row, channels);
      case PoolPass::AverageGrad: return run_row<PoolPass::AverageGrad, Window>(frame, row, channels);
    }
  }

  void run_rows(const Frame& frame, Range rows) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (!quads_) {
        run_row<AnyWindow>(frame, row, {0, channels_});
      } else if constexpr (sizeof(Winner) == 1) {
        run_row<QuadWindow>(frame, row, {0, channels_});
        if (!is_forward() && (axes()[1].input | axes()[2].input) % 2) clear_odd_edges(frame, row);
      }
    }
  }

  /// No 2x2 window covers the last row or column of an odd size.
  void clear_odd_edges(const Frame& frame, int64_t row) const {
    const int64_t height = row % image_rows_, line = axes()[2].input * channels_;
    T* x = row_pointers(frame, row).x + 2 * height * line;
    for (int i = 1; i <= 2 && axes()[2].input % 2; ++i) std::fill_n(x + i * line - channels_, channels_, 0);
    if (axes()[1].input % 2 && height == image_rows_ - 1) std::fill_n(x + 2 * line, line, 0);
  }

  void add_up_gradient(const Frame& frame, int64_t image, Range channels) const {
    T* x = frame.at<T>(step_.x) + image * image_size_;
    if (channels.size() == channels_)
      std::fill_n(x, image_size_, 0);
    else
      for (int64_t i = 0; i < image_size_; i += channels_)
        std::fill_n(x + i + channels.begin, channels.size(), 0);
    for (int64_t row = 0; row < image_rows_; ++row)
      run_row<AnyWindow>(frame, image * image_rows_ + row, channels);
  }

  const PoolStep& step_;
  int64_t channels_, image_rows_, image_size_;
  bool quads_;
  int64_t row_cycles_;
  int threads_;
};

template <class Base>
std::unique_ptr<Base> make_pool(const PoolStep& step, int threads) {
  const bool wide = step.winners != kNoSlot && step.winner_dtype == DType::Int32;
  const auto make = [&]<class T>() -> std::unique_ptr<Base> {
    if (wide) return std::make_unique<Pool<T, int32_t>>(step, threads);
    return std::make_unique<Pool<T, uint8_t>>(step, threads);
  };
  return step.dtype == DType::Float32 ? make.template operator()<float>()
                                      : make.template operator()<double>();
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const PoolStep& step, int threads) {
  return make_pool<Kernel>(step, threads);
}

std::unique_ptr<SlicedKernel> make_sliced_kernel(const PoolStep& step, int threads) {
  return make_pool<SlicedKernel>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
