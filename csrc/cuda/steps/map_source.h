#pragma once

#include <string>
#include <vector>

#include "cuda/steps/map_layout.h"

namespace fl::cuda {

/// The code of one loop. Sizes and strides are parameters, so loops of one kind have the same code.
struct MapSource {
  /// Statements that use `block`, the block's number within the loop, and the parameters.
  std::string body;
  std::vector<std::string> declarations;  ///< Of the parameters, such as "float* a0".
  std::vector<Operand> operands;          ///< One for each parameter.
  int shared_bytes = 0;
};

MapSource write_loop(const Program& program, const Loop& loop, const MapLayout& layout, Commands& commands);

}  // namespace fl::cuda
