// The formulas of a kind of unit, over a row of units.
#pragma once

#include "cpu/vector.h"
#include "formulas/gibbs.h"
#include "graph/routines/gibbs.h"

namespace fl::cpu::FUSELET_ISA {

/// Rows are read and written in whole vectors.
template <class T>
struct UnitRows {
  struct Row {
    int64_t size;
    int categories;
    const T* fields;
    T* out;
  };

  void (*draw)(const Row& row, formulas::Noise noise, unsigned first_unit);
  void (*mean)(const Row& row);
  /// The logarithm of the units' total weight, over that under `other` fields unless they are null. It spoils
  /// `out`.
  double (*log_partition)(const Row& row, const T* other);
  bool quadratic;
};

template <class T>
UnitRows<T> rows_of(UnitKind unit);

}  // namespace fl::cpu::FUSELET_ISA
