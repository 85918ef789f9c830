// Picks the algorithm that expects to take the fewest cycles, and runs it over threads or over slices.
#include "cpu/conv/algorithm.h"
#include "cpu/kept.h"
#include "cpu/kernels.h"
#include "cpu/matmul/panel.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// How many units may add to the same sums before rounding errors start to show.
constexpr int64_t kUnitsPerPart = 512;
/// Slices are pointless once the weights alone crowd them out of the cache.
constexpr int64_t kSlicedWeightBytes = kLevel2Bytes * 7 / 4;

template <class T>
std::unique_ptr<Convolution<T>> fastest_convolution(const ConvStep& step, int threads) {
  const Correlation problem(step, step.pass);
  if constexpr (std::is_same_v<T, float>)
    if (step.row_major) return make_row_major(problem, threads);
  auto best = make_direct<T>(problem, threads);
  keep_faster(best, make_depthwise<T>(problem, threads));
  if constexpr (std::is_same_v<T, float>) {
    if (const auto clipped = problem.without_padding()) keep_faster(best, make_direct<T>(*clipped, threads));
    keep_faster(best, make_flat(problem, threads));
    keep_faster(best, make_planar(problem, threads));
    for (const Transforms& transforms : kTransforms) {
      keep_faster(best, make_winograd(problem, transforms, threads));
      keep_faster(best, make_batched(problem, transforms, threads));
    }
    if (step.pass == ConvPass::InputGrad)
      keep_faster(best, make_scatter({step, ConvPass::Forward}, step.y_density, threads));
  }
  return best;
}

template <class T>
std::unique_ptr<WeightGradient<T>> fastest_gradient(const ConvStep& step, int threads) {
  const Correlation problem(step, step.pass);
  if constexpr (std::is_same_v<T, float>)
    if (step.row_major) return make_row_major_gradient(problem, threads);
  auto best = make_direct_gradient<T>(problem, threads);
  keep_faster(best, make_depthwise_gradient<T>(problem, threads));
  if constexpr (std::is_same_v<T, float>) {
    keep_faster(best, make_planar_gradient(problem, threads));
    for (const Transforms& transforms : kTransforms) {
      keep_faster(best, make_winograd_gradient(problem, transforms, threads));
      keep_faster(best, make_batched_gradient(problem, transforms, threads));
    }
    keep_faster(best, make_sparse_gradient(problem, step.y_density, threads));
  }
  return best;
}

/// What the kernels of all three passes share. Each is both a whole and a sliced kernel.
template <class T>
class ConvKernel : public Kernel, public SlicedKernel {
 protected:
  ConvKernel(const ConvStep& step, int threads) : step_(step), threads_(threads) {}

  Operands<T> operands(const Frame& frame, int64_t images) const {
    T *source = frame.at<T>(step_.x), *target = frame.at<T>(step_.y);
    if (step_.pass == ConvPass::InputGrad) std::swap(source, target);
    const auto ending = Ending<T>::of(step_.epilogue, frame);
    return {images, source, target, frame.at<T>(step_.w), ending, reinterpret_cast<T*>(frame.workspace)};
  }

  const ConvStep step_;
  const int threads_;
};

template <class T>
class ConvolutionKernel final : public ConvKernel<T> {
 public:
  ConvolutionKernel(const ConvStep& step, int threads, bool sliced) : ConvKernel<T>(step, threads) {
    algorithm_ = fastest_convolution<T>(step, sliced ? 1 : threads);
    const int64_t tasks = algorithm_->pieces * algorithm_->units(step.geometry.batch);
    workers_ = sliced ? threads : useful_threads(std::min<int64_t>(threads, tasks), algorithm_->cycles);
    prepared_ = whole_lines<T>(algorithm_->prepared_size);
    // Lines are slow to pass from one core to another, so each prepares weights of its own if that is cheap.
    private_ = workers_ * prepared_ * 10 < algorithm_->cycles && prepared_ * sizeof(T) <= kSlicedWeightBytes;

    share_ = private_ * prepared_ + (sliced ? 0 : whole_lines<T>(algorithm_->scratch));
    if (share_ > 0) share_ += kThreadGap<T>;
  }

  bool suits_slices() const {
    return algorithm_->prepare_tasks > 0 && prepared_ * sizeof(T) <= kSlicedWeightBytes;
  }

  int64_t workspace_bytes() const override {
    return kCacheLine + (!private_ * prepared_ + workers_ * share_) * sizeof(T);
  }
  int64_t scratch_bytes() const override { return algorithm_->scratch * sizeof(T) + kBufferSlack; }
  int64_t efficient_images() const override { return algorithm_->efficient_images; }
  bool fetches_ahead() const override { return algorithm_->fetches_ahead; }

