// Turns a program into operations of the map machine, for one tiling.
#pragma once

#include <vector>

#include "cpu/map/tiling.h"

namespace fl::cpu {

/// A value is computed in the first section that has all its operands, which hoists it out of the later ones.
enum Section { kFixedSection, kPeriodicSection, kVaryingSection, kSections };

struct Assembly {
  /// A strip to fill with a scalar before anything runs.
  struct Scalar {
    uint32_t pointer;
    DType dtype;
    ArgumentId argument;  ///< Negative for zero.
  };
  struct ReducedOutput {
    Reducer reducer;
    int operand;
    int source;  ///< The operand whose tile holds the values, or the partial sums.
  };

  std::vector<Operation> code[kSections];  ///< Each is empty or ends in a stop.
  /// For each pointer, where its buffer lies in a thread's scratch memory. Operands have the first pointers.
  /// A direct one uses its buffer only for a last strip that is not whole.
  std::vector<int64_t> buffers;
  int64_t buffer_bytes = 0;
  /// The operands whose buffers are filled with them, and those that the machine uses where they lie: the
  /// direct ones, and fixed ones that it reads only as scalars.
  std::vector<int> filled, in_place;
  std::vector<Scalar> scalars;
  std::vector<ReducedOutput> reductions;
};

/// The layout of a reduction's buffer, for a whole tile whose sums the machine takes.
Values partial_sums(const Tiling& tiling, int lanes);

/// With `squares`, the reductions take the squares of their values.
Assembly assemble(const Program& program, bool squares, const Loop& loop, const Tiling& tiling,
                  const MapRoutines& routines);

}  // namespace fl::cpu
