// Sorting and searching. Each row is cut into runs of `span` elements, a power of two, which a bitonic
// network sorts in shared memory. Pairs of runs are then merged until one is left. A run keeps only its first
// `count` elements, so runs lie in [rows, runs, min(count, span)], and the last of them are the results.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/ordering.h"

namespace fl::cuda {

/// A block takes `Tile` elements, which may be several runs.
template <class T, int Tile>
FUSELET_DEVICE void sort_runs(const T* x, long long* positions, T* values, long long rows, long long length,
                              long long count, int span, bool descending) {
  using Key = formulas::SortKey<T>;
  __shared__ Key keys[Tile];
  __shared__ int places[Tile];  // Within the run. They settle ties, which also keeps the padding last.
  const long long runs = (length + span - 1) / span,
                  first_run = static_cast<long long>(blockIdx.x) * (Tile / span);
  for (int i = threadIdx.x; i < Tile; i += blockDim.x) {
    const long long run = first_run + i / span, row = run / runs, position = run % runs * span + i % span;
    keys[i] = row < rows && position < length ? formulas::sort_key(x[row * length + position], descending)
                                              : ~Key{0};
    places[i] = i % span;
  }
  __syncthreads();

  for (int size = 2; size <= span; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < Tile / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = 2 * distance == size ? low ^ (size - 1) : low + distance;
        const Key a = keys[low], b = keys[high];
        const int p = places[low], q = places[high];
        if (a < b || (a == b && p < q)) continue;
        keys[low] = b, keys[high] = a;
        places[low] = q, places[high] = p;
      }
      __syncthreads();
    }
  }

  const long long kept = count < span ? count : span;
  for (int i = threadIdx.x; i < Tile; i += blockDim.x) {
    const long long run = first_run + i / span, row = run / runs, position = run % runs * span + places[i];
    if (row >= rows || i % span >= kept || position >= length) continue;
    positions[run * kept + i % span] = position;
    if (values) values[run * kept + i % span] = x[row * length + position];
  }
}

/// A thread finds one element's rank, by counting what comes before it in the other run of its pair.
template <class T>
FUSELET_DEVICE void merge_runs(const long long* positions, const T* values, long long* merged_positions,
                               T* merged_values, long long rows, long long length, long long count,
                               long long span, bool descending) {
  const long long runs = (length + span - 1) / span, kept = min(count, span), merged = min(count, 2 * span);
  const long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  const long long place = at % kept, run = at / kept % runs, row = at / kept / runs, other = run ^ 1;
  if (row >= rows || run * span + place >= length) return;
  const long long others = other < runs ? min(kept, length - other * span) : 0;
  const long long rank = place + formulas::insertion_point(values + (row * runs + other) * kept, others,
                                                           values[at], other < run, descending);
  if (rank >= merged) return;
  const long long to = (row * ((runs + 1) / 2) + run / 2) * merged + rank;
  merged_positions[to] = positions[at];
  if (merged_values) merged_values[to] = values[at];
}

template <class T>
FUSELET_DEVICE void search(const T* sorted, const T* values, long long* out, long long rows, long long length,
                           long long count, bool right) {
  const long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < rows * count)
    out[at] = formulas::insertion_point(sorted + at / count * length, length, values[at], right);
}

}  // namespace fl::cuda
