// The keywords that every function which makes a tensor takes.
#pragma once

#include "bindings/casters.h"
#include "ops/random.h"

namespace fl::bindings {

struct Options {
  /// Raises for any other keyword. `like`, if not null, gives the defaults.
  Options(const char* op, const py::kwargs& keywords, const Tensor& like = {}, bool is_random = false);

  DType dtype_or(DType fallback) const { return dtype.value_or(fallback); }
  /// The sizes given by position, or as `size=`.
  Shape shape(const py::args& sizes) const;
  /// Applies `requires_grad`.
  Tensor finish(const Tensor& made) const;

  const char* op;
  std::optional<DType> dtype;
  Device device;
  bool requires_grad = false;
  std::optional<Shape> size;
  ops::Generator* generator = &ops::default_generator();
};

}  // namespace fl::bindings
