// The sparse kin of `TableProduct`: the left factor's rows are lists of their entries, and tables find the
// vectors of the right factor and of the result.
#pragma once

#include <span>

#include "cpu/matmul/block.h"
#include "cpu/vector.h"

namespace fl::cpu::FUSELET_ISA {

/// A matrix of up to `kMostDepth` columns, as lists in scratch memory.
class EntryLists {
 public:
  static constexpr int64_t kMostDepth = 256;

  /// The elements of scratch memory that it needs.
  static int64_t size(int64_t rows, int64_t depth);
  static double cycles_to_list(int64_t rows, int64_t depth, bool transposed);

  /// Zeros are left out if `skips_zeros`, which is right only beside a finite factor.
  EntryLists(const Factor<float>& matrix, int64_t rows, int64_t depth, bool skips_zeros, float* scratch);
  /// Of the contiguous rows that start at `matrix + starts[i]`, without their zeros.
  EntryLists(const float* matrix, const int64_t* starts, int64_t rows, int64_t depth, float* scratch);

  int64_t rows;
  int32_t* counts;
  float* values;
  uint8_t* positions;

 private:
  EntryLists(int64_t rows, int64_t depth, float* scratch);
};

/// Where one vector of a row lies in each matrix, and how many of its lanes count.
struct VectorPlace {
  int64_t b, c, lanes;
};

/// c[c_rows[i] + v.c + lane] += sum over the entries (d, value) of row i of value * b[b_depths[d] + v.b +
/// lane]
///
/// Whole vectors are read, and written back one after another, so they may overlap in `c`.
struct ListedProduct {
  const EntryLists& a;
  const float* b;
  const int64_t* b_depths;
  float* c;
  const int64_t* c_rows;
  std::span<const VectorPlace> vectors;  ///< A few neighbours are done at a time.

  static double cycles(double entries, int64_t rows, int64_t vectors);
  void run() const;
};

}  // namespace fl::cpu::FUSELET_ISA
