#include "bindings/api.h"
#include "bindings/arrays.h"
#include "ops/creation.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace fl::bindings {
namespace {

ops::Subscript subscript_of(py::handle item) {
  PyObject* object = item.ptr();
  if (item.is_none()) return ops::NewAxis();
  if (object == Py_Ellipsis) return ops::Ellipsis();
  if (PySlice_Check(object)) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(object, &start, &stop, &step) < 0) throw py::error_already_set();
    return ops::Span{start, stop, step};
  }
  if (ops::Operand operand; load(item, operand)) {
    if (operand.tensor) return operand.tensor;
    if (operand.number.default_dtype() == DType::Bool)
      return ops::full({}, operand.number, DType::Bool, kCpu);
    if (!operand.number.is_real()) return operand.number.integer();
  } else if (PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object)) {
    const Tensor listed = tensor_from(item, {}, kCpu);
    return listed.size() == 0 ? ops::to(listed, DType::Int64) : listed;
  }
  fail(ErrorKind::Index,
       "indexing: expected integers, slices, None, an ellipsis, or integer or bool tensors, got ",
       Py_TYPE(object)->tp_name);
}

std::vector<ops::Subscript> subscripts_of(py::handle index) {
  if (!PyTuple_Check(index.ptr())) return {subscript_of(index)};
  std::vector<ops::Subscript> subscripts;
  for (py::handle item : index) subscripts.push_back(subscript_of(item));
  return subscripts;
}

void set_item(const Tensor& x, py::handle index, py::handle given) {
  ops::Operand value;
  if (!load(given, value)) value = tensor_from(given, x.dtype(), x.device());
  ops::set_item(x, subscripts_of(index), value);
}

py::object nonzero(const Tensor& x, bool as_tuple) {
  if (!as_tuple) return to_python(ops::nonzero(x));
  return py::tuple(py::cast(ops::unbind(ops::nonzero(x.rank() == 0 ? ops::reshape(x, {1}) : x), 1)));
}

}  // namespace

void bind_indexing(Api& api) {
  api.method(
      "__getitem__", [](const Tensor& x, py::handle index) { return ops::get_item(x, subscripts_of(index)); },
      "index"_a);
  api.method("__setitem__", &set_item, "index"_a, "value"_a);
  api.method("__iter__", [](const Tensor& x) {
    const py::object self = to_python(x);
    const py::module_ builtins = py::module_::import("builtins");
    return builtins.attr("map")(self.attr("__getitem__"), builtins.attr("range")(py::len(self)));
  });

  api.both("gather", &ops::gather, "dim"_a, "index"_a);
  api.both("index_select", &ops::index_select, "dim"_a, "index"_a);
  api.with_in_place(
      "scatter",
      +[](const Tensor& x, int64_t axis, const Tensor& index, const std::optional<ops::Operand>& source,
          std::optional<Scalar> value) {
        if (source.has_value() == value.has_value())
          fail(ErrorKind::Type, "scatter: expected either src or value");
        return ops::scatter(x, axis, index, source ? *source : *value, false);
      },
      "dim"_a, "index"_a, "src"_a = py::none(), "value"_a = py::none());
  api.with_in_place(
      "scatter_add",
      +[](const Tensor& x, int64_t axis, const Tensor& index, const ops::Operand& source) {
        return ops::scatter(x, axis, index, source, true);
      },
      "dim"_a, "index"_a, "src"_a);
  api.with_in_place("tril", &ops::tril, "diagonal"_a = 0);
  api.with_in_place("triu", &ops::triu, "diagonal"_a = 0);
  api.both("nonzero", &nonzero, py::kw_only(), "as_tuple"_a = false);
}

}  // namespace fl::bindings
