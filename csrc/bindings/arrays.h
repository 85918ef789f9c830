// Data from and to NumPy and plain Python. Nothing here shares memory that either side can change.
#pragma once

#include "bindings/casters.h"

namespace fl::bindings {

/// Copies an array, a number or nested sequences of them. Python's floats become float32 unless a type is
/// given.
Tensor tensor_from(py::handle data, std::optional<DType> dtype, Device device);
/// A read-only array that pins the tensor's current value.
py::object to_numpy(const Tensor& tensor);
/// The only element. The error names `op`.
Scalar only_element(const char* op, const Tensor& tensor);

}  // namespace fl::bindings
