// A recurrent layer's pass, with the arrays of `graph/routines/recurrence.h`. At each turn the forward pass
// multiplies h[units] by the weight's transpose, and the backward pass multiplies the gradients of the terms,
// [gates, units], by the weight.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/recurrent.h"

namespace fl::cuda {

template <class T>
struct OneElement {
  FUSELET_DEVICE T load(const T* from) const { return *from; }
  FUSELET_DEVICE void store(T* to, T value) const { *to = value; }
};

template <class T>
FUSELET_DEVICE formulas::CellState<T> load_state(const T* h, const T* c, long long at) {
  return {h ? h[at] : 0, c ? c[at] : 0};
}

template <class T>
FUSELET_DEVICE void store_state(formulas::CellState<T> state, T* h, T* c, long long at) {
  if (h) h[at] = state.h;
  if (c) c[at] = state.c;
}

/// to[columns, rows] from from[rows, columns]. A block takes a square of 32.
template <class T>
FUSELET_DEVICE void transpose(const T* from, T* to, long long rows, long long columns) {
  __shared__ T square[kWarpSize][kWarpSize + 1];
  const long long top = blockIdx.x * kWarpSize, left = blockIdx.y * kWarpSize;
  const int lane = threadIdx.x % kWarpSize, warps = blockDim.x / kWarpSize;
  for (int i = threadIdx.x / kWarpSize; i < kWarpSize; i += warps)
    if (top + i < rows && left + lane < columns) square[i][lane] = from[(top + i) * columns + left + lane];
  __syncthreads();
  for (int i = threadIdx.x / kWarpSize; i < kWarpSize; i += warps)
    if (left + i < columns && top + lane < rows) to[(left + i) * rows + top + lane] = square[lane][i];
}

/// The whole pass in one launch, for a weight that fits on a multiprocessor. A block takes one sequence.
///
/// Each gate has `Span` threads, and each of those has `Columns` columns of the gate's square, `Span` apart.
/// The first `Held` elements of a column stay in registers, and the rest in shared memory. The first `Units`
/// threads also keep one unit's state each. The forward pass is given the weight's transpose.
template <Cell cell, bool Backward, class T, int Units, int Span, int Columns, int Held>
FUSELET_DEVICE void resident_recurrence(const T* weight, const T* bias, const T* given,
                                        const long long* starts, T* out, T* extra, T* kept, const T* h,
                                        const T* c, T* last_h, T* last_c, long long times, long long batch,
                                        bool descending) {
  using Sweep = formulas::Sweep<cell, Backward, T>;
  constexpr int gates = Sweep::kGates, threads = gates * Span, depth = (Units + 3) / 4 * 4;
  __shared__ Pack<T, 4> factors[Backward ? gates : 1][depth / 4];
  __shared__ T sums[gates][Columns * Span];
  Pack<T, 4>* spilled = dynamic_shared<Pack<T, 4>>() + threadIdx.x;

  const int gate = threadIdx.x / Span, first_column = threadIdx.x % Span, unit = threadIdx.x;
  T held[Columns][Held], offsets[Columns];
#pragma unroll
  for (int j = 0; j < Columns; ++j) {
    const int column = min(first_column + j * Span, Units - 1);
    const auto element = [&](int k) {
      return k < Units ? weight[(Backward ? gate * Units + k : k * gates + gate) * Units + column] : 0;
    };
    offsets[j] = bias ? bias[gate * Units + column] : 0;
#pragma unroll
    for (int k = 0; k < Held; ++k) held[j][k] = element(k);
#pragma unroll
    for (int k = Held; k < depth; k += 4)
      spilled[((k - Held) / 4 * Columns + j) * threads] = {element(k), element(k + 1), element(k + 2),
                                                           element(k + 3)};
  }

  const auto multiply = [&] {
    __syncthreads();
    T totals[Columns][2]{};
#pragma unroll
    for (int k = 0; k < depth; k += 4) {
      const Pack<T, 4> factor = factors[Backward ? gate : 0][k / 4];
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        Pack<T, 4> rest{};
        if (k >= Held) rest = spilled[((k - Held) / 4 * Columns + j) * threads];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          totals[j][i % 2] += factor[i] * (k < Held ? held[j][(k + i) % Held] : rest[i]);
      }
    }
#pragma unroll
    for (int j = 0; j < Columns; ++j)
      sums[gate][first_column + j * Span] = offsets[j] + totals[j][0] + totals[j][1];
    __syncthreads();
  };

