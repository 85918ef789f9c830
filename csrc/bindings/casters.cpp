#include "bindings/casters.h"

#include "bindings/arrays.h"

namespace fl::bindings {
namespace {

int64_t to_int64(py::handle integer) {
  int overflow;
  const long long value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow) throw std::overflow_error(text("the integer ", py::str(integer), " does not fit in 64 bits"));
  return value;
}

const py::detail::type_info& tensor_type() {
  static const py::detail::type_info& type = *py::detail::get_type_info(typeid(TensorImpl));
  return type;
}

bool is_tensor(py::handle source) { return PyObject_TypeCheck(source.ptr(), tensor_type().type); }

// NumPy's arrays and its scalars.
bool is_numpy(py::handle source) { return py::hasattr(source, "__array_interface__"); }

bool load_size(py::handle source, Shape& shape) {
  if (PyBool_Check(source.ptr()) || !PyIndex_Check(source.ptr())) return false;
  const auto size = py::reinterpret_steal<py::object>(PyNumber_Index(source.ptr()));
  if (!size) {  // Every array and tensor offers to be an index.
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw py::error_already_set();
    PyErr_Clear();
    return false;
  }
  shape.push_back(to_int64(size));
  return true;
}

}  // namespace

bool load(py::handle source, Tensor& tensor) {
  if (!is_tensor(source)) return false;
  const auto held =
      reinterpret_cast<py::detail::instance*>(source.ptr())->get_value_and_holder(&tensor_type());
  if (!held.holder_constructed()) fail(ErrorKind::Type, "this Tensor's __init__ has not been called");
  tensor = Tensor(held.holder<Ref<TensorImpl>>());
  return true;
}

bool load(py::handle source, Scalar& number) {
  PyObject* object = source.ptr();
  if (PyFloat_Check(object)) {
    number = PyFloat_AS_DOUBLE(object);
  } else if (PyBool_Check(object)) {
    number = object == Py_True;
  } else if (PyLong_Check(object)) {
    number = to_int64(source);
  } else {
    const bool holds_one =
        (is_tensor(source) || is_numpy(source)) && py::getattr(source, "ndim", py::none()).equal(py::int_(0));
    if (!holds_one) return false;
    const py::object item = source.attr("item")();
    return (PyFloat_Check(item.ptr()) || PyLong_Check(item.ptr())) && load(item, number);
  }
  return true;
}

bool load(py::handle source, ops::Operand& operand) {
  if (load(source, operand.tensor) || load(source, operand.number)) return true;
  if (is_numpy(source)) operand.tensor = tensor_from(source, {}, kCpu);
  return static_cast<bool>(operand.tensor);
}

bool load(py::handle source, Shape& shape) {
  shape.clear();
  if (PyLong_Check(source.ptr())) return load_size(source, shape);
  const bool is_list =
      PyTuple_Check(source.ptr()) || PyList_Check(source.ptr()) || PyRange_Check(source.ptr());
  if (!is_list && py::getattr(source, "ndim", py::int_(0)).equal(py::int_(0)))
    return load_size(source, shape);
  for (py::handle size : source)
    if (!load_size(size, shape)) return false;
  return true;
}

py::object to_python(const Tensor& tensor) {
  if (!tensor) return py::none();
  return py::cast(tensor.impl());
}

py::object to_python(Scalar number) {
  if (number.is_real()) return py::float_(number.real());
  if (number.default_dtype() == DType::Bool) return py::bool_(number.integer());
  return py::int_(number.integer());
}

py::object to_python(const ops::Operand& operand) {
  return operand.tensor ? to_python(operand.tensor) : to_python(operand.number);
}

py::handle size_type() {
  static const py::handle type =
      py::handle(reinterpret_cast<PyObject*>(&PyType_Type))(
          "Size", py::make_tuple(py::handle(reinterpret_cast<PyObject*>(&PyTuple_Type))),
          py::dict(py::arg("__slots__") = py::tuple(), py::arg("__module__") = "fuselet._core"))
          .release();
  return type;
}

py::object to_python(const Shape& shape) {
  auto* type = reinterpret_cast<PyTypeObject*>(size_type().ptr());
  const auto sizes = py::reinterpret_steal<py::object>(type->tp_alloc(type, shape.size()));
  if (!sizes) throw py::error_already_set();
  for (size_t i = 0; i < shape.size(); ++i)
    PyTuple_SET_ITEM(sizes.ptr(), i, py::int_(shape[i]).release().ptr());
  return sizes;
}

void refuse(const char* what, const char* expected, py::handle given) {
  const py::str shown = py::module_::import("fuselet._signatures").attr("shown")(given);
  fail(ErrorKind::Type, what, ": expected ", expected, ", got ", shown);
}

Shape sizes_of(const char* op, const py::args& sizes) {
  return expect<Shape>(sizes.size() == 1 ? py::handle(sizes[0]) : py::handle(sizes), op, "integer sizes");
}

}  // namespace fl::bindings
