// What a convolution algorithm offers to `conv.cpp`, which picks one and spreads it over threads.
//
// Work is cut two ways: into units, which are runs of pixels, and into pieces, which are blocks of channels.
#pragma once

#include <memory>

#include "cpu/conv/correlation.h"
#include "cpu/conv/winograd_transforms.h"
#include "cpu/kernel.h"
#include "cpu/matmul/ending.h"

namespace fl::cpu::FUSELET_ISA {

/// For algorithms that sum all the taps of an output in one register.
inline constexpr int64_t kMostTapsInOneSum = 1024;

/// Named as in `Correlation`. The weight gradient reads `target` and writes weights.
template <class T>
struct Operands {
  int64_t images;
  const T* source;
  T *target, *weights;
  Ending<T> ending;
  T* prepared;
  Upcoming upcoming{};  ///< This task's share.
};

/// Sizes are in elements. Memory is aligned to a cache line, and may be read a line past its end.
struct Demands {
  int64_t pieces = 1;
  int64_t scratch = 0;
  int64_t efficient_images = 1;
  bool fetches_ahead = false;  ///< As in `SlicedKernel`.
  /// An estimate for the whole batch, summed over threads, whether they work or wait.
  double cycles = 0;
};

/// Computes the forward pass or the input gradient.
template <class T>
class Convolution : public Demands {
 public:
  virtual ~Convolution() = default;
  virtual int64_t units(int64_t images) const = 0;
  /// Fills a share of `Operands::prepared` from the weights. Without any such tasks, `compute` reads them.
  virtual void prepare(const Operands<T>& operands, int64_t task) const = 0;
  virtual void compute(const Operands<T>& operands, int64_t piece, int64_t unit, T* scratch) const = 0;

  int64_t prepare_tasks = 0, prepared_size = 0;
  Shape form;  ///< Of what is prepared. See `Correlation::form`.
};

template <class T>
class WeightGradient : public Demands {
 public:
  virtual ~WeightGradient() = default;
  virtual int64_t units(int64_t images) const = 0;
  /// Adds a unit's terms to a piece's `sums`, or replaces them if it is the `first`.
  virtual void accumulate(const Operands<T>& operands, int64_t piece, int64_t unit, bool first, T* sums,
                          T* scratch) const = 0;
  /// Turns a piece's sums into its elements of `weights`, and may spoil them.
  virtual void emit(int64_t piece, T* sums, T* weights) const = 0;

  int64_t sums_size = 0;
};

// Each returns null where its algorithm does not apply.
template <class T>
std::unique_ptr<Convolution<T>> make_direct(const Correlation& problem, int threads);
template <class T>
std::unique_ptr<WeightGradient<T>> make_direct_gradient(const Correlation& forward, int threads);
template <class T>
std::unique_ptr<Convolution<T>> make_depthwise(const Correlation& problem, int threads);
template <class T>
std::unique_ptr<WeightGradient<T>> make_depthwise_gradient(const Correlation& forward, int threads);
std::unique_ptr<Convolution<float>> make_flat(const Correlation& problem, int threads);
std::unique_ptr<Convolution<float>> make_planar(const Correlation& problem, int threads);
std::unique_ptr<WeightGradient<float>> make_planar_gradient(const Correlation& forward, int threads);
/// For the input gradient alone. Unlike the others it is given the forward pass. `density` is as in
/// `ConvStep`.
std::unique_ptr<Convolution<float>> make_scatter(const Correlation& forward, double density, int threads);
std::unique_ptr<WeightGradient<float>> make_sparse_gradient(const Correlation& forward, double density,
                                                            int threads);
std::unique_ptr<Convolution<float>> make_winograd(const Correlation& problem, const Transforms& transforms,
                                                  int threads);
std::unique_ptr<WeightGradient<float>> make_winograd_gradient(const Correlation& forward,
                                                              const Transforms& transforms, int threads);
std::unique_ptr<Convolution<float>> make_batched(const Correlation& problem, const Transforms& transforms,
                                                 int threads);
std::unique_ptr<WeightGradient<float>> make_batched_gradient(const Correlation& forward,
                                                             const Transforms& transforms, int threads);
/// For `ConvStep::row_major`, which no other algorithm takes.
std::unique_ptr<Convolution<float>> make_row_major(const Correlation& problem, int threads);
std::unique_ptr<WeightGradient<float>> make_row_major_gradient(const Correlation& forward, int threads);

/// Candidates come in order of accuracy, so a later one has to win clearly.
template <class Algorithm>
void keep_faster(std::unique_ptr<Algorithm>& best, std::unique_ptr<Algorithm> other) {
  if (other && other->cycles < 0.95 * best->cycles) best = std::move(other);
}

/// Adds the time that threads spend waiting to the cycles of some equal tasks.
inline double with_idling(double cycles, int64_t tasks, int threads) {
  return cycles * round_up(tasks, threads) / tasks;
}

/// `count` elements, rounded up to whole cache lines.
template <class T>
constexpr int64_t whole_lines(int64_t count) {
  return round_up(count, kCacheLine / sizeof(T));
}

/// The elements of T that a table for `list_offsets` takes.
template <class T>
constexpr int64_t table_size(int64_t count) {
  return whole_lines<T>((count + kOffsetSlack) * (sizeof(int64_t) / sizeof(T)));
}

}  // namespace fl::cpu::FUSELET_ISA
