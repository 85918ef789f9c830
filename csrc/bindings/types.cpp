// `dtype` and `device`.
#include <charconv>

#include "bindings/api.h"

namespace fl::bindings {
namespace {

struct DTypeObject {
  DType dtype;
};

// As in PyTorch, "cuda" prints without its index.
struct DeviceObject {
  Device device;
  bool has_index;

  const char* type() const { return device.is_cpu() ? "cpu" : "cuda"; }
  std::optional<int> index() const { return has_index ? std::optional<int>(device.index) : std::nullopt; }
  std::string name() const { return has_index ? text(type(), ':', int{device.index}) : type(); }
};

std::array<PyObject*, kDTypeCount> dtype_objects;

DeviceObject indexed(DeviceKind kind, int64_t index) {
  require(index >= 0 && index <= (kind == DeviceKind::Cpu ? 0 : UINT8_MAX), "device: there is no index ",
          index);
  return {{kind, static_cast<uint8_t>(index)}, true};
}

DeviceObject parse_device(std::string_view name) {
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string_view type = name.substr(0, colon);
  const DeviceKind kind = type == "cuda" ? DeviceKind::Cuda : DeviceKind::Cpu;
  int64_t index = 0;
  const auto reads_index = [&] {
    const auto [end, error] = std::from_chars(name.data() + colon + 1, name.data() + name.size(), index);
    return error == std::errc() && end == name.data() + name.size();
  };
  require((type == "cpu" || type == "cuda") && (colon == name.size() || reads_index()),
          "device: expected 'cpu', 'cuda' or 'cuda:N', got '", name, "'");
  return colon == name.size() ? DeviceObject{{kind}, false} : indexed(kind, index);
}

std::optional<DeviceObject> device_object(py::handle source) {
  if (PyUnicode_Check(source.ptr())) return parse_device(source.cast<std::string_view>());
  if (PyLong_CheckExact(source.ptr()))
    return indexed(DeviceKind::Cuda, expect<Scalar>(source, "device", "an index").integer());
  if (py::isinstance<DeviceObject>(source)) return source.cast<DeviceObject>();
  return std::nullopt;
}

void bind_dtype(py::module_& module) {
  py::class_<DTypeObject>(module, "dtype")
      .def_property_readonly("is_floating_point", [](DTypeObject self) { return is_floating(self.dtype); })
      .def_property_readonly("itemsize", [](DTypeObject self) { return size_of(self.dtype); })
      .def("__repr__", [](DTypeObject self) { return text("fuselet.", self.dtype); });
  for (int i = 0; i < kDTypeCount; ++i) {
    dtype_objects[i] = py::cast(DTypeObject{static_cast<DType>(i)}).release().ptr();
    module.attr(name_of(static_cast<DType>(i))) = py::handle(dtype_objects[i]);
  }
}

void bind_device(py::module_& module) {
  const auto make = [](py::handle type, std::optional<int64_t> index) {
    const std::optional<DeviceObject> given = device_object(type);
    if (!given) refuse("device", "a name such as 'cpu' or 'cuda:0'", type);
    require(!index || !given->has_index, "device: ", given->name(), " already has an index");
    return index ? indexed(given->device.kind, *index) : *given;
  };
  py::class_<DeviceObject>(module, "device")
      .def(py::init(make), "type"_a, "index"_a = py::none())
      .def_property_readonly("type", &DeviceObject::type)
      .def_property_readonly("index", &DeviceObject::index)
      .def("__str__", &DeviceObject::name)
      .def("__repr__",
           [](const DeviceObject& self) {
             return text("device(type='", self.type(),
                         self.has_index ? text("', index=", int{self.device.index}) : "'", ')');
           })
      .def(
          "__eq__", [](const DeviceObject& a, const DeviceObject& b) { return a.device == b.device; },
          py::is_operator())
      .def("__hash__",
           [](const DeviceObject& self) { return self.device.is_cpu() ? 0 : 1 + self.device.index; });
}

}  // namespace

bool load(py::handle source, DType& dtype) {
  // As in PyTorch, Python's own number types name dtypes too.
  for (const auto& [type, named] :
       {std::pair{&PyFloat_Type, DType::Float64}, {&PyLong_Type, DType::Int64}, {&PyBool_Type, DType::Bool}})
    if (source.ptr() == reinterpret_cast<PyObject*>(type)) source = dtype_objects[static_cast<int>(named)];
  const auto found = std::ranges::find(dtype_objects, source.ptr());
  dtype = static_cast<DType>(found - dtype_objects.begin());
  return found != dtype_objects.end();
}

bool load(py::handle source, Device& device) {
  const std::optional<DeviceObject> object = device_object(source);
  if (object) device = object->device;
  return object.has_value();
}

py::object to_python(DType dtype) {
  return py::reinterpret_borrow<py::object>(dtype_objects[static_cast<int>(dtype)]);
}

py::object to_python(Device device) { return py::cast(DeviceObject{device, !device.is_cpu()}); }

void bind_types(Api& api) {
  api.module.attr("Size") = size_type();
  size_type().attr("numel") = py::cpp_function(&element_count, py::is_method(size_type()));
  bind_dtype(api.module);
  bind_device(api.module);
}

}  // namespace fl::bindings