  void prepare(const Frame& frame) const override {
    const int64_t tasks = algorithm_->prepare_tasks;
    const auto prepare_in = [&](T* prepared) {
      Operands<T> operands = this->operands(frame, 0);
      operands.prepared = prepared;
      parallel_for(useful_threads(this->threads_, prepared_ / 4), tasks,
                   [&](int64_t task, int) { algorithm_->prepare(operands, task); });
    };
    kept(frame) = tasks > 0 && this->step_.fixed_filter
                      ? kept_weights<T>(frame, this->step_.w, algorithm_->form, prepared_, prepare_in)
                      : nullptr;
    if (tasks == 0 || kept(frame)) return;
    if (!private_) return prepare_in(workspace(frame));
    parallel(workers_, [&](int worker) {
      for (int64_t task = 0; task < tasks; ++task) algorithm_->prepare(operands_of(frame, 0, worker), task);
    });
  }

  void run(const Frame& frame) const override {
    prepare(frame);
    const int64_t images = this->step_.geometry.batch, pieces = algorithm_->pieces;
    parallel_for(workers_, algorithm_->units(images) * pieces, [&](int64_t task, int worker) {
      T* const scratch = workspace(frame) + prepared_ + worker * share_;
      algorithm_->compute(operands_of(frame, images, worker), task % pieces, task / pieces, scratch);
    });
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    Operands<T> operands = operands_of(frame, slice.images, slice.part);
    const int64_t pieces = algorithm_->pieces, tasks = algorithm_->units(slice.images) * pieces;
    parallel_for(1, tasks, [&](int64_t task, int) {
      operands.upcoming = slice.upcoming.share(tasks, task);
      algorithm_->compute(operands, task % pieces, task / pieces, reinterpret_cast<T*>(slice.scratch));
    });
  }

 private:
  static const T*& kept(const Frame& frame) { return *reinterpret_cast<const T**>(frame.workspace); }
  static T* workspace(const Frame& frame) { return reinterpret_cast<T*>(frame.workspace + kCacheLine); }

  Operands<T> operands_of(const Frame& frame, int64_t images, int worker) const {
    Operands<T> operands = this->operands(frame, images);
    operands.prepared =
        kept(frame) ? const_cast<T*>(kept(frame)) : workspace(frame) + private_ * worker * share_;
    return operands;
  }

  std::unique_ptr<Convolution<T>> algorithm_;
  int workers_;
  bool private_;
  /// The workspace has a line for the address of kept weights, shared weights or none, and then for each
  /// worker its own weights or none, and its scratch.
  int64_t prepared_, share_;
};

/// The batch is cut into parts. Each makes a whole gradient of its own, and those are summed at the end.
template <class T>
class WeightGradientKernel final : public ConvKernel<T> {
 public:
  WeightGradientKernel(const ConvStep& step, int threads, bool sliced) : ConvKernel<T>(step, threads) {
    const Correlation problem(step, step.pass);
    algorithm_ = fastest_gradient<T>(step, sliced ? 1 : threads);
    weights_ = problem.groups * problem.group_weights;
    sums_ = whole_lines<T>(algorithm_->sums_size);
    scratch_ = whole_lines<T>(algorithm_->scratch);
    workers_ = useful_threads(threads, algorithm_->cycles);
    parts_ = sliced ? threads : choose_parts();
    // Slices leave their sums in the workspace, whereas a whole task is done with its own when it ends.
    share_ = (sliced ? algorithm_->pieces * sums_ : sums_ + scratch_) + kThreadGap<T>;
    partial_ = (sliced ? parts_ : workers_) * share_;
  }

  bool suits_slices() const {
    return algorithm_->pieces * sums_ * sizeof(T) <= kSlicedWeightBytes &&
           algorithm_->units(1) * ceil_div(this->step_.geometry.batch, parts_) <= 2 * kUnitsPerPart;
  }

  int64_t workspace_bytes() const override {
    return (partial_ + (parts_ > 1 ? parts_ * weights_ : 0)) * sizeof(T);
  }
  int64_t scratch_bytes() const override { return scratch_ * sizeof(T) + kBufferSlack; }
  int64_t efficient_images() const override { return algorithm_->efficient_images; }
  bool fetches_ahead() const override { return algorithm_->fetches_ahead; }

  void run(const Frame& frame) const override {
    const Operands<T> operands = this->operands(frame, this->step_.geometry.batch);
    emit_and_merge(operands, [&](int64_t part, int64_t piece, int worker) {
      T* const sums = operands.prepared + worker * share_;
      accumulate(operands, piece, share(algorithm_->units(operands.images), parts_, part), true, sums,
                 sums + sums_);
      return sums;
    });
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    const Operands<T> operands = this->operands(frame, slice.images);
    for (int64_t piece = 0; piece < algorithm_->pieces; ++piece)
      accumulate(operands, piece, {0, algorithm_->units(slice.images)}, slice.opens_part,
                 kept_sums(operands, slice.part, piece), reinterpret_cast<T*>(slice.scratch),
                 slice.upcoming.share(algorithm_->pieces, piece));
  }

  void finish(const Frame& frame) const override {
    const Operands<T> operands = this->operands(frame, 0);
    emit_and_merge(operands,
                   [&](int64_t part, int64_t piece, int) { return kept_sums(operands, part, piece); });
  }

