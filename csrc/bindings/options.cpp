#include "bindings/options.h"

namespace fl::bindings {

Options::Options(const char* op, const py::kwargs& keywords, const Tensor& like, bool is_random) : op(op) {
  if (like) {
    dtype = like.dtype();
    device = like.device();
  }
  for (const auto& [key, value] : keywords) {
    const auto name = key.cast<std::string_view>();
    if (name == "dtype") {
      if (!value.is_none()) dtype = expect<DType>(value, op, "a dtype");
    } else if (name == "device") {
      if (!value.is_none()) device = expect<Device>(value, op, "a device");
    } else if (name == "requires_grad") {
      requires_grad = py::bool_(py::reinterpret_borrow<py::object>(value));
    } else if (name == "size" && !like) {
      size = expect<Shape>(value, op, "integer sizes");
    } else if (name == "generator" && is_random) {
      if (value.is_none()) continue;
      if (!py::isinstance<ops::Generator>(value)) refuse(op, "a Generator", value);
      generator = value.cast<ops::Generator*>();
    } else if (name != "pin_memory" && name != "memory_format") {
      fail(ErrorKind::Type, op, ": unexpected keyword argument '", name, "'");
    }
  }
}

Shape Options::shape(const py::args& sizes) const {
  if (size.has_value() != sizes.empty()) fail(ErrorKind::Type, op, ": expected the size, once");
  return size ? *size : sizes_of(op, sizes);
}

Tensor Options::finish(const Tensor& made) const {
  made.set_requires_grad(requires_grad);
  return made;
}

}  // namespace fl::bindings
