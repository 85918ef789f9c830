// Max and average pooling and their gradients, on channels-last images, with channels in the vector lanes.
//
// An output row is the outputs that share an image, a depth and a height. The forward pass reads each window
// once. The gradient is spread over the windows again: by plain stores for 2x2 windows of stride 2, which
// tile the image, and otherwise by adding to a cleared band of the image.
#include <algorithm>
#include <limits>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/steps/narrow_pool.h"
#include "cpu/steps/plane_pool.h"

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
        is_vast_(axes()[0].kernel * axes()[1].kernel * axes()[2].kernel >=
                 12 * std::min<int64_t>(channels_, kLanes<T>)),
        row_cycles_(axes()[2].output * axes()[0].kernel * axes()[1].kernel * axes()[2].kernel *
                    ceil_div(channels_, kLanes<T>) * 3),
        threads_(useful_threads(threads, step.geometry.batch * image_rows_ * row_cycles_)) {
    while (banded_axis_ < 2 && axes()[banded_axis_].input == 1) ++banded_axis_;
  }

  void run(const Frame& frame) const override {
    const int64_t batch = step_.geometry.batch, width = axes()[2].output;
    if (is_forward(step_) || quads_) {
      const int64_t rows = batch * image_rows_, pieces = std::min(width, ceil_div(threads_, rows));
      const int64_t runs = std::min(rows, std::max<int64_t>(rows * row_cycles_ / kTaskCycles, threads_));
      return parallel_for(threads_, runs * pieces, [&](int64_t task, int) {
        run_rows(frame, share(rows, runs, task / pieces), share(width, pieces, task % pieces));
      });
    }
    const int64_t bands = band_count(ceil_div(threads_, batch));
    parallel_for(threads_, batch * bands,
                 [&](int64_t task, int) { add_up_gradient(frame, task / bands, bands, task % bands); });
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    if (is_forward(step_) || quads_)
      return run_rows(frame, {0, slice.images * image_rows_}, {0, axes()[2].output});
    const int64_t bands = band_count(1);
    for (int64_t image = 0; image < slice.images; ++image)
      for (int64_t band = 0; band < bands; ++band) add_up_gradient(frame, image, bands, band);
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
          const Taps wins = beats(next, value[k]);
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

  void add_to_winners(const AnyWindow& window, Pointers p, int64_t output) const {
    for (int64_t channel = 0; channel < channels_; ++channel)
      if (const int64_t offset = window.offset_of(p.winners[output + channel]); offset >= 0)
        p.x[offset + channel] += p.y[output + channel];
  }

  template <PoolPass pass, class Window>
  [[gnu::noinline, gnu::flatten]] void run_row(const Frame& frame, int64_t row, Range columns,
                                               Band band) const {
    const Pointers pointers = row_pointers(frame, row);
    const int64_t width = columns.end, pixel = channels_;
    Window window(step_.geometry, row % image_rows_, band);
    int64_t column = columns.begin;
    // A pixel narrower than a vector may spill over into the next ones, which are written after it.
    if (pixel < kLanes<T> && (!Window::kOverlaps || pass == PoolPass::Max || pass == PoolPass::Average)) {
      for (; (width - column) * pixel >= kLanes<T>; ++column) {
        window.move_to(column);
        run_lanes<pass>(window, pointers, column * pixel, 0, kLanes<T>);
      }
    }
    for (; column < width; ++column) {
      window.move_to(column);
      if constexpr (pass == PoolPass::MaxGrad && Window::kOverlaps) {
        if (is_vast_) {
          add_to_winners(window, pointers, column * pixel);
          continue;
        }
      }
      int64_t channel = 0;
      if constexpr (Window::kOverlaps && sizeof(T) == 4 && sizeof(Winner) == 1) {
        // The common types share the cost of walking a window among several vectors.
        for (; channel + 4 * kLanes<T> <= pixel; channel += 4 * kLanes<T>)
          run_lanes<pass, 4>(window, pointers, column * pixel, channel, kLanes<T>);
      }
      for (; channel + kLanes<T> <= pixel; channel += kLanes<T>)
        run_lanes<pass>(window, pointers, column * pixel, channel, kLanes<T>);
      if (channel < pixel) run_lanes<pass>(window, pointers, column * pixel, channel, pixel - channel);
    }
  }

  template <class Window>
  void run_row(const Frame& frame, int64_t row, Range columns, Band band = {}) const {
    if (row_cycles_ > kTaskCycles / 8 || row % 64 == 63) check_interrupt();
    switch (step_.pass) {
      case PoolPass::Max: return run_row<PoolPass::Max, Window>(frame, row, columns, band);
      case PoolPass::MaxGrad: return run_row<PoolPass::MaxGrad, Window>(frame, row, columns, band);
      case PoolPass::Average: return run_row<PoolPass::Average, Window>(frame, row, columns, band);
      case PoolPass::AverageGrad: return run_row<PoolPass::AverageGrad, Window>(frame, row, columns, band);
    }
  }

  void run_rows(const Frame& frame, Range rows, Range columns) const {
    const bool leaves_edges =
        !is_forward(step_) && columns.begin == 0 && (axes()[1].input | axes()[2].input) % 2;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (!quads_) {
        run_row<AnyWindow>(frame, row, columns);
      } else if constexpr (sizeof(Winner) == 1) {
        run_row<QuadWindow>(frame, row, columns);
        if (leaves_edges) clear_odd_edges(frame, row);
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

  /// Windows overlap, so an image's gradient is cut by its inputs, into bands that stay in the cache.
  int64_t band_count(int64_t least) const {
    constexpr int64_t kBandBytes = 256 << 10;
    const WindowAxis& axis = axes()[banded_axis_];
    const int64_t for_cache =
        std::min<int64_t>(image_size_ * sizeof(T) / kBandBytes, axis.input / axis.kernel / 2);
    return std::min<int64_t>(std::max(least, for_cache), axis.input);
  }

  Range outputs_over(Band band) const {
    const WindowAxis& axis = axes()[band.axis];
    const auto first_from = [&](int64_t input) {
      Range range{0, axis.output};
      while (range.size() > 0) {
        const int64_t middle = range.begin + range.size() / 2;
        const bool is_before = pool_window(step_.geometry, band.axis, middle).origin < input;
        range = is_before ? Range{middle + 1, range.end} : Range{range.begin, middle};
      }
      return range.begin;
    };
    return {first_from(band.inputs.begin - (axis.kernel - 1) * axis.dilation), first_from(band.inputs.end)};
  }

  void add_up_gradient(const Frame& frame, int64_t image, int64_t bands, int64_t index) const {
    const int64_t inputs = axes()[banded_axis_].input, layer = image_size_ / inputs;
    const Band band{banded_axis_, share(inputs, bands, index)};
    std::fill_n(frame.at<T>(step_.x) + image * image_size_ + band.inputs.begin * layer,
                band.inputs.size() * layer, 0);
    Range outputs[] = {{0, axes()[0].output}, {0, axes()[1].output}, {0, axes()[2].output}};
    outputs[band.axis] = outputs_over(band);
    for (int64_t d = outputs[0].begin; d < outputs[0].end; ++d)
      for (int64_t h = outputs[1].begin; h < outputs[1].end; ++h)
        run_row<AnyWindow>(frame, image * image_rows_ + d * axes()[1].output + h, outputs[2], band);
  }

  const PoolStep& step_;
  int64_t channels_, image_rows_, image_size_;
  bool quads_;
  bool is_vast_;  ///< Whether finding each winner is quicker than visiting all the taps.
  int64_t row_cycles_;
  int threads_;
  int banded_axis_ = 0;  ///< The outermost that has more than one input.
};

template <class Base>
std::unique_ptr<Base> make_pool(const PoolStep& step, int threads) {
  if (NarrowPool::suits(step)) return std::make_unique<NarrowPool>(step, threads);
  const bool wide = step.winners != kNoSlot && step.winner_dtype == DType::Int32;
  const auto make = [&]<class T>() -> std::unique_ptr<Base> {
    if (wide) return std::make_unique<Pool<T, int32_t>>(step, threads);
    return std::make_unique<Pool<T, uint8_t>>(step, threads);
  };
  return step.dtype == DType::Float32 ? make.template operator()<float>()
                                      : make.template operator()<double>();
}

/// Null where another kernel is faster.
std::unique_ptr<Kernel> make_plane_pool(const PoolStep& step, int threads) {
  if (WinnerScatter::suits(step, threads)) return std::make_unique<WinnerScatter>(step, threads);
  if (!StackedPool::suits(step)) return nullptr;
  auto stacked = std::make_unique<StackedPool>(step, threads);
  const double rival =
      NarrowPool::suits(step) ? NarrowPool(step, threads).cycles() : std::numeric_limits<double>::infinity();
  return stacked->cycles() < rival ? std::move(stacked) : nullptr;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const PoolStep& step, int threads) {
  if (std::unique_ptr<Kernel> kernel = make_plane_pool(step, threads)) return kernel;
  return make_pool<Kernel>(step, threads);
}

std::unique_ptr<SlicedKernel> make_sliced_kernel(const PoolStep& step, int threads) {
  return make_plane_pool(step, threads) ? nullptr : make_pool<SlicedKernel>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
