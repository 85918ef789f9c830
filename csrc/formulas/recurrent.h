// What a recurrent cell does to one hidden unit at one time, and its gradient. Gates are in PyTorch's order.
#pragma once

#include "formulas/elementwise.h"

namespace fl {

enum class Cell : long long { Tanh, Relu, Lstm, Gru };

FUSELET_FORMULA constexpr int gates_of(Cell cell) {
  return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1;
}
/// How many values the forward pass keeps for the backward one.
FUSELET_FORMULA constexpr int kept_by(Cell cell) {
  return cell == Cell::Lstm ? 6 : cell == Cell::Gru ? 5 : 1;
}
/// The first gates depend on nothing but the sum of their two terms.
FUSELET_FORMULA constexpr int plain_gates_of(Cell cell) {
  return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 2 : 0;
}

namespace formulas {

/// A unit's state, or the gradient of it. Only an LSTM uses `c`.
template <class V>
struct CellState {
  V h, c;
};

template <class V>
FUSELET_FORMULA V open_gate(int gate, V sum) {
  return gate == 2 ? tanh(sum) : sigmoid(sum);
}

/// For each gate, `x` has the input's term and `r` that of the hidden state. This leaves the plain gates in
/// `r`.
template <Cell cell, int Gate = 0, class V>
FUSELET_FORMULA void open_gates(const V* x, V* r) {
  if constexpr (Gate < plain_gates_of(cell)) {
    r[Gate] = open_gate(Gate, x[Gate] + r[Gate]);
    open_gates<cell, Gate + 1>(x, r);
  }
}

/// Follows `open_gates`.
template <Cell cell, class V>
FUSELET_FORMULA void advance(const V* x, const V* r, CellState<V>& state, V* kept) {
  if constexpr (cell == Cell::Lstm) {
    const V input = kept[0] = r[0], forget = kept[1] = r[1], candidate = kept[2] = r[2],
            output = kept[3] = r[3];
    kept[4] = state.c;
    state.c = forget * state.c + input * candidate;
    kept[5] = tanh(state.c);
    state.h = output * kept[5];
  } else if constexpr (cell == Cell::Gru) {
    const V reset = kept[0] = r[0], update = kept[1] = r[1];
    const V candidate = kept[2] = tanh(x[2] + reset * r[2]);
    kept[3] = r[2];
    kept[4] = state.h - candidate;
    state.h = candidate + update * kept[4];
  } else {
    state.h = kept[0] = cell == Cell::Tanh ? tanh(x[0] + r[0]) : relu(x[0] + r[0]);
  }
}

/// Gives the gradients of `x` and `r`, and takes `grad` back a step, but for what flows through `r`.
template <Cell cell, class V>
FUSELET_FORMULA void retreat(const V* kept, CellState<V>& grad, V* dx, V* dr) {
  const V dh = grad.h;
  grad.h = V{};
  if constexpr (cell == Cell::Lstm) {
    const V input = kept[0], forget = kept[1], candidate = kept[2], output = kept[3], squashed = kept[5];
    const V dc = grad.c + dh * output * (1 - squashed * squashed);
    dx[0] = dr[0] = dc * candidate * input * (1 - input);
    dx[1] = dr[1] = dc * kept[4] * forget * (1 - forget);
    dx[2] = dr[2] = dc * input * (1 - candidate * candidate);
    dx[3] = dr[3] = dh * squashed * output * (1 - output);
    grad.c = dc * forget;
  } else if constexpr (cell == Cell::Gru) {
    const V reset = kept[0], update = kept[1], candidate = kept[2];
    dx[2] = dh * (1 - update) * (1 - candidate * candidate);
    dr[2] = dx[2] * reset;
    dx[0] = dr[0] = dr[2] * kept[3] * (1 - reset);
    dx[1] = dr[1] = dh * kept[4] * update * (1 - update);
    grad.h = dh * update;
  } else {
    dx[0] = dr[0] = cell == Cell::Tanh ? dh * (1 - kept[0] * kept[0]) : gate(dh, kept[0]);
  }
}

/// Where the rows of each time begin. Without `starts`, every time has the whole batch.
template <class Integer>
struct Timeline {
  const Integer* starts;
  long long batch;

  FUSELET_FORMULA long long first_row(long long time) const { return starts ? starts[time] : time * batch; }
  FUSELET_FORMULA long long rows(long long time) const { return first_row(time + 1) - first_row(time); }
};

/// The arrays of `graph/routines/recurrence.h` that have a row for each sequence and time. `io` moves one
/// element, or a vector of neighbouring units.
template <Cell cell, bool Backward, class T>
struct Sweep {
  static constexpr int kGates = gates_of(cell), kKept = kept_by(cell);
  static constexpr int kFetched = Backward ? kKept + 1 : kGates;

  const T* given;
  T *out, *extra, *kept;
  long long units;

  template <class Io, class V>
  FUSELET_FORMULA void fetch(const Io& io, long long row, long long unit, V* fetched) const {
    if constexpr (Backward) {
      move<kKept>(row, unit, [&](int i, long long at) { fetched[i] = io.load(kept + at); });
      fetched[kKept] = given ? io.load(given + row * units + unit) : V{};
    } else {
      move<kGates>(row, unit, [&](int i, long long at) { fetched[i] = io.load(given + at); });
    }
  }

  /// `terms` has one for each gate. The forward pass reads there what `open_gates` has left, and the backward
  /// pass leaves the gradients of the hidden state's terms.
  template <class Io, class V>
  FUSELET_FORMULA void apply(const Io& io, long long row, long long unit, const V* fetched, V* terms,
                             CellState<V>& state) const {
    if constexpr (Backward) {
      V dx[kGates];
      state.h += fetched[kKept];
      retreat<cell>(fetched, state, dx, terms);
      move<kGates>(row, unit, [&](int i, long long at) { io.store(out + at, terms[i]); });
      if (extra) move<kGates>(row, unit, [&](int i, long long at) { io.store(extra + at, dx[i]); });
    } else {
      V keeps[kKept];
      if (extra) io.store(extra + row * units + unit, state.h);
      advance<cell>(fetched, terms, state, keeps);
      io.store(out + row * units + unit, state.h);
      if (kept) move<kKept>(row, unit, [&](int i, long long at) { io.store(kept + at, keeps[i]); });
    }
  }

 private:
  /// Calls `body(i, offset)` for each i of an array [rows, N, units].
  template <int N, int I = 0, class F>
  FUSELET_FORMULA void move(long long row, long long unit, const F& body) const {
    body(I, (row * N + I) * units + unit);
    if constexpr (I + 1 < N) move<N, I + 1>(row, unit, body);
  }
};

}  // namespace formulas
}  // namespace fl