 private:
  /// The fewest that keep the sums accurate and all threads about equally busy.
  int64_t choose_parts() const {
    const int64_t units = algorithm_->units(this->step_.geometry.batch);
    int64_t parts = ceil_div(units, kUnitsPerPart);
    const auto uneven = [&](int64_t tasks) { return 8 * tasks < 7 * round_up(tasks, workers_); };
    while (parts < units && uneven(parts * algorithm_->pieces)) ++parts;
    return parts;
  }

  T* kept_sums(const Operands<T>& operands, int64_t part, int64_t piece) const {
    return operands.prepared + part * share_ + piece * sums_;
  }

  void accumulate(Operands<T> operands, int64_t piece, Range units, bool first, T* sums, T* scratch,
                  const Upcoming& upcoming = {}) const {
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      if (unit % 8 == 7) check_interrupt();
      operands.upcoming = upcoming.share(units.size(), unit - units.begin);
      algorithm_->accumulate(operands, piece, unit, first && unit == units.begin, sums, scratch);
    }
  }

  template <class F>
  void emit_and_merge(const Operands<T>& operands, const F& sums_of) const {
    T* const partial = parts_ > 1 ? operands.prepared + partial_ : operands.weights;
    const int64_t pieces = algorithm_->pieces;
    parallel_for(workers_, parts_ * pieces, [&](int64_t task, int worker) {
      const int64_t part = task / pieces, piece = task % pieces;
      algorithm_->emit(piece, sums_of(part, piece, worker), partial + part * weights_);
    });
    if (parts_ > 1) sum_parts(this->threads_, partial, parts_, weights_, operands.weights);
  }

  std::unique_ptr<WeightGradient<T>> algorithm_;
  int workers_;
  int64_t weights_, sums_, scratch_, parts_;
  int64_t share_;    ///< Of the workspace, for one thread.
  int64_t partial_;  ///< Where the parts' gradients start in the workspace.
};

/// A layer that takes each pixel alone multiplies the matrices x[pixel, c] and w[k, c].
std::optional<MatmulStep> as_product(const ConvStep& step) {
  const ConvGeometry& g = step.geometry;
  const int64_t c = g.in_channels, k = g.out_channels;
  int64_t pixels = g.batch;
  for (const WindowAxis& axis : g.axes) {
    if (axis.kernel > 1 || axis.stride > 1 || axis.input != axis.output) return {};
    pixels *= axis.input;
  }
  const Epilogue& end = step.epilogue;
  if (step.row_major || g.groups > 1 || std::min(c, k) < kSlab) return {};
  const Matrix x{step.x, 0, c, 1}, y{step.y, 0, k, 1};
  switch (step.pass) {
    case ConvPass::Forward: return {{step.dtype, 1, pixels, k, c, x, {step.w, 0, 1, c}, step.y, end}};
    case ConvPass::InputGrad: return {{step.dtype, 1, pixels, c, k, y, {step.w, 0, c, 1}, step.x, end}};
    case ConvPass::WeightGrad: return {{step.dtype, 1, k, c, pixels, {step.y, 0, 1, k}, x, step.w}};
  }
  __builtin_unreachable();
}

template <class Interface>
std::unique_ptr<Interface> make(const ConvStep& step, int threads) {
  constexpr bool sliced = std::is_same_v<Interface, SlicedKernel>;
  const auto of = [&]<class Concrete>() -> std::unique_ptr<Interface> {
    auto kernel = std::make_unique<Concrete>(step, threads, sliced);
    if (sliced && !kernel->suits_slices()) return nullptr;
    return kernel;
  };
  const auto in = [&]<class T>(T) {
    return step.pass == ConvPass::WeightGrad ? of.template operator()<WeightGradientKernel<T>>()
                                             : of.template operator()<ConvolutionKernel<T>>();
  };
  return step.dtype == DType::Float64 ? in(double{}) : in(float{});
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const ConvStep& step, int threads) {
  const std::optional<MatmulStep> product = as_product(step);
  if (!product) return make<Kernel>(step, threads);
  if (is_long(step.epilogue)) return skipping_zeros(*product, threads, make<Kernel>(step, threads));
  return make_kernel(*product, threads);
}

std::unique_ptr<SlicedKernel> make_sliced_kernel(const ConvStep& step, int threads) {
  return step.row_major ? nullptr : make<SlicedKernel>(step, threads);
}

bool prefers_row_major(const ConvStep& step, int64_t transposed_elements, int threads) {
  constexpr double kCyclesToTranspose = 1;
  if (step.dtype != DType::Float32) return false;
  ConvStep other = step;
  other.row_major = true;
  const auto compare = [&](const auto& fastest) {
    const auto row_major = fastest(other, threads);
    return row_major &&
           row_major->cycles < fastest(step, threads)->cycles + kCyclesToTranspose * transposed_elements;
  };
  return step.pass == ConvPass::WeightGrad ? compare(fastest_gradient<float>)
                                           : compare(fastest_convolution<float>);
}

}  // namespace fl::cpu::FUSELET_ISA
