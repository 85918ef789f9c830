// Takes the sums of a few sequences through a cell's formula, or their gradients back through it.
#pragma once

#include "cpu/recurrence/bands.h"
#include "cpu/recurrence/gates.h"

namespace fl::cpu::FUSELET_ISA {

/// One of the two terms that a gate adds up, with its bias. Both are at the first unit of a band.
template <class T>
struct Terms {
  const T *data, *bias;
  int64_t row_step, gate_step;
};

/// One band of some sequences at one time. The states are at its first unit and sequence.
template <class T>
struct Strip {
  Band band;
  int64_t row, rows;
  T *h, *next_h, *c;
  int64_t state_step;
  /// For the forward pass: the terms of the input, and then the state's, which it overwrites.
  Terms<T> input;
  T* sums;
  const T* bias;
};

/// The arrays of `formulas::Sweep`.
template <class T>
struct SweptArrays {
  const T* given;
  T *out, *extra, *kept;
  int64_t units;
};

template <class T>
struct FirstLanes {
  int lanes;

  FUSELET_INLINE Vec<T> load(const T* from) const { return FUSELET_ISA::load(from); }
  FUSELET_INLINE void store(T* to, Vec<T> value) const { store_lanes(to, value, lanes); }
};

template <Cell cell, bool Backward, class T>
[[gnu::flatten]] void apply_cell(const SweptArrays<T>& arrays, const Strip<T>& given) {
  using Sweep = formulas::Sweep<cell, Backward, T>;
  constexpr int lanes = kLanes<T>;
  // Copies, which no store can alias.
  const Sweep sweep{arrays.given, arrays.out, arrays.extra, arrays.kept, arrays.units};
  const Strip<T> strip = given;
  const Band& band = strip.band;
  for (int64_t i = 0; i < strip.rows; ++i) {
    T* const sums = strip.sums + i * band.columns;
    const auto input_term = [&](int gate, int64_t j) {
      const Terms<T>& input = strip.input;
      return load(input.data + i * input.row_step + gate * input.gate_step + j) +
             load(input.bias + gate * sweep.units + j);
    };
    // A gate at a time, so that several of its long formulas overlap.
    unrolled<Backward ? 0 : Sweep::kGates>([&](int gate) {
      T* const r = sums + gate * band.width;
      const auto open = [&]<int Vectors>(int64_t first) {
        Vec<T> terms[Vectors];
        unrolled<Vectors>([&](int v) {
          const int64_t j = first + v * lanes;
          terms[v] = load(r + j) + load(strip.bias + gate * sweep.units + j);
          if (gate < plain_gates_of(cell)) terms[v] = open_gate<T>(gate, input_term(gate, j) + terms[v]);
        });
        unrolled<Vectors>([&](int v) { store(r + first + v * lanes, terms[v]); });
      };
      int64_t j = 0;
      for (; j + 4 * lanes <= band.width; j += 4 * lanes) open.template operator()<4>(j);
      for (; j < band.width; j += lanes) open.template operator()<1>(j);
    });
    const auto advance = [&](const FirstLanes<T> io, int64_t j) {
      const int64_t at = i * strip.state_step + j;
      formulas::CellState<Vec<T>> state{load(strip.h + at), load(strip.c + at)};
      Vec<T> fetched[Sweep::kFetched], terms[Sweep::kGates];
      if constexpr (Backward) {
        sweep.fetch(io, strip.row + i, band.unit + j, fetched);
      } else {
        unrolled<Sweep::kGates>([&](int gate) {
          fetched[gate] = input_term(gate, j);
          terms[gate] = load(sums + gate * band.width + j);
        });
      }
      sweep.apply(io, strip.row + i, band.unit + j, fetched, terms, state);
      store(strip.next_h + at, state.h);
      if constexpr (cell == Cell::Lstm) store(strip.c + at, state.c);
    };
    int64_t j = 0;
    for (; j + lanes <= band.units; j += lanes) advance({lanes}, j);
    if (j < band.units) advance({static_cast<int>(band.units - j)}, j);
  }
}

}  // namespace fl::cpu::FUSELET_ISA
