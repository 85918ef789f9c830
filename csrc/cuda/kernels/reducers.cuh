// A reducer starts empty, takes one thread's values with `add`, and then gives its `total`. Totals `merge`
// with one another in any fixed order, and give a `result`. No thread adds more than a few hundred values,
// and merging is a tree, so plain sums stay accurate.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/elementwise.h"

namespace fl::cuda {

template <class T, bool Greatest>
FUSELET_DEVICE T extreme_of() {
  if constexpr (same_type<T, unsigned char>) {
    return Greatest ? 255 : 0;
  } else if constexpr (formulas::Wrapping<T>::integer) {
    return static_cast<T>((1ull << (8 * sizeof(T) - 1)) - Greatest);
  } else {
    return __uint_as_float(Greatest ? 0x7f800000u : 0xff800000u);
  }
}

#define FUSELET_FOLD(Name, identity, formula)                                        \
  template <class T>                                                                 \
  struct alignas(sizeof(T) < 4 ? 4 : sizeof(T)) Name {                               \
    T value = identity;                                                              \
    FUSELET_DEVICE void add(T x, long long) { value = formulas::formula(value, x); } \
    FUSELET_DEVICE Name total() const { return *this; }                              \
    FUSELET_DEVICE void merge(const Name& other) { add(other.value, 0); }            \
    FUSELET_DEVICE T result(long long) const { return value; }                       \
  };
FUSELET_FOLD(Sum, 0, add)
FUSELET_FOLD(Product, 1, mul)
FUSELET_FOLD(Max, (extreme_of<T, false>()), maximum)
FUSELET_FOLD(Min, (extreme_of<T, true>()), minimum)
#undef FUSELET_FOLD

struct MeanTotal : Sum<double> {
  FUSELET_DEVICE double result(long long count) const { return value / count; }
};

/// Threads merge in double precision, since batch norm subtracts a mean that may dwarf the spread.
template <class T>
struct Mean : Sum<T> {
  FUSELET_DEVICE MeanTotal total() const { return {{this->value}}; }
};

/// Works on differences from a pivot, the thread's first value, so a large mean costs no accuracy. Merging is
/// Chan's: for means that differ by d, M2 = M2a + M2b + d^2 na nb / (na + nb).
template <class T>
struct Variance {
  T count = 0, pivot = 0;
  T mean = 0, m2 = 0;  ///< Until the total is taken, the sums of the differences and of their squares.

  FUSELET_DEVICE void add(T x, long long) {
    if (count == 0) pivot = x;
    const T difference = x - pivot;
    count += 1;
    mean += difference;
    m2 = fma(difference, difference, m2);
  }

  FUSELET_DEVICE Variance total() const {
    const T average = share(mean, count);
    return {count, pivot, average, formulas::relu(fma(-mean, average, m2))};
  }

  FUSELET_DEVICE void merge(const Variance& other) {
    if (count == 0) pivot = other.pivot;
    const T gap = other.count == 0 ? 0 : (other.pivot - pivot) + (other.mean - mean);
    const T shift = gap * share(other.count, count + other.count);
    m2 += fma(shift * count, gap, other.m2);
    mean += shift;
    count += other.count;
  }

  FUSELET_DEVICE T result(long long all) const { return m2 / static_cast<T>(all); }

 private:
  /// Within two units of rounding, and without the branch of an exact division.
  static FUSELET_DEVICE T share(T part, T count) {
    const T whole = count == 0 ? 1 : count;
    if constexpr (same_type<T, float>) {
      return __fdividef(part, whole);
    } else {
      return part / whole;
    }
  }
};

/// The first position of the greatest or least value, where a NaN beats every number.
template <class T, bool Greatest>
struct Winner {
  T value = extreme_of<T, !Greatest>();
  long long position = extreme_of<long long, true>();

  FUSELET_DEVICE void add(T x, long long at) {
    if (beats(x, value) || (!beats(value, x) && at < position)) *this = {x, at};
  }
  FUSELET_DEVICE Winner total() const { return *this; }
  FUSELET_DEVICE void merge(const Winner& other) { add(other.value, other.position); }
  FUSELET_DEVICE long long result(long long) const { return position; }

  static FUSELET_DEVICE bool beats(T a, T b) { return (Greatest ? a > b : a < b) || (a != a && b == b); }
};

template <class T>
using ArgMax = Winner<T, true>;
template <class T>
using ArgMin = Winner<T, false>;

/// Several totals that merge in one pass.
template <class First, class... Rest>
struct Totals {
  First first;
  Totals<Rest...> rest;

  FUSELET_DEVICE void merge(const Totals& other) {
    first.merge(other.first);
    rest.merge(other.rest);
  }
};

template <class Last>
struct Totals<Last> {
  Last first;

  FUSELET_DEVICE void merge(const Totals& other) { first.merge(other.first); }
};

template <class... Reducers>
using TotalsOf = Totals<decltype(Reducers().total())...>;

}  // namespace fl::cuda
