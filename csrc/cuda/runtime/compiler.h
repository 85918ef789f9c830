#pragma once

#include <string>

#include "cuda/commands.h"

namespace fl::cuda {

/// A whole translation unit with one `__global__` function, which takes `Parameters<operand count>`.
struct KernelSource {
  KernelSource(const Kernel& kernel, size_t operand_count);

  std::string name;  ///< Differs whenever the code does.
  std::string code;
  bool contracts;
};

struct Binary {
  std::string cubin;
  bool was_cached;
};

/// May run on several threads at once.
Binary compile(const KernelSource& source, int architecture);

}  // namespace fl::cuda
