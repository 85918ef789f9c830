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
  int* positions;
};

/// Lists where `now` differs from `seen`, in order, and brings `seen` up to date. Returns the list's length.
template <class T>
FUSELET_DEVICE int list_changes(const T* now, T* seen, int size, bool anew, const UpdateMemory<T>& memory) {
  __shared__ int of_warp[kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  int count = 0;
  for (int first = 0; first < size; first += blockDim.x) {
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
    int counts = lane < blockDim.x / kWarpSize ? of_warp[lane] * (0x10000 + (lane < warp)) : 0;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2)
      counts += __shfl_xor_sync(kAllLanes, counts, distance);
    if (change != 0) {
      const int place = count + (counts & 0xffff) + __popc(changed & ((1u << lane) - 1));
      memory.changes[place] = change;
      memory.positions[place] = i;
    }
    count += counts >> 16;
    __syncthreads();
  }
  return count;
}

/// input += sum over the list of change * weights[position]. A thread takes 16 bytes of a row, and as many
/// teams as the block holds take turns through the list.
template <class T>
FUSELET_DEVICE void add_listed(int count, const T* weights, int pitch, T* input, int size, bool anew,
                               const UpdateMemory<T>& memory) {
  constexpr int kWidth = 16 / sizeof(T), kInFlight = 8, kMostTeams = 16;
  const unsigned packs = pitch / kWidth, teams = min(max(blockDim.x / packs, 1u), unsigned(kMostTeams));
  for (unsigned item = threadIdx.x; item < teams * packs; item += blockDim.x) {
    const unsigned team = item / packs;
    const T* column = weights + (item - team * packs) * kWidth;
    Pack<T, kWidth> sum{};
    for (int first = team; first < count; first += kInFlight * teams) {
      Pack<T, kWidth> rows[kInFlight]{};
#pragma unroll
      for (int k = 0; k < kInFlight; ++k)
        if (const int i = first + k * teams; i < count)
          rows[k] = load<kWidth>(column + memory.positions[i] * pitch);
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const int i = first + k * teams;
        const T change = i < count ? memory.changes[i] : 0;
#pragma unroll
        for (int j = 0; j < kWidth; ++j) sum[j] += change * rows[k][j];
      }
    }
    store(memory.partials + item * kWidth, sum);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    T sum = memory.partials[i];
#pragma unroll 4
    for (unsigned team = 1; team < teams; ++team) sum += memory.partials[team * pitch + i];
    input[i] = anew ? sum : input[i] + sum;
  }
  __syncthreads();
}

/// Shared memory starts with `partials` elements for an update's partial sums, then twice `longest` for its
/// list. Weights are found in `copies`, at the offset that the table gives, if `copied` has their link's bit.
template <class T>
FUSELET_DEVICE void gibbs_chain(Word first, Word second, Word third, const T* betas, double* tallies,
                                unsigned long long seed, unsigned long long counter, T beta,
                                const LayerWords<Word>* table, const T* copies, unsigned copied, int partials,
                                int longest) {
  const Chain<T> chain{unpacked<GibbsAttributes>(first, second, third), betas, tallies, seed, counter, beta};
  T* const shared = dynamic_shared<T>();
  const UpdateMemory<T> memory{shared, shared + partials,
                               reinterpret_cast<int*>(shared + partials + longest)};
  const auto row_at = [&](int offset) { return offset < 0 ? nullptr : shared + offset; };

  // The stream of weights would push all of this out of L1.
  __shared__ LayerWords<Word> layers[kMaxGibbsLayers];
  __shared__ Turn<T> turns[kWarpSize];
  for (int i = threadIdx.x; i < chain.layer_count * sizeof *table / sizeof(Word); i += blockDim.x)
    reinterpret_cast<Word*>(layers)[i] = reinterpret_cast<const Word*>(table)[i];
  __syncthreads();
  for (int l = 0; l < chain.layer_count; ++l) {
    const LayerRows<T> layer(layers[l]);
    const auto& rows = layers[l].rows;
    for (int i = threadIdx.x; i < layer.size; i += blockDim.x) {
      row_at(rows.bias)[i] = layer.bias[i];
      if (layer.base) row_at(rows.base)[i] = layer.base[i];
      if (layer.given) row_at(rows.state)[i] = layer.given[i];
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
    for (int l = 0; l < chain.layer_count; ++l) {
      const auto& rows = layers[l].rows;
      const bool is_its_turn = chain.is_turn_of(l, number);
      if (!is_its_turn && !chain.weighs(number) && !chain.measures(number)) continue;
#pragma unroll 1
      for (int side = 0; side < 2 && is_its_turn; ++side) {
        T* input = row_at(rows.inputs[side]);
        if (!input) continue;
        const LayerWords<Word>& from = layers[neighbour(l, side)];
        const auto source = unpacked<LayerAttributes>(from.attributes);
        if (source.frozen && number > 1) continue;
        const bool anew = number / 2 % formulas::kSweepsBetweenSums == 0;
        const int count =
            list_changes(row_at(from.rows.state), row_at(rows.seen[side]), source.size, anew, memory);
        const Word where = layers[l].weights[side];
        const T* weights =
            Word{copied >> (2 * l + side) & 1 ? reinterpret_cast<unsigned long long>(copies) + where.bits
                                              : where.bits};
        add_listed(count, weights, layers[l].weight_pitch, input,
                   unpacked<LayerAttributes>(layers[l].attributes).size, anew, memory);
      }
      LayerRows<T> layer(layers[l]);
      layer.bias = row_at(rows.bias), layer.base = row_at(rows.base);
      layer.state = row_at(rows.state), layer.spare = row_at(rows.spare);
      layer.inputs[0] = row_at(rows.inputs[0]), layer.inputs[1] = row_at(rows.inputs[1]);
      tally += take_turn(chain, layer, l, number, turns[number % kWarpSize]);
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
