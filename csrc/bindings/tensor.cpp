// A tensor's properties, its conversions, and reading its values.
#include "bindings/api.h"
#include "bindings/arrays.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::bindings {
namespace {

// Another tensor's place, or PyTorch's old forms: float32 sizes or data.
Ref<TensorImpl> construct(const py::args& arguments) {
  if (Tensor other; arguments.size() == 1 && load(arguments[0], other)) return other.detach().impl();
  const auto is_size = [](py::handle given) {
    return py::isinstance(given, size_type()) ||
           (PyIndex_Check(given.ptr()) && !PySequence_Check(given.ptr()));
  };
  if (arguments.size() == 1 && !is_size(arguments[0]))
    return tensor_from(arguments[0], DType::Float32, kCpu).impl();
  return ops::full(arguments.empty() ? Shape{0} : sizes_of("Tensor", arguments), 0, DType::Float32, kCpu)
      .impl();
}

void bind_properties(Api& api) {
  api.property("shape", +[](const Tensor& x) { return x.shape(); });
  api.property("dtype", +[](const Tensor& x) { return x.dtype(); });
  api.property("device", +[](const Tensor& x) { return x.device(); });
  api.property("is_cuda", +[](const Tensor& x) { return !x.device().is_cpu(); });
  const auto rank = +[](const Tensor& x) -> int64_t { return x.rank(); };
  api.property("ndim", rank);
  api.method("dim", rank);
  api.both("numel", +[](const Tensor& x) { return x.size(); });
  api.method("element_size", +[](const Tensor& x) { return size_of(x.dtype()); });
  api.both("is_floating_point", +[](const Tensor& x) { return is_floating(x.dtype()); });
  api.method("is_contiguous", &ops::is_contiguous);
  api.method(
      "size",
      [](const Tensor& x, std::optional<int64_t> axis) {
        return axis ? py::int_(x.shape()[ops::existing_axis("size", x, *axis)]) : to_python(x.shape());
      },
      "dim"_a = py::none());
  api.method(
      "__len__", +[](const Tensor& x) {
        if (x.rank() == 0) fail(ErrorKind::Type, "a 0-d tensor has no length");
        return x.shape()[0];
      });
}

py::object item(const Tensor& x) { return to_python(only_element("item", x)); }

py::object as_array(const Tensor& x, const py::object& dtype, const py::object& copy) {
  return py::module_::import("numpy").attr("asarray")(to_numpy(x), dtype, "copy"_a = copy);
}

void bind_reading(Api& api) {
  api.method("item", &item);
  api.method(
      "numpy", [](const Tensor& x, bool force) { return to_numpy(force ? x.detach() : x); }, py::kw_only(),
      "force"_a = false);
  api.method("__array__", &as_array, "dtype"_a = py::none(), "copy"_a = py::none());
  // NumPy's scalars and arrays then leave their operators to ours.
  api.tensor_class.attr("__array_priority__") = 1000;
  api.method(
      "tolist", +[](const Tensor& x) -> py::object {
        return to_numpy(ops::to(x.detach(), arithmetic_type(x.dtype()))).attr("tolist")();
      });
  api.method("__bool__", +[](const Tensor& x) { return only_element("bool", x).real() != 0; });
  api.method(
      "__float__",
      +[](const Tensor& x) -> py::object { return py::float_(only_element("float", x).real()); });
  api.method(
      "__int__", +[](const Tensor& x) {
        return py::module_::import("builtins").attr("int")(to_python(only_element("int", x)));
      });
  api.method(
      "__index__", +[](const Tensor& x) {
        if (is_floating(x.dtype()) || x.size() != 1)
          fail(ErrorKind::Type, "only an integer tensor with one element can be an index");
        return only_element("index", x).integer();
      });
  api.method(
      "__contains__",
      [](const Tensor& x, const ops::Operand& value) {
        return only_element("in", ops::any(ops::eq(x, value))).integer() != 0;
      },
      "value"_a);
  api.method(
      "__repr__",
      +[](const Tensor& x) { return py::module_::import("fuselet._printing").attr("format_tensor")(x); });
  api.method(
      "__format__",
      [](const Tensor& x, const py::str& spec) {
        return py::module_::import("builtins")
            .attr("format")(x.rank() == 0 ? item(x) : py::str(to_python(x)), spec);
      },
      "spec"_a);
}

// to(dtype), to(other), to(device) or to(device, dtype), and then non_blocking and copy.
Tensor convert(const Tensor& x, const py::args& arguments, std::optional<Device> device,
               std::optional<DType> dtype, bool, bool copy, py::handle) {
  int flags = 0;
  for (py::handle argument : arguments) {
    Tensor other;
    if (DType given; load(argument, given)) {
      dtype = given;
    } else if (PyBool_Check(argument.ptr())) {
      if (flags++ == 1) copy = argument.ptr() == Py_True;
    } else if (load(argument, other)) {
      dtype = other.dtype();
      device = other.device();
    } else if (!argument.is_none()) {
      device = expect<Device>(argument, "to", "a dtype, a device or a tensor");
    }
  }
  const Tensor result = ops::as_tensor(x, dtype.value_or(x.dtype()), device.value_or(x.device()));
  return copy && result.is(x) ? ops::clone(x) : result;
}

void bind_conversions(Api& api) {
  // Layout is the planner's choice, so this is a hint without effect.
  const auto memory_format = "memory_format"_a = py::none();
  api.method("to", &convert, "device"_a = py::none(), "dtype"_a = py::none(), "non_blocking"_a = false,
             "copy"_a = false, memory_format);
  api.method("cpu", +[](const Tensor& x) { return ops::to(x, kCpu); });
  api.method(
      "cuda",
      [](const Tensor& x, std::optional<Device> device, bool) {
        require(!device || !device->is_cpu(), "cuda: expected a CUDA device, got cpu");
        return ops::to(x, device.value_or(x.device().is_cpu() ? Device{DeviceKind::Cuda} : x.device()));
      },
      "device"_a = py::none(), "non_blocking"_a = false);
  using enum DType;
  for (const auto& [name, dtype] : {std::pair{"bool", Bool},
                                    {"byte", UInt8},
                                    {"int", Int32},
                                    {"long", Int64},
                                    {"bfloat16", BFloat16},
                                    {"float", Float32},
                                    {"double", Float64}})
    api.method(name, [dtype = dtype](const Tensor& x) { return ops::to(x, dtype); });
  api.method(
      "type_as",
      +[](const Tensor& x, const Tensor& other) { return ops::as_tensor(x, other.dtype(), other.device()); },
      "other"_a);
  api.both("clone", [](const Tensor& x, py::handle) { return ops::clone(x); }, py::kw_only(), memory_format);
  // A shallow copy shares the elements, and keeps a subclass such as Parameter.
  api.method("__copy__", [](const py::object& x) {
    return py::type::of(x)(x).attr("requires_grad_")(x.attr("requires_grad"));
  });
  api.method("contiguous", [](const Tensor& x, py::handle) { return ops::contiguous(x); }, memory_format);
}

}  // namespace

void bind_tensor(Api& api) {
  api.tensor_class.def(py::init(&construct));
  bind_properties(api);
  bind_reading(api);
  bind_conversions(api);
}

}  // namespace fl::bindings
