// All the turns of block Gibbs sampling in one launch. A block keeps a chain in shared memory: its states,
// and the input that each layer has from each neighbour. Before a layer is drawn, the block lists the
// neighbours that have changed, and adds their rows of weights, which come from L2. Blocks never wait for one
// another.
#pragma once

#include "cuda/kernels/gibbs_turn.cuh"

namespace fl::cuda {

/// Working memory for one update of a layer's input.
template <class T>
struct UpdateMemory {
  T* partials;  ///< 16 bytes for each thread, or a whole row if that is more.
  T* changes;
  unsigned* offsets;  ///< Of the rows of weights that the changes multiply.
};

/// Lists where `now` differs from `seen`, in order, and brings `seen` up to date. Returns the list's length.
/// Zeros fill it up to a whole step.
template <int Threads, class T>
FUSELET_DEVICE int list_changes(const T* now, T* seen, int size, int pitch, bool anew,
                                const UpdateMemory<T>& memory) {
  __shared__ int of_warp[kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  int count = 0;
  for (int first = 0; first < size; first += Threads) {
    const int i = first + threadIdx.x;
    T change = 0;
    if (i < size) {
      change = anew ? now[i] : now[i] - seen[i];
      seen[i] = now[i];
    }
    const unsigned changed = __ballot_sync(kAllLanes, change != 0);
    if (lane == 0) of_warp[warp] = __popc(changed);
    __syncthreads();
    // The low half counts the changes of earlier warps, and the high half those of all.
    int counts = lane < Threads / kWarpSize ? of_warp[lane] * (0x10000 + (lane < warp)) : 0;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2)
      counts += __shfl_xor_sync(kAllLanes, counts, distance);
    if (change != 0) {
      const int place = count + (counts & 0xffff) + __popc(changed & ((1u << lane) - 1));
      memory.changes[place] = change;
      memory.offsets[place] = i * pitch;
    }
    count += counts >> 16;
    if (const int place = count + threadIdx.x;
        first + Threads >= size && threadIdx.x < (-count & (kListStep - 1)))
      memory.changes[place] = 0, memory.offsets[place] = 0;
    __syncthreads();
  }
  return count;
}

/// input += sum over the list of change * weights[offset]. A thread takes 16 bytes of a row, and as many
/// teams as the block holds take turns through the list.
template <int Threads, class T>
FUSELET_DEVICE void add_listed(int count, const T* weights, int pitch, T* input, int size, bool anew,
                               const UpdateMemory<T>& memory) {
  constexpr int kWidth = 16 / sizeof(T), kMostTeams = 16;
  const unsigned packs = pitch / kWidth, teams = min(max(Threads / packs, 1u), unsigned(kMostTeams));
  for (unsigned item = threadIdx.x; item < teams * packs; item += Threads) {
    const unsigned team = item / packs;
    const T* column = weights + (item - team * packs) * kWidth;
    Pack<T, kWidth> sum{};
#pragma unroll 2
    for (int first = team * kListStep; first < count; first += teams * kListStep) {
      const auto offsets = load<kListStep>(memory.offsets + first);
      const auto changes = load<kListStep>(memory.changes + first);
      Pack<T, kWidth> rows[kListStep];
#pragma unroll
      for (int k = 0; k < kListStep; ++k) rows[k] = load<kWidth>(column + offsets[k]);
#pragma unroll
      for (int k = 0; k < kListStep; ++k) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) sum[j] += changes[k] * rows[k][j];
      }
    }
    store(memory.partials + item * kWidth, sum);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += Threads) {
    T sum = memory.partials[i];
#pragma unroll 4
    for (unsigned team = 1; team < teams; ++team) sum += memory.partials[team * pitch + i];
    input[i] = anew ? sum : input[i] + sum;
  }
  __syncthreads();
}

