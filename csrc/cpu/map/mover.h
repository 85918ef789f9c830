// Copies a tile from one layout to another, as a few stacks of matrices.
#pragma once

#include <vector>

#include "cpu/map/tiling.h"

namespace fl::cpu {

/// How far a tile reaches along the first axis of its rows, and of its columns.
struct Spans {
  int64_t rows, columns;

  bool operator==(const Spans&) const = default;
};

class Mover {
 public:
  Mover() = default;
  /// `to` and `from` have a step in bytes for each axis of the tiling.
  Mover(const Tiling& tiling, int64_t size, const Shape& to, const Shape& from, bool streams = false);

  void move(const MapRoutines& routines, std::byte* to, std::byte* from, Spans spans, size_t axis = 0) const;

 private:
  struct Axis {
    int64_t extent, to, from;
    int64_t Spans::* cut = nullptr;  ///< Multiplies the extent, if tiles differ along this axis.

    int64_t extent_in(const Spans& spans) const { return cut ? extent * (spans.*cut) : extent; }
  };

  void merge_axes();
  void choose_matrix(Spans spans);

  std::vector<Axis> axes_;  ///< The last three are those of a stack.
  Copy copy_{};
};

}  // namespace fl::cpu
