// How the engine's types cross into Python. The work is out of line, which keeps each binding quick to
// compile.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "ops/operand.h"

PYBIND11_DECLARE_HOLDER_TYPE(T, fl::Ref<T>, true)

namespace fl::bindings {

namespace py = pybind11;

/// Each `load` returns false for an object of another type, and throws for a bad value of the right type.
bool load(py::handle source, Tensor& tensor);
bool load(py::handle source, Scalar& number);
bool load(py::handle source, ops::Operand& operand);
/// A sequence of integers, or a single one.
bool load(py::handle source, Shape& shape);
bool load(py::handle source, DType& dtype);
bool load(py::handle source, Device& device);

/// None for a null tensor.
py::object to_python(const Tensor& tensor);
py::object to_python(Scalar number);
py::object to_python(const ops::Operand& operand);
py::object to_python(const Shape& shape);
py::object to_python(DType dtype);
py::object to_python(Device device);

/// Raises a TypeError that names the op or argument, `what`.
[[noreturn]] void refuse(const char* what, const char* expected, py::handle given);

/// Refuses an object of another type.
template <class T>
T expect(py::handle source, const char* what, const char* expected) {
  T value{};
  if (!load(source, value)) refuse(what, expected, source);
  return value;
}

/// `Size`, the tuple that shapes are.
py::handle size_type();

/// Sizes given as separate arguments, or as one sequence.
Shape sizes_of(const char* op, const py::args& sizes);

}  // namespace fl::bindings

#define FUSELET_CASTER(Type, python_name)                                        \
  template <>                                                                    \
  struct pybind11::detail::type_caster<Type> {                                   \
    PYBIND11_TYPE_CASTER(Type, const_name(python_name));                         \
    bool load(handle source, bool) { return fl::bindings::load(source, value); } \
    static handle cast(const Type& source, return_value_policy, handle) {        \
      return fl::bindings::to_python(source).release();                          \
    }                                                                            \
  }

FUSELET_CASTER(fl::Tensor, "Tensor");
FUSELET_CASTER(fl::Scalar, "float");
FUSELET_CASTER(fl::ops::Operand, "Tensor | float");
FUSELET_CASTER(fl::Shape, "int | Sequence[int]");
FUSELET_CASTER(fl::DType, "dtype");
FUSELET_CASTER(fl::Device, "device | str");

#undef FUSELET_CASTER