/// Shared memory starts with `partials` elements for an update's partial sums, then twice `longest` for its
/// list.
template <class T, int Threads, class Model>
FUSELET_DEVICE void gibbs_chain(Word chains, Word turn_count, Word flags, const T* betas, double* tallies,
                                unsigned long long seed, unsigned long long counter, T beta,
                                const LayerWords<Word>* table, const T* copies, int partials, int longest) {
  const Chain<T> chain{unpacked<GibbsAttributes>(chains, turn_count, Model::flags(flags)),
                       betas,
                       tallies,
                       seed,
                       counter,
                       beta};
  T* const shared = dynamic_shared<T>();
  const UpdateMemory<T> memory{shared, shared + partials,
                               reinterpret_cast<unsigned*>(shared + partials + longest)};
  const auto row_at = [&](int offset) { return offset < 0 ? nullptr : shared + offset; };

  // The stream of weights would push all of this out of L1.
  __shared__ LayerWords<Word> layers[kFewLayers];
  __shared__ Turn<T> turns[kWarpSize];
  for (int i = threadIdx.x; i < chain.layer_count * sizeof *table / sizeof(Word); i += Threads)
    reinterpret_cast<Word*>(layers)[i] = reinterpret_cast<const Word*>(table)[i];
#pragma unroll
  for (int l = 0; l < chain.layer_count; ++l) {
    const LayerWords<Word> words = Model::layer(table, l);
    const LayerRows<T> layer(words, Threads);
    for (int i = threadIdx.x; i < layer.size; i += Threads) {
      row_at(words.rows.bias)[i] = layer.bias[i];
      if (layer.base) row_at(words.rows.base)[i] = layer.base[i];
      if (layer.given) row_at(words.rows.state)[i] = layer.given[i];
    }
  }

  double tally = 0;
  for (long long number = 0; number < chain.turns; ++number) {
    if (number % kWarpSize == 0) {
      __syncthreads();
      if (threadIdx.x < kWarpSize && number + threadIdx.x < chain.turns)
        turns[threadIdx.x] = chain.at(number + threadIdx.x);
    }
    __syncthreads();
#pragma unroll
    for (int l = 0; l < chain.layer_count; ++l) {
      const LayerWords<Word> words = Model::layer(layers, l);
      LayerRows<T> layer(words, Threads);
      layer.bias = row_at(words.rows.bias), layer.base = row_at(words.rows.base);
      layer.state = row_at(words.rows.state), layer.spare = row_at(words.rows.spare);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        layer.inputs[side] = row_at(words.rows.inputs[side]);
        if (int(words.rows.inputs[side]) < 0 || !chain.is_turn_of(l, number)) continue;
        const LayerWords<Word> from = Model::layer(layers, neighbour(l, side));
        const auto source = unpacked<LayerAttributes>(from.attributes);
        if (source.frozen && number > 1) continue;
        const bool anew = (number & (2 * formulas::kSweepsBetweenSums - 1)) < 2;
        const int count = list_changes<Threads>(row_at(from.rows.state), row_at(words.rows.seen[side]),
                                                source.size, words.weight_pitch, anew, memory);
        const long long copy = words.weights_copy[side];
        const T* weights = words.weights[side];
        add_listed<Threads>(count, copy < 0 ? weights : copies + copy, words.weight_pitch, layer.inputs[side],
                            layer.size, anew, memory);
      }
      tally += take_turn(chain, layer, l, number, turns[number & (kWarpSize - 1)]);
    }
  }
  chain.add_to_tally(tally, true);
}

/// to[i, j] = from[i, j] or from[j, i], with zeros from `columns` up to `pitch`. A block takes 32 x 32 of
/// them.
template <class T>
FUSELET_DEVICE void lay_out_weights(const T* from, T* to, long long rows, long long columns, long long pitch,
                                    bool transposes) {
  __shared__ T tile[kWarpSize][kWarpSize + 1];
  const long long across = (pitch + kWarpSize - 1) / kWarpSize;
  const long long top = blockIdx.x / across * kWarpSize, left = blockIdx.x % across * kWarpSize;
  const int lane = threadIdx.x % kWarpSize, warps = blockDim.x / kWarpSize;
  for (int k = threadIdx.x / kWarpSize; k < kWarpSize; k += warps) {
    const int i = transposes ? lane : k, j = transposes ? k : lane;
    const long long row = top + i, column = left + j;
    tile[i][j] =
        row < rows && column < columns ? from[transposes ? column * rows + row : row * columns + column] : 0;
  }
  __syncthreads();
  for (int k = threadIdx.x / kWarpSize; k < kWarpSize; k += warps)
    if (top + k < rows && left + lane < pitch) to[(top + k) * pitch + left + lane] = tile[k][lane];
}

}  // namespace fl::cuda
