#pragma once

#include <span>

namespace fl::cuda {

struct Header {
  const char* name;  ///< As it is included, such as "formulas/geometry.h".
  const char* source;
};

/// All of formulas/ and cuda/kernels/.
std::span<const Header> embedded_headers();

}  // namespace fl::cuda
