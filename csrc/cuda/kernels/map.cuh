// What generated maps share. A loop's axes form two groups. Each thread keeps one position in the fixed
// group, and strides through the walked group, which holds the reduced axes if there are any. A block is a
// tile of `fixed_threads` by `walk_threads`, and `splits` blocks share the walk of each tile.
//
// A thread handles `Lanes` neighbours along the innermost axis, and neighbouring threads go on along that
// axis. `Columns` says that it belongs to the fixed group.
#pragma once

#include "cuda/kernels/reducers.cuh"
#include "cuda/kernels/status.h"

/// CUDA's erff may be two units of rounding off, which 1 + erf(x) magnifies in GELU's tail.
template <>
FUSELET_FORMULA float fl::formulas::erf(float x) {
  const float size = Math<float>::fabs(x);
  return size < 1 ? Math<float>::erf(x) : Math<float>::copysign(1 - FUSELET_LIBM(erfcf)(size), x);
}

namespace fl::cuda {

/// A thread's part of a loop. Counts and positions are in elements.
template <class Index, int Lanes, bool Columns>
struct MapThread {
  static constexpr int kFixedLanes = Columns ? Lanes : 1, kWalkLanes = Columns ? 1 : Lanes;

  Index fixed_count, walk_count;
  unsigned fixed_threads, walk_threads, splits;
  unsigned tile, split;
  Index fixed, first, step;
  bool has_work;

  FUSELET_DEVICE MapThread(unsigned block, Index fixed_count, Index walk_count, unsigned fixed_threads,
                           unsigned walk_threads, unsigned splits, unsigned tiles)
      : fixed_count(fixed_count),
        walk_count(walk_count),
        fixed_threads(fixed_threads),
        walk_threads(walk_threads),
        splits(splits),
        tile(block % tiles),
        split(block / tiles) {
    const unsigned width = Columns ? fixed_threads : walk_threads;
    const unsigned inner = threadIdx.x % width, outer = threadIdx.x / width;
    fixed = (Index(tile) * fixed_threads + (Columns ? inner : outer)) * kFixedLanes;
    first = (Index(split) * walk_threads + (Columns ? outer : inner)) * kWalkLanes;
    step = Index(splits) * walk_threads * kWalkLanes;
    has_work = threadIdx.x < fixed_threads * walk_threads && fixed < fixed_count && first < walk_count;
  }

  /// How many results a tile has.
  FUSELET_DEVICE unsigned results() const { return fixed_threads * kFixedLanes; }
};

/// With many loops in one launch, `table` has each loop's first block, and then a row of `width` operands for
/// each. Returns this block's row, and makes `block` count from the start of that loop.
FUSELET_DEVICE const Word* find_loop(const Word* table, int loops, int width, unsigned& block) {
  int loop = -1;
  for (int i = threadIdx.x % kWarpSize, seen = 0; seen < loops; i += kWarpSize, seen += kWarpSize)
    loop += __popc(__ballot_sync(kAllLanes, i < loops && table[i].bits <= block));
  block -= table[loop].bits;
  return table + loops + loop * width;
}

template <int Lanes, class T, class Index>
FUSELET_DEVICE Pack<T, Lanes> load_strided(const T* address, Index stride) {
  Pack<T, Lanes> pack;
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) pack[lane] = address[lane * stride];
  return pack;
}

/// Stores the lanes before `count`.
template <int Lanes, class T, class Index>
FUSELET_DEVICE void store_first(T* address, const Pack<T, Lanes>& pack, Index count) {
  if (count >= Lanes) return store(address, pack);
#pragma unroll
  for (int lane = 0; lane < Lanes - 1; ++lane)
    if (lane < count) address[lane] = pack[lane];
}

/// `Opcode::Check`. A lane that is not `live` lies past the end of the loop.
FUSELET_DEVICE long long check(bool ok, long long value, long long bound, int kind, bool live, Status* status,
                               long long serial) {
  if (ok) return value;
  if (live && atomicExch(&status->failed, 1u) == 0) {
    volatile FailureReport* report = status->report;
    report->kind = kind;
    report->value = value;
    report->bound = bound;
    report->serial = serial;
    __threadfence_system();
    report->ready = 1;
  }
  return 0;
}

