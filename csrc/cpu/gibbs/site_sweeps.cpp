// Gibbs sampling of units that are all coupled, one unit after another. A thread takes a chain at a time.
//
// A unit's noise is fixed by its number, so a whole vector of units is drawn at once. The draws stand up to
// the first that changes its unit. That unit's row of weights is added to the inputs, and the rest are drawn
// again.
#include "cpu/gibbs/chain.h"
#include "cpu/gibbs/sparse.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class SiteSweeps final : public Kernel {
 public:
  SiteSweeps(const GibbsStep& step, int threads)
      : step_(step),
        layer_(step.layers[0]),
        units_(rows_of<T>(layer_.unit)),
        pitch_(pitch_of<T>(layer_.size)) {
    const double cycles = 1.0 * step.chains * step.turns * layer_.size * (30 + layer_.size / (4 * kLanes<T>));
    threads_ = useful_threads(threads, std::min(cycles, 1e9));
  }

  int64_t workspace_bytes() const override { return threads_ * thread_bytes(); }

  void run(const Frame& frame) const override {
    parallel_for(threads_, step_.chains, [&](int64_t index, int thread) {
      T* scratch = reinterpret_cast<T*>(frame.workspace + thread * thread_bytes());
      run_chain({step_, frame, index}, scratch, scratch + pitch_, scratch + 2 * pitch_);
    });
  }

 private:
  static constexpr int kWidth = kLanes<T>;

  int64_t thread_bytes() const { return 3 * pitch_ * sizeof(T) + kThreadGapBytes; }

  void run_chain(const Chain<T>& chain, T* state, T* input, T* means) const {
    const int64_t size = layer_.size;
    const Influences<T> influences(chain, layer_, units_.quadratic, input, nullptr);
    std::copy_n(chain.row(layer_.state, size), size, state);
    clear_padding(state, size);
    double tally = 0;
    for (int64_t turn = 0; turn < step_.turns; ++turn) {
      if (turn % 16 == 0) check_interrupt();
      if (turn % formulas::kSweepsBetweenSums == 0) {
        std::fill_n(input, pitch_, 0);
        for (int64_t i = 0; i < size; ++i)
          if (state[i] != 0) add_row(chain, i, state[i], input);
      }
      if (step_.tally == Tally::LogWeight)
        tally += (double(chain.beta(turn + 1)) - chain.beta(turn)) * influences.harmony(state, 0.5);
      const bool gives_means = turn == step_.turns - 1 && layer_.mean != kNoSlot;
      sweep(chain, influences, turn, state, input, gives_means ? means : nullptr);
    }
    chain.tally() = step_.tally == Tally::Harmony ? influences.harmony(state, 0.5) : tally;
    chain.give(layer_.new_state, state, size);
    chain.give(layer_.mean, means, size);
  }

  void sweep(const Chain<T>& chain, const Influences<T>& influences, int64_t turn, T* state, T* input,
             T* means) const {
    const formulas::Tempering<T> tempering = influences.tempering(chain.beta(turn + 1));
    const formulas::Noise noise = chain.noise(turn);
    const auto is_clamped = [&](int64_t i) { return influences.clamp && influences.clamp[i]; };
    for (int64_t i = 0; i < layer_.size;) {
      if (is_clamped(i)) {
        if (means) means[i] = state[i];
        ++i;
        continue;
      }
      const int64_t first = i / kWidth * kWidth, end = std::min<int64_t>(first + kWidth, layer_.size);
      T fields[kWidth], drawn[kWidth], mean[kWidth];
      influences.fields(tempering, first, end, fields);
      if (means || step_.mean_field) units_.mean({end - first, 1, fields, mean});
      if (!step_.mean_field) units_.draw({end - first, 1, fields, drawn}, noise, first);
      for (bool changed = false; i < end && !changed && !is_clamped(i); ++i) {
        if (means) means[i] = mean[i - first] * tempering.spread;
        const T value = (step_.mean_field ? mean : drawn)[i - first] * tempering.spread;
        changed = value != state[i];
        if (changed) add_row(chain, i, value - std::exchange(state[i], value), input);
      }
    }
  }

  void add_row(const Chain<T>& chain, int64_t unit, T amount, T* input) const {
    const int64_t size = layer_.size;
    const T* weights = chain.frame.template at<T>(layer_.weights) + unit * size;
    if (size > 2048) check_interrupt();
    for (int64_t i = 0; i < size; i += kWidth) store(input + i, load(input + i) + amount * load(weights + i));
  }

  GibbsStep step_;
  GibbsLayer layer_;
  UnitRows<T> units_;
  int64_t pitch_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_single_site_kernel(const GibbsStep& step, int threads) {
  if (step.dtype == DType::Float64) return std::make_unique<SiteSweeps<double>>(step, threads);
  return std::make_unique<SiteSweeps<float>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
