// The module under construction, and the functions that fill it.
#pragma once

#include "bindings/casters.h"
#include "graph/profile.h"

namespace fl::bindings {

using namespace pybind11::literals;

using Tensors = std::vector<Tensor>;
/// None stands for a null tensor.
using MaybeTensor = std::optional<Tensor>;
inline Tensor or_null(const MaybeTensor& tensor) { return tensor.value_or(Tensor()); }

/// Makes the named tuples that one op returns.
class ValuesAndIndices {
 public:
  explicit ValuesAndIndices(const char* op)
      : type_(py::module_::import("collections").attr("namedtuple")(op, "values indices").release()) {}

  py::object operator()(const std::pair<Tensor, Tensor>& pair) const {
    return type_(pair.first, pair.second);
  }

 private:
  py::handle type_;
};

inline py::object as_method(const py::object& function) {
  return py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
}

class Api {
 public:
  explicit Api(py::module_ module) : module(module), tensor_class(module, "Tensor", py::dynamic_attr()) {}

  template <class F, class... Extra>
  void function(const char* name, F&& body, const Extra&... extra) {
    module.attr(name) = make(name, std::forward<F>(body), extra...);
  }

  /// `extra` names the arguments after the tensor.
  template <class F, class... Extra>
  py::object method(const char* name, F&& body, const Extra&... extra) {
    py::object made = make(name, std::forward<F>(body), "input"_a, extra...);
    tensor_class.attr(name) = as_method(made);
    return made;
  }

  /// `fuselet.name(x, ...)` and `x.name(...)`.
  template <class F, class... Extra>
  void both(const char* name, F&& body, const Extra&... extra) {
    module.attr(name) = method(name, std::forward<F>(body), extra...);
  }

  /// The same, and `x.name_(...)`, which assigns the result to x.
  template <class... Arguments, class... Extra>
  void with_in_place(const char* name, Tensor (*body)(const Tensor&, Arguments...), const Extra&... extra) {
    both(name, body, extra...);
    const auto in_place = [name, body](const Tensor& x, Arguments... arguments) {
      return ops::update(name, x, body(x, arguments...));
    };
    method((std::string(name) + '_').c_str(), in_place, extra...);
  }

  template <class Get>
  void property(const char* name, Get get, const py::object& set = py::none()) {
    tensor_class.attr(name) =
        py::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(py::cpp_function(get), set);
  }

  py::module_ module;
  py::class_<TensorImpl, Ref<TensorImpl>> tensor_class;

 private:
  template <class F, class... Extra>
  py::object make(const char* name, F&& body, const Extra&... extra) {
    return py::cpp_function(std::forward<F>(body), py::name(name), py::scope(module), extra...);
  }
};

void bind_runtime(Api& api);
void bind_types(Api& api);
void bind_tensor(Api& api);
void bind_autograd(Api& api);
void bind_creation(Api& api);
void bind_random(Api& api);
void bind_elementwise(Api& api);
void bind_operators(Api& api);
void bind_reductions(Api& api);
void bind_shapes(Api& api);
void bind_indexing(Api& api);
void bind_ordering(Api& api);
void bind_layers(Api& api);
void bind_windows(Api& api);
void bind_checks(Api& api);
void bind_updates(Api& api);
void bind_boltzmann(Api& api);
void bind_cuda(Api& api);
void bind_dlpack(Api& api);
void bind_inspection(Api& api);
/// Comes after all of those.
void guard_calls(Api& api);

/// The one that all back ends report to.
Profiler& profiler();

}  // namespace fl::bindings