  const Sweep sweep{given, out, extra, kept, Units};
  const formulas::Timeline<long long> timeline{starts, batch};
  const long long sequence = blockIdx.x;
  formulas::CellState<T> state{};
  T terms[gates]{};
  const auto send = [&] {
#pragma unroll
    for (int g = 0; g < (Backward ? gates : 1); ++g)
      factors[g][unit / 4][unit % 4] = Backward ? terms[g] : state.h;
  };
  const auto receive = [&] {
#pragma unroll
    for (int g = 0; g < gates; ++g) Backward ? state.h += sums[g][unit] : terms[g] = sums[g][unit];
  };
  if (unit < Units) state = load_state(h, c, sequence * Units + unit);
  if (unit < depth) send();

  for (long long turn = 0; turn < times; ++turn) {
    const long long time = descending ? times - 1 - turn : turn, row = timeline.first_row(time) + sequence;
    if (sequence >= timeline.rows(time)) continue;
    T fetched[Sweep::kFetched];  // They arrive during the product.
    if (unit < Units) sweep.fetch(OneElement<T>(), row, unit, fetched);
    multiply();
    if (unit >= Units) continue;
    receive();
    if constexpr (!Backward) formulas::open_gates<cell>(fetched, terms);
    sweep.apply(OneElement<T>(), row, unit, fetched, terms, state);
    send();
  }
  if (Backward && last_h) multiply();
  if (unit >= Units) return;
  if (Backward && last_h) receive();
  store_state(state, last_h, last_c, sequence * Units + unit);
}

/// Gives lane i the sum over the warp of values[i].
template <int Count = kWarpSize, class T>
FUSELET_DEVICE T sum_own_value(const T* values) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    constexpr int half = Count / 2;
    const bool upper = threadIdx.x & half;
    T halves[half];
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const T low = values[i], high = values[i + half];
      halves[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, half);
    }
    return sum_own_value<half>(halves);
  }
}

/// One turn, for any size. A warp takes `Rows` sequences by 32 / `Rows` units. Its lanes divide the depth of
/// the product, and then take one unit of one sequence each.
///
/// The backward pass is given the weight's transpose, and multiplies what it wrote at `earlier_time`. A
/// negative time stands for none.
template <Cell cell, bool Backward, class T, int Rows>
FUSELET_DEVICE void recurrence_turn(const T* weight, const T* bias, const T* given, const long long* starts,
                                    T* out, T* extra, T* kept, const T* h, const T* c, T* next_h, T* next_c,
                                    long long time, long long earlier_time, long long batch,
                                    long long units) {
  using Sweep = formulas::Sweep<cell, Backward, T>;
  constexpr int gates = Sweep::kGates, products = Backward ? 1 : gates, width = kWarpSize / Rows;
  const long long warp = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) / kWarpSize;
  const long long groups = (batch + Rows - 1) / Rows, top = warp % groups * Rows,
                  left = warp / groups * width;
  if (left >= units) return;

  const formulas::Timeline<long long> timeline{starts, batch};
  const long long rows = time < 0 ? 0 : timeline.rows(time), depth = Backward ? gates * units : units;
  const long long multiplied = !Backward          ? (h ? rows : 0)
                               : earlier_time < 0 ? 0
                                                  : timeline.rows(earlier_time);
  const int lane = threadIdx.x % kWarpSize;
  T sums[products][kWarpSize]{};
  if (top < multiplied) {
    const T* factors = Backward ? out + timeline.first_row(earlier_time) * depth : h;
#pragma unroll 2
    for (long long k = lane; k < depth; k += kWarpSize) {
      T column[Rows];
#pragma unroll
      for (int i = 0; i < Rows; ++i) column[i] = factors[min(top + i, multiplied - 1) * depth + k];
#pragma unroll
      for (int j = 0; j < products * width; ++j) {
        const T element = weight[(j / width * units + min(left + j % width, units - 1)) * depth + k];
#pragma unroll
        for (int i = 0; i < Rows; ++i) sums[j / width][i * width + j % width] += column[i] * element;
      }
    }
  }
  T terms[gates];
#pragma unroll
  for (int g = 0; g < products; ++g) terms[g] = sum_own_value(sums[g]);

  const long long sequence = top + lane / width, unit = left + lane % width;
  if (sequence >= batch || unit >= units) return;
  formulas::CellState<T> state = load_state(h, c, sequence * units + unit);
  if (Backward && sequence < multiplied) state.h += terms[0];
  if (sequence < rows) {
    const Sweep sweep{given, out, extra, kept, units};
    const long long row = timeline.first_row(time) + sequence;
    T fetched[Sweep::kFetched];
    sweep.fetch(OneElement<T>(), row, unit, fetched);
#pragma unroll
    for (int g = 0; g < products; ++g) terms[g] += bias ? bias[g * units + unit] : 0;
    if constexpr (!Backward) formulas::open_gates<cell>(fetched, terms);
    sweep.apply(OneElement<T>(), row, unit, fetched, terms, state);
  }
  store_state(state, next_h, next_c, sequence * units + unit);
}

}  // namespace fl::cuda