template <class Total>
FUSELET_DEVICE Total from_other_lane(const Total& total, int flip) {
  unsigned words[sizeof(Total) / 4];
  memcpy(&words, &total, sizeof words);
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(kAllLanes, word, flip);
  Total other;
  memcpy(&other, &words, sizeof words);
  return other;
}

/// Merges each thread's `Count` totals with those of the other threads at its fixed position, first inside
/// warps and then through shared memory. Calls `emit(i, total)` once for each of the tile's results. Both
/// sides of the tile are powers of two.
template <bool Columns, int Count, class Total, class Emit>
FUSELET_DEVICE void merge_tile(Total* totals, unsigned fixed_threads, Emit emit) {
  const int fixed_bits = __ffs(fixed_threads) - 1, walk_bits = __ffs(blockDim.x) - 1 - fixed_bits;
  // The bits of a thread's number from `low` up to `high` count walkers within its warp.
  const int low = Columns ? min(fixed_bits, 5) : 0, high = Columns ? 5 : min(walk_bits, 5);
#pragma unroll 1
  for (int bit = low; bit < high; ++bit) {
#pragma unroll
    for (int i = 0; i < Count; ++i) totals[i].merge(from_other_lane(totals[i], 1 << bit));
  }
  const unsigned position = Columns ? threadIdx.x & (fixed_threads - 1) : threadIdx.x >> walk_bits;
  const unsigned walker = Columns ? threadIdx.x >> fixed_bits : threadIdx.x & ((1 << walk_bits) - 1);
  const unsigned group = walker >> (high - low), groups = 1 << (walk_bits - (high - low));
  const unsigned results = fixed_threads * Count;

  Total* shared = dynamic_shared<Total>();
  __syncthreads();
  if (walker == group << (high - low)) {
#pragma unroll
    for (int i = 0; i < Count; ++i) shared[group * results + position * Count + i] = totals[i];
  }
  __syncthreads();
  for (unsigned i = threadIdx.x; i < results; i += blockDim.x) {
    Total total = shared[i];
#pragma unroll 4
    for (unsigned other = 1; other < groups; ++other) total.merge(shared[other * results + i]);
    emit(i, total);
  }
}

/// `reducers` are arrays with one for each lane.
template <class Index, int Lanes, bool Columns, class Emit, class... Reducers>
FUSELET_DEVICE void merge_block(const MapThread<Index, Lanes, Columns>& self, Emit emit,
                                const Reducers*... reducers) {
  TotalsOf<Reducers...> lanes[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    lanes[lane] = {reducers[lane].total()...};
    if (!Columns && lane > 0) lanes[0].merge(lanes[lane]);
  }
  merge_tile<Columns, Columns ? Lanes : 1>(lanes, self.fixed_threads, emit);
}

/// Turns `write(fixed position, totals)` into what `merge_tile` calls.
template <class Thread, class Write>
FUSELET_DEVICE auto result_writer(const Thread& self, Write write) {
  return [=](unsigned i, const auto& totals) {
    const auto fixed = decltype(self.fixed)(self.tile) * self.results() + i;
    if (fixed < self.fixed_count) write(fixed, totals);
  };
}

/// The same for a split walk, whose blocks leave their totals in partials[tile][split][result].
template <class Thread, class Total>
FUSELET_DEVICE auto partial_writer(const Thread& self, Total* partials) {
  partials += (static_cast<long long>(self.tile) * self.splits + self.split) * self.results();
  return [=](unsigned i, const Total& total) { partials[i] = total; };
}

/// Run by the last block of a tile to finish. A tile has no more results than a block has threads.
template <class Thread, class Total, class Emit>
FUSELET_DEVICE void merge_splits(const Thread& self, const Total* partials, Emit emit) {
  const unsigned count = self.splits * self.results();
  partials += static_cast<long long>(self.tile) * count;
  constexpr int kInFlight = 8;
  Total total;
  for (unsigned first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
    Total loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      if (first + i * blockDim.x < count) loaded[i] = partials[first + i * blockDim.x];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) total.merge(loaded[i]);
  }
  merge_tile<true, 1>(&total, self.results(), emit);
}

}  // namespace fl::cuda
