// Softmax cross-entropy and its gradient, a row at a time with classes in the vector lanes. With m the row's
// largest logit and s = sum_c exp(x[c] - m), the loss is log s - (x[label] - m), which no finite logit
// overflows, and the softmax is exp(x[c] - m) / s.
#include <algorithm>
#include <limits>

#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "cpu/vector_math.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class CrossEntropy final : public Kernel {
 public:
  CrossEntropy(const CrossEntropyStep& step, int threads) : step_(step) {
    constexpr int64_t kTaskCycles = 30000;
    const int64_t cycles = step.rows * (60 + 2 * step.classes);
    threads_ = useful_threads(threads, cycles);
    tasks_ = std::min(step.rows, std::max<int64_t>(threads_, cycles / kTaskCycles));
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, tasks_, [&](int64_t task, int) {
      const Range rows = share(step_.rows, tasks_, task);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const T* x = frame.at<T>(step_.logits) + row * step_.classes;
        const int64_t label = frame.at<int64_t>(step_.labels)[row];
        if (step_.loss_grad == kNoSlot)
          frame.at<T>(step_.out)[row] = label < 0 ? 0 : loss(x, label);
        else
          gradient(frame.at<T>(step_.out) + row * step_.classes, x, label, frame.at<T>(step_.loss_grad)[row]);
      }
    });
  }

 private:
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  int lanes_at(int64_t first) const { return std::min<int64_t>(kLanes<T>, step_.classes - first); }

  /// Lanes past the end of the row hold minus infinity.
  FUSELET_INLINE Vec<T> logits_at(const T* x, int64_t first) const {
    if (lanes_at(first) == kLanes<T>) return load(x + first);
    return lane_indices<T>() < T(lanes_at(first)) ? load(x + first) : splat(kLowest);
  }

  /// A NaN may be missed here; it still reaches the sum.
  T largest(const T* x) const {
    Vec<T> best = splat(kLowest);
    for (int64_t c = 0; c < step_.classes; c += kLanes<T>) {
      const Vec<T> logits = logits_at(x, c);
      best = best > logits ? best : logits;
    }
    T result = kLowest;
    for (int i = 0; i < kLanes<T>; ++i) result = std::max<T>(result, best[i]);
    return result;
  }

  /// Also stores the terms, unless `terms` is null.
  T sum_exponentials(const T* x, T shift, T* terms) const {
    constexpr int64_t kChunk = 32 * kLanes<T>;
    double total = 0;
    for (int64_t first = 0; first < step_.classes; first += kChunk) {
      Vec<T> sum{};
      for (int64_t c = first; c < std::min(first + kChunk, step_.classes); c += kLanes<T>) {
        const Vec<T> term = formulas::exp(logits_at(x, c) - shift);
        sum += term;
        if (terms) store_lanes(terms + c, term, lanes_at(c));
      }
      total += sum_lanes(sum);
    }
    return total;
  }

  T loss(const T* x, int64_t label) const {
    const T shift = largest(x);
    return formulas::log(sum_exponentials(x, shift, nullptr)) - (x[label] - shift);
  }

  void gradient(T* out, const T* x, int64_t label, T loss_grad) const {
    if (label < 0) return std::fill(out, out + step_.classes, 0);
    const T sum = sum_exponentials(x, largest(x), out), scale = loss_grad / sum, at_label = out[label];
    for (int64_t c = 0; c < step_.classes; ++c) out[c] *= scale;
    out[label] = (at_label - sum) * scale;
  }

  const CrossEntropyStep& step_;
  int threads_;
  int64_t tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const CrossEntropyStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<CrossEntropy<float>>(step, threads);
  return std::make_unique<CrossEntropy<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
