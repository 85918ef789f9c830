// One chain's turn of block Gibbs sampling, once its inputs are known. A block takes a chain, and a thread a
// unit or a site. `graph/routines/gibbs.h` has the mathematics.
#pragma once

#include "cuda/kernels/gibbs_words.h"
#include "cuda/kernels/prelude.cuh"

namespace fl::cuda {

template <class Fields, class... Bits>
FUSELET_DEVICE Fields unpacked(Bits... words) {
  const unsigned long long bits[] = {words.bits...};
  Fields fields;
  memcpy(&fields, bits, sizeof fields);
  return fields;
}

/// How a kernel reads its step. The host may instead supply a struct like this that has all the constants
/// spelt out. That makes a kernel for one model alone, in which loops over layers unroll and most branches
/// vanish.
struct AnyModel {
  FUSELET_DEVICE static Word flags(Word given) { return given; }
  FUSELET_DEVICE static LayerWords<Word> layer(const LayerWords<Word>* table, int l) { return table[l]; }
};

/// The sum over the block, in its first thread.
template <class T>
FUSELET_DEVICE T block_sum(T value) {
  __shared__ T of_warp[kWarpSize];
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  __syncthreads();
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) value += of_warp[warp];
  return value;
}

/// What changes from turn to turn.
template <class T>
struct Turn {
  formulas::Noise noise;
  T earlier_beta, beta;  ///< They differ only in annealing.
};

/// The step, as the block's chain sees it.
template <class T>
struct Chain : GibbsAttributes {
  const T* betas;
  double* tallies;
  unsigned long long seed, counter;
  T beta;

  FUSELET_DEVICE Turn<T> at(long long turn) const {
    const formulas::Noise noise{formulas::philox(seed, counter + turn * chains + blockIdx.x)};
    if (tally != Tally::LogWeight) return {noise, 0, betas ? betas[blockIdx.x] : beta};
    const long long stage = layer_count > 1 ? turn / 2 : turn;
    return {noise, betas[stage], betas[stage + 1]};
  }

  /// The whole block calls it, with each thread's share.
  FUSELET_DEVICE void add_to_tally(double share, bool first) const {
    if (tally == Tally::None) return;
    share = block_sum(share);
    if (threadIdx.x == 0) tallies[blockIdx.x] = first ? share : tallies[blockIdx.x] + share;
  }
};

/// The rows of one layer of the block's chain. Those that it lacks are null.
template <class T>
struct LayerRows : LayerAttributes {
  FUSELET_DEVICE LayerRows(const LayerWords<Word>& words, int threads)
      : LayerAttributes(unpacked<LayerAttributes>(words.attributes)),
        threads(threads),
        first_unit(words.first_unit),
        bias(row_of<const T>(words.bias, bias_for_each_chain)),
        base(words.base),
        given(row_of<const T>(words.state)),
        clamp(row_of<const bool>(words.clamp, clamp_for_each_chain)),
        new_state(row_of<T>(words.new_state)),
        mean(row_of<T>(words.mean)) {}

  FUSELET_DEVICE T input(int i) const {
    return (inputs[0] ? inputs[0][i] : 0) + (inputs[1] ? inputs[1][i] : 0);
  }
  FUSELET_DEVICE T base_at(int i) const { return base ? base[i] : 0; }
  FUSELET_DEVICE bool is_clamped(int i) const { return clamp && clamp[i]; }
  template <class Kind>
  FUSELET_DEVICE formulas::Tempering<T> tempering(T beta) const {
    return formulas::Tempering<T>::of(beta, base, Kind::kQuadratic);
  }

  /// This thread's share. `coupling` is the share of the layer's inputs that is counted with it.
  FUSELET_DEVICE T harmony(const T* x, T coupling) const {
    const bool narrows = !base && is_quadratic(unit);
    T sum = 0;
    for (int i = threadIdx.x; i < size; i += threads)
      sum +=
          formulas::harmony(x[i], bias[i] - base_at(i) + (coupling == 0 ? 0 : coupling * input(i)), narrows);
    return sum;
  }

  int threads;
  unsigned first_unit;
  const T *bias, *base, *given;
  const bool* clamp;
  T *new_state, *mean;
  T *state = nullptr, *spare = nullptr, *inputs[2] = {};

 private:
  template <class Element>
  FUSELET_DEVICE Element* row_of(Word slot, bool for_each_chain = true) const {
    Element* rows = slot;
    return slot.bits ? rows + static_cast<long long>(for_each_chain ? size : 0) * blockIdx.x : nullptr;
  }
};

/// Stores a unit's new value, and its mean if this is its last draw.
template <class T>
FUSELET_DEVICE void settle(const LayerRows<T>& layer, int i, T value, T mean, bool is_last) {
  if (layer.is_clamped(i)) value = mean = layer.given[i];
  layer.state[i] = value;
  if (is_last && layer.new_state) layer.new_state[i] = value;
  if (is_last && layer.mean) layer.mean[i] = mean;
}

