// One chain's share of a Gibbs step, as block sweeps and single-site sweeps both see it.
#pragma once

#include "cpu/gibbs/unit_rows.h"
#include "cpu/kernel.h"
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

template <class T>
struct Chain {
  const GibbsStep& step;
  const Frame& frame;
  int64_t index;

  /// `stage` is a position in annealing's schedule, and means nothing otherwise.
  T beta(int64_t stage) const {
    if (step.betas == kNoSlot) return frame.arguments[step.beta].real;
    return frame.at<T>(step.betas)[step.tally == Tally::LogWeight ? stage : index];
  }
  formulas::Noise noise(int64_t turn) const {
    const uint64_t counter = frame.arguments[step.counter].integer;
    return {formulas::philox(frame.arguments[step.seed].integer, counter + turn * step.chains + index)};
  }
  double& tally() const { return frame.at<double>(step.tallies)[index]; }

  /// Its row of a slot, or null if there is no slot.
  template <class Element = T>
  Element* row(SlotId slot, int64_t step_between_chains) const {
    return slot == kNoSlot ? nullptr : frame.at<Element>(slot) + index * step_between_chains;
  }
  /// Copies a row to a result, if that is wanted.
  void give(SlotId slot, const T* from, int64_t size) const {
    if (slot != kNoSlot) std::copy_n(from, size, row(slot, size));
  }
};

/// Sets what lies between the end of a row and the end of its last vector to zero.
template <class T>
FUSELET_INLINE void clear_padding(T* row, int64_t size) {
  const int64_t whole = size / kLanes<T> * kLanes<T>;
  if (whole < size) store(row + whole, lane_indices<T>() < T(size - whole) ? load(row + whole) : 0);
}

/// What acts on one layer of one chain.
template <class T>
struct Influences {
  Influences(const Chain<T>& chain, const GibbsLayer& layer, bool quadratic, const T* below, const T* above)
      : size(layer.size),
        quadratic(quadratic),
        bias(chain.row(layer.bias, layer.bias_for_each_chain * size)),
        base(chain.row(layer.base, 0)),
        clamp(chain.template row<const bool>(layer.clamp, layer.clamp_for_each_chain * size)),
        inputs{below ? below : above, below ? above : nullptr} {}

  formulas::Tempering<T> tempering(T beta) const { return formulas::Tempering<T>::of(beta, base, quadratic); }

  /// The fields of the units in [first, end), which go to the start of `out`.
  void fields(formulas::Tempering<T> tempering, int64_t first, int64_t end, T* out) const {
    const Influences self = *this;  // Or each store would have the compiler load the members again.
    const auto fill = [&](const auto& input, const T* base) FUSELET_INLINED {
      for (int64_t i = first; i < end; i += kLanes<T>)
        store(out + i - first, tempering.field(load(self.bias + i) + input(i), read(base, i)));
    };
    const auto sole_input = [&](int64_t i) FUSELET_INLINED { return load(self.inputs[0] + i); };
    if (!inputs[0] || inputs[1]) return fill([&](int64_t i) FUSELET_INLINED { return self.input(i); }, base);
    base ? fill(sole_input, base) : fill(sole_input, nullptr);
  }

  /// `coupling` is the share of the layer's inputs that is counted with it.
  double harmony(const T* state, T coupling) const {
    Vec<T> sum{};
    for (int64_t i = 0; i < size; i += kLanes<T>) {
      const Vec<T> own = load(bias + i) - read(base, i);
      sum += formulas::harmony(load(state + i), coupling == 0 ? own : own + coupling * input(i),
                               quadratic && !base);
    }
    return sum_lanes(sum);
  }

  int64_t size;
  bool quadratic;
  const T *bias, *base;
  const bool* clamp;
  const T*
      inputs[2];  ///< The weighted sums of the neighbouring layers. Missing ones are null, and come last.

 private:
  FUSELET_INLINE static Vec<T> read(const T* row, int64_t i) { return row ? load(row + i) : Vec<T>{}; }
  FUSELET_INLINE Vec<T> input(int64_t i) const {
    return inputs[1] ? load(inputs[0] + i) + load(inputs[1] + i) : read(inputs[0], i);
  }
};

std::unique_ptr<Kernel> make_single_site_kernel(const GibbsStep& step, int threads);

}  // namespace fl::cpu::FUSELET_ISA
