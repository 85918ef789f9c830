// Separable resampling of channels-last images, an output line at a time. The input lines that it draws on
// are first blended into one, and each output pixel then blends pixels of that, with channels in the vector
// lanes.
#include "graph/routines/resample.h"

#include "cpu/steps/routines.h"
#include "cpu/threads.h"
#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class Resample final : public Kernel {
 public:
  Resample(const RoutineStep& step, int threads)
      : step_(step),
        sizes_(step.attributes_as<ResampleAttributes>()),
        lines_(sizes_.batch * sizes_.output[0] * sizes_.output[1]),
        scratch_(round_up(sizes_.input[2] * sizes_.channels, kCacheLine) + kThreadGapBytes / sizeof(T)) {
    constexpr int64_t kTaskCycles = 30000;
    const int64_t cycles =
        lines_ * (sizes_.input[2] + sizes_.output[2]) * (4 + 2 * ceil_div(sizes_.channels, kLanes<T>));
    threads_ = useful_threads(threads, cycles);
    tasks_ = std::min(lines_, std::max<int64_t>(threads_, cycles / kTaskCycles));
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_ * sizeof(T); }

  void run(const Frame& frame) const override {
    const Matrices matrices{frame.at<int64_t>(step_.inputs[1]), frame.at<int64_t>(step_.inputs[2]),
                            frame.at<T>(step_.inputs[3])};
    parallel_for(threads_, tasks_, [&](int64_t task, int part) {
      T* scratch = reinterpret_cast<T*>(frame.workspace) + part * scratch_;
      const Range lines = share(lines_, tasks_, task);
      for (int64_t line = lines.begin; line < lines.end; ++line)
        blend_pixels(matrices, blend_lines(matrices, frame.at<T>(step_.inputs[0]), line, scratch),
                     frame.at<T>(step_.results[0]) + line * sizes_.output[2] * sizes_.channels);
    });
  }

 private:
  struct Matrices {
    const int64_t *starts, *sources;
    const T* weights;
  };

  /// Gives `scratch`, or an input line that is itself the blend.
  const T* blend_lines(const Matrices& m, const T* x, int64_t line, T* __restrict scratch) const {
    const auto& [batch, channels, input, output] = sizes_;
    const int64_t size = input[2] * channels, image = line / output[1] / output[0];
    const int64_t *depths = m.starts + line / output[1] % output[0],
                  *heights = m.starts + output[0] + line % output[1];
    const int64_t terms = (depths[1] - depths[0]) * (heights[1] - heights[0]);
    if (terms == 0) std::fill_n(scratch, size, 0);
    for (int64_t d = depths[0]; d < depths[1]; ++d) {
      for (int64_t h = heights[0]; h < heights[1]; ++h) {
        const T* from = x + ((image * input[0] + m.sources[d]) * input[1] + m.sources[h]) * size;
        const T weight = m.weights[d] * m.weights[h];
        if (terms == 1 && weight == 1) return from;
        const bool opens = d == depths[0] && h == heights[0];
        for (int64_t i = 0; i < size; i += kLanes<T>)
          store(scratch + i, weight * load(from + i) + (opens ? Vec<T>{} : load(scratch + i)));
      }
    }
    return scratch;
  }

  void blend_pixels(const Matrices& m, const T* line, T* y) const {
    const int64_t channels = sizes_.channels, width = sizes_.output[2];
    const int64_t* starts = m.starts + sizes_.output[0] + sizes_.output[1];
    for (int64_t w = 0; w < width; ++w, y += channels) {
      const auto blend = [&]<int Vectors>(int64_t c) {
        Vec<T> sums[Vectors]{};
        for (int64_t k = starts[w]; k < starts[w + 1]; ++k)
#pragma GCC unroll 4
          for (int j = 0; j < Vectors; ++j)
            sums[j] += m.weights[k] * load(line + m.sources[k] * channels + c + j * kLanes<T>);
        // A vector may spill over into the line's later pixels, which are written after it.
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j)
          store_lanes(y + c + j * kLanes<T>, sums[j],
                      std::min<int64_t>(kLanes<T>, (width - w) * channels - c));
      };
      int64_t c = 0;
      for (; c + 4 * kLanes<T> <= channels; c += 4 * kLanes<T>) blend.template operator()<4>(c);
      for (; c < channels; c += kLanes<T>) blend.template operator()<1>(c);
    }
  }

  const RoutineStep& step_;
  const ResampleAttributes sizes_;
  int64_t lines_, scratch_, tasks_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Resample>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Resample<float>>(step, threads);
  return std::make_unique<Resample<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