/// Returns this thread's share of the tally.
template <class Kind, class T>
FUSELET_DEVICE double draw_layer(const Chain<T>& chain, const LayerRows<T>& layer, long long number,
                                 const Turn<T>& turn) {
  using Math = formulas::Math<T>;
  const auto now = layer.template tempering<Kind>(turn.beta),
             earlier = layer.template tempering<Kind>(turn.earlier_beta);
  const bool weighs = chain.weighs(number), sums = weighs || chain.tally == Tally::LogPartition;
  const bool is_last = chain.is_last(number), averages = chain.mean_field || (is_last && layer.mean);
  double tally = 0;
  if constexpr (formulas::kHasSites<Kind>) {
    const int count = chain.categories;
    for (int site = threadIdx.x; site < layer.size / count; site += layer.threads) {
      const int first = site * count;
      T* weights = layer.spare + first;
      const auto weigh = [&](formulas::Tempering<T> tempering) {
        for (int i = first; i < first + count; ++i)
          layer.spare[i] = tempering.field(layer.bias[i] + layer.input(i), layer.base_at(i));
        const T level = Kind::level(weights, count);
        for (int k = 0; k < count; ++k) weights[k] = Math::exp(weights[k]);
        return double(level) + Math::log(Kind::total(weights, count));
      };
      if (weighs) tally -= weigh(earlier);
      const double log_partition = weigh(now);
      if (sums) tally += log_partition;
      const T total = Kind::total(weights, count);
      const int chosen = Kind::choose(weights, count, T(turn.noise.uniform(layer.first_unit + first)));
      for (int k = 0; k < count; ++k)
        settle(layer, first + k, chain.mean_field ? weights[k] / total : T(k == chosen), weights[k] / total,
               is_last);
    }
  } else {
    for (int i = threadIdx.x; i < layer.size; i += layer.threads) {
      const T pull = layer.bias[i] + layer.input(i), base = layer.base_at(i), field = now.field(pull, base);
      if (sums) {
        const formulas::Partition<T> top = Kind::partition(field);
        const auto bottom =
            weighs ? Kind::partition(earlier.field(pull, base)) : formulas::Partition<T>{0, 1};
        tally += top.exponent - bottom.exponent + Math::log(top.factor / bottom.factor);
      }
      const T mean = averages ? Kind::mean(field) * now.spread : 0;
      settle(layer, i,
             chain.mean_field ? mean
                              : Kind::draw(field, T(turn.noise.uniform(layer.first_unit + i))) * now.spread,
             mean, is_last);
    }
  }
  return tally;
}

/// Draws the layer if it is its turn, and returns this thread's share of the tally.
template <class T>
FUSELET_DEVICE double take_turn(const Chain<T>& chain, const LayerRows<T>& layer, int index, long long number,
                                const Turn<T>& turn) {
  const bool drawn = !layer.frozen && chain.is_turn_of(index, number);
  double tally = 0;
  if (drawn)
    tally = with_unit(layer.unit, [&]<class Kind>() { return draw_layer<Kind>(chain, layer, number, turn); });
  const T* state = !drawn && (layer.frozen || number == 0) ? layer.given : layer.state;
  if (chain.measures(number)) {
    __syncthreads();  // A site's thread has written other threads' units.
    tally += layer.harmony(state, drawn);
  }
  if (chain.weighs(number) && !drawn)
    tally += (double(turn.beta) - turn.earlier_beta) * layer.harmony(state, 0);
  return tally;
}

/// A turn whose inputs come from dense products. A row of working memory is a matrix there, with all chains.
template <class T, int Threads, class Model>
FUSELET_DEVICE void gibbs_turn(Word chains, Word turns, Word flags, const T* betas, double* tallies,
                               unsigned long long seed, unsigned long long counter, T beta,
                               const LayerWords<Word>* table, T* memory, long long number) {
  const Chain<T> chain{
      unpacked<GibbsAttributes>(chains, turns, Model::flags(flags)), betas, tallies, seed, counter, beta};
  const Turn<T> turn = chain.at(number);
  double tally = 0;

#pragma unroll
  for (int l = 0; l < chain.layer_count; ++l) {
    const LayerWords<Word> words = Model::layer(table, l);
    LayerRows<T> layer(words, Threads);
    const auto row_at = [&](long long offset) {
      return offset < 0 ? nullptr
                        : memory + offset * chain.chains + static_cast<long long>(blockIdx.x) * layer.size;
    };
    const auto& rows = words.rows;
    layer.state = row_at(rows.state), layer.spare = row_at(rows.spare);
    layer.inputs[0] = row_at(rows.inputs[0]), layer.inputs[1] = row_at(rows.inputs[1]);
    tally += take_turn(chain, layer, l, number, turn);
  }
  chain.add_to_tally(tally, number == 0);
}

}  // namespace fl::cuda
