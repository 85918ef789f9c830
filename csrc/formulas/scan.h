// What a running total does with each element.
#pragma once

#include "formulas/elementwise.h"

namespace fl {

enum class ScanKind : long long { Sum, Product, Max, Min };

namespace formulas {

/// Totals of float32 are kept in double precision.
template <class T>
struct TotalOf {
  using Type = T;
};
template <>
struct TotalOf<float> {
  using Type = double;
};

template <ScanKind kind, class T>
FUSELET_FORMULA T accumulate(T total, T next) {
  if constexpr (kind == ScanKind::Sum) return add(total, next);
  if constexpr (kind == ScanKind::Product) return mul(total, next);
  return kind == ScanKind::Max ? maximum(total, next) : minimum(total, next);
}

/// A total that the sequence's `first` element will leave as just that element.
template <ScanKind kind, class T>
FUSELET_FORMULA T starting_total(T first) {
  return kind == ScanKind::Sum ? 0 : kind == ScanKind::Product ? 1 : first;
}

}  // namespace formulas
}  // namespace fl
