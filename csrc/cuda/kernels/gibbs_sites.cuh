// Gibbs sampling of units that are all coupled, one unit after another, and the exchanges of tempering.
#pragma once

#include "cuda/kernels/gibbs_turn.cuh"

namespace fl::cuda {

/// A unit's noise is fixed by its number, so 32 units are drawn at once, by every warp alike. The draws stand
/// up to the first that changes its unit. The block adds that unit's row of weights to the inputs, and goes
/// on from the next.
template <class Kind, class T>
FUSELET_DEVICE void sweep_sites(const Chain<T>& chain, const LayerRows<T>& layer, const T* weights,
                                const Turn<T>& turn, bool is_last) {
  const auto tempering = layer.template tempering<Kind>(turn.beta);
  const int lane = threadIdx.x % kWarpSize;
  T* const input = layer.inputs[0];
  for (int first = 0; first < layer.size;) {
    const int i = first + lane;
    T value = 0, mean = 0, change = 0;
    if (i < layer.size && !layer.is_clamped(i)) {
      const T field = tempering.field(layer.bias[i] + input[i], layer.base_at(i));
      if (is_last || chain.mean_field) mean = Kind::mean(field) * tempering.spread;
      value =
          chain.mean_field ? mean : Kind::draw(field, T(turn.noise.uniform(unsigned(i)))) * tempering.spread;
      change = value - layer.state[i];
    }
    const unsigned changed = __ballot_sync(kAllLanes, change != 0);
    const int settled = changed ? __ffs(changed) : kWarpSize;
    change = __shfl_sync(kAllLanes, change, settled - 1);
    __syncthreads();
    if (threadIdx.x < settled && i < layer.size) settle(layer, i, value, mean, is_last);
    first += settled;
    if (changed)
      for (int j = threadIdx.x; j < layer.size; j += blockDim.x)
        input[j] += change * weights[(first - 1ll) * layer.size + j];
    __syncthreads();
  }
}

/// A block takes a chain, whose states and inputs are its two rows of `memory`.
template <class T>
FUSELET_DEVICE void gibbs_sites(Word chains, Word turns, Word flags, const T* betas, double* tallies,
                                unsigned long long seed, unsigned long long counter, T beta,
                                const LayerWords<Word>* table, const T* weights, T* memory) {
  const Chain<T> chain{unpacked<GibbsAttributes>(chains, turns, flags), betas, tallies, seed, counter, beta};
  LayerRows<T> layer(table[0], blockDim.x);
  layer.state = memory + 2ll * layer.size * blockIdx.x;
  layer.inputs[0] = layer.state + layer.size;
  for (int i = threadIdx.x; i < layer.size; i += blockDim.x) layer.state[i] = layer.given[i];
  __syncthreads();

  double tally = 0;
  for (long long number = 0; number < chain.turns; ++number) {
    if (number % formulas::kSweepsBetweenSums == 0) {
      for (int j = threadIdx.x; j < layer.size; j += blockDim.x) {
        T sum = 0;
#pragma unroll 8
        for (long long i = 0; i < layer.size; ++i) sum += layer.state[i] * weights[i * layer.size + j];
        layer.inputs[0][j] = sum;
      }
      __syncthreads();
    }
    const Turn<T> turn = chain.at(number);
    if (chain.tally == Tally::LogWeight)
      tally += (double(turn.beta) - turn.earlier_beta) * layer.harmony(layer.state, 0.5);
    with_unit(layer.unit, [&]<class Kind>() {
      if constexpr (!formulas::kHasSites<Kind>)
        sweep_sites<Kind>(chain, layer, weights, turn, chain.is_last(number));
    });
  }
  chain.add_to_tally(chain.tally == Tally::Harmony ? layer.harmony(layer.state, 0.5) : tally, true);
}

/// A thread takes a ladder.
template <class T>
FUSELET_DEVICE void exchange_rungs(const T* betas, const double* harmonies, long long* order, T* swapped,
                                   long long ladders, int rungs, unsigned long long seed,
                                   unsigned long long counter) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < ladders)
    formulas::exchange(betas, harmonies + i * rungs, rungs, {formulas::philox(seed, counter + i)},
                       order + i * rungs, swapped ? swapped + i * (rungs - 1) : nullptr);
}

}  // namespace fl::cuda
