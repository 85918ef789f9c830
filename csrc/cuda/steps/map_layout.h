// How a map's loop is spread over threads. kernels/map.cuh explains the terms.
#pragma once

#include "cuda/commands.h"

namespace fl::cuda {

struct MapLayout {
  Axes fixed_axes, walked_axes;
  int64_t fixed_count = 1, walk_count = 1;
  bool reduces = false, columns = false;
  bool wide_index = false;  ///< Whether offsets need 64 bits.
  int lanes = 1;
  bool ragged = false;  ///< Whether the last pack may reach past the end of the loop.
  int unroll = 1;       ///< How many steps of its walk a thread loads at once.

  int threads = 0, fixed_threads = 1, walk_threads = 1;
  int64_t tiles = 1, splits = 1;

  bool walks(const Access& access) const;
};

/// The type of each of the program's inputs, and of each output.
std::vector<DType> input_types(const Program& program, size_t count);
DType output_type(const Program& program, const Output& output);

/// Whether `lanes` neighbours along the innermost axis can always move as one pack.
bool moves_packs(const Plan& plan, const Access& access, DType dtype, int lanes);

/// `launch_elements` covers all the loops that may share this one's launch.
MapLayout lay_out(const Program& program, const Loop& loop, int64_t launch_elements,
                  const Commands& commands);

}  // namespace fl::cuda
