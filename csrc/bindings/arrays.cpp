#include "bindings/arrays.h"

#include <pybind11/numpy.h>

#include "graph/transfer.h"

namespace fl::bindings {
namespace {

py::dtype numpy_type(DType dtype) {
  switch (dtype) {
    case DType::Bool: return py::dtype::of<bool>();
    case DType::UInt8: return py::dtype::of<uint8_t>();
    case DType::Int32: return py::dtype::of<int32_t>();
    case DType::Int64: return py::dtype::of<int64_t>();
    case DType::Float32: return py::dtype::of<float>();
    case DType::Float64: return py::dtype::of<double>();
    case DType::BFloat16: fail(ErrorKind::Type, "numpy: NumPy has no bfloat16; call .float() first");
  }
  __builtin_unreachable();
}

// The narrowest of our types that holds every value of NumPy's.
DType matching_type(const py::dtype& type, std::optional<DType> wanted) {
  const py::ssize_t size = type.itemsize();
  const char kind = type.kind();
  if (wanted && std::string_view("biuf").find(kind) != std::string_view::npos) return *wanted;
  if (kind == 'b') return DType::Bool;
  if (kind == 'i') return size <= 4 ? DType::Int32 : DType::Int64;
  if (kind == 'u' && size <= 4) return size == 1 ? DType::UInt8 : size == 2 ? DType::Int32 : DType::Int64;
  if (kind == 'f' && size <= 8) return size <= 4 ? DType::Float32 : DType::Float64;
  fail(ErrorKind::Type, "tensor: no dtype holds data of type ", py::str(type).cast<std::string>());
}

// NumPy has read the data by now, so its nesting is finite.
bool starts_with_python_number(py::handle data) {
  if (PyList_Check(data.ptr()) || PyTuple_Check(data.ptr()))
    return py::len(data) == 0 || starts_with_python_number(data[py::int_(0)]);
  return PyFloat_CheckExact(data.ptr()) || PyLong_Check(data.ptr());
}

template <class T>
Scalar read(const std::byte* data) {
  return *reinterpret_cast<const T*>(data);
}

}  // namespace

Tensor tensor_from(py::handle data, std::optional<DType> wanted, Device device) {
  const GradMode no_grad(false);
  const auto as_array = [](py::handle source, const py::object& type) -> py::array {
    return py::module_::import("numpy").attr("asarray")(source, type, "C");
  };
  py::array array =
      py::isinstance<py::array>(data) ? py::reinterpret_borrow<py::array>(data) : as_array(data, py::none());
  DType dtype = matching_type(array.dtype(), wanted);
  if (!wanted && dtype == DType::Float64 && starts_with_python_number(data)) dtype = DType::Float32;

  const DType host_type = arithmetic_type(dtype);
  // Converting the data itself lets NumPy refuse a Python number that is out of range.
  if (!(array.flags() & py::array::c_style) || !array.dtype().equal(numpy_type(host_type)))
    array = as_array(is_integer(dtype) ? data : array, numpy_type(host_type));
  // NumPy takes any nonzero byte for true, and Pillow's one-bit images use 255.
  if (dtype == DType::Bool) array = as_array(array.attr("view")(numpy_type(DType::UInt8)), numpy_type(dtype));
  const Shape shape(array.shape(), array.shape() + array.ndim());
  return Tensor(cast(upload(array.data(), host_type, shape, device), dtype));
}

py::object to_numpy(const Tensor& tensor) {
  require(!grad_enabled() || !tensor.requires_grad(),
          "numpy: the tensor requires a gradient; call .detach() first");
  const py::dtype type = numpy_type(tensor.dtype());
  const Value value = to_host(tensor.value());
  const py::capsule pin(new Ref<Buffer>(value->buffer),
                        [](void* buffer) { delete static_cast<Ref<Buffer>*>(buffer); });
  py::array array(type, py::array::ShapeContainer(value->shape.begin(), value->shape.end()),
                  value->buffer->address(), pin);
  py::detail::array_proxy(array.ptr())->flags &= ~py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
  return array;
}

Scalar only_element(const char* op, const Tensor& tensor) {
  require(tensor.size() == 1, op, ": expected a tensor with one element, got shape ", tensor.shape());
  Value value = cast(tensor.value(), arithmetic_type(tensor.dtype()));
  if (!peek(value)) value = to_host(value);
  constexpr Scalar (*kReaders[])(const std::byte*) = {read<bool>, read<uint8_t>, read<int32_t>, read<int64_t>,
                                                      nullptr,    read<float>,   read<double>};
  return kReaders[static_cast<int>(value->dtype)](peek(value)->data);
}

}  // namespace fl::bindings
