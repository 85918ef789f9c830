// The order that sorting uses, in which NaN lies above every number and the two zeros are equal.
#pragma once

#include "formulas/elementwise.h"

namespace fl::formulas {

template <int Bytes>
struct UnsignedOf {
  using Type = unsigned;
};
template <>
struct UnsignedOf<8> {
  using Type = unsigned long long;
};

template <class T>
using SortKey = typename UnsignedOf<sizeof(T)>::Type;

/// An unsigned integer that sorts as `x` does. It goes by the bits, so flushed denormals keep their order.
template <class T>
FUSELET_FORMULA SortKey<T> sort_key(T x, bool descending = false) {
  using Key = SortKey<T>;
  constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
  const union {
    T number;
    Key bits;
  } given{x};
  Key key = given.bits ^ sign;
  if constexpr (!Wrapping<T>::integer) {
    const Key negative = Key{0} - (given.bits >> (8 * sizeof(T) - 1));
    key = ((((given.bits & ~sign) ^ negative) - negative) + sign) | (Key{0} - (x != x));
  }
  return key ^ (Key{0} - descending);
}

/// How many of the first `length` positions satisfy `holds`, given that those come before all the others.
template <class Holds>
FUSELET_FORMULA long long count_leading(long long length, const Holds& holds) {
  long long first = 0;
  for (; length > 1; length -= length / 2)
    first += length / 2 & -static_cast<long long>(holds(first + length / 2 - 1));
  return first + (length == 1 && holds(first));
}

/// Where `value` would go among `sorted`: before its equals, or with `right` after them.
template <class T>
FUSELET_FORMULA long long insertion_point(const T* sorted, long long length, T value, bool right,
                                          bool descending = false) {
  const SortKey<T> key = sort_key(value, descending);
  return count_leading(length, [&](long long i) {
    const SortKey<T> other = sort_key(sorted[i], descending);
    return (other < key) | (right & (other == key));
  });
}

}  // namespace fl::formulas
