// Stands between Python and each bound function. As in PyTorch, NumPy's `axis` and `keepdims` are accepted
// for `dim` and `keepdim`, and a call that is refused names the argument at fault.
#include <cstring>
#include <span>
#include <unordered_map>

#include "bindings/api.h"

namespace fl::bindings {
namespace {

struct Callee {
  PyObject* function;
  bool takes_dim;
};

// A function keeps its callee in a module of its own, since only then does Python pickle it by name.
PyModuleDef callee_holder{PyModuleDef_HEAD_INIT, "fuselet._core.callee", nullptr, sizeof(Callee)};

py::tuple with_pytorch_names(py::handle keywords) {
  py::tuple renamed(PyTuple_GET_SIZE(keywords.ptr()));
  for (size_t i = 0; i < renamed.size(); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords.ptr(), i);
    const auto is = [&](const char* name) { return PyUnicode_CompareWithASCIIString(keyword, name) == 0; };
    renamed[i] = is("axis")       ? py::str("dim")
                 : is("keepdims") ? py::str("keepdim")
                                  : py::reinterpret_borrow<py::str>(keyword);
  }
  return renamed;
}

// Throws the pending TypeError, or a better one if it is pybind11's own.
[[noreturn]] void explain_refusal(py::handle function, std::span<PyObject* const> positional,
                                  py::handle keywords) {
  const py::error_already_set refusal;
  if (py::str(refusal.value()).contains("(): incompatible ")) {
    py::list arguments;
    for (py::handle argument : positional) arguments.append(argument);
    py::dict named;
    PyObject* const* value = positional.data() + positional.size();
    if (keywords)
      for (py::handle keyword : keywords) named[keyword] = py::handle(*value++);
    py::module_::import("fuselet._signatures").attr("explain_native")(function, py::tuple(arguments), named);
  }
  throw refusal;
}

PyObject* call_through(PyObject* holder, PyObject* const* arguments, Py_ssize_t count,
                       PyObject* keywords) try {
  const Callee& callee = *static_cast<Callee*>(PyModule_GetState(holder));
  py::object renamed;
  if (keywords && callee.takes_dim) keywords = (renamed = with_pytorch_names(keywords)).ptr();
  PyObject* result = PyObject_Vectorcall(callee.function, arguments, count, keywords);
  if (result || !PyErr_ExceptionMatches(PyExc_TypeError)) return result;
  explain_refusal(callee.function, {arguments, size_t(count)}, keywords);
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
}

// Python keeps a pointer to the definition for good, and so the callee lives as long.
py::object stand_before(py::handle function) {
  const PyMethodDef& inner = *reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml;
  const auto call = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_through));
  auto* definition = new PyMethodDef{inner.ml_name, call, METH_FASTCALL | METH_KEYWORDS, inner.ml_doc};
  const auto holder = py::reinterpret_steal<py::object>(PyModule_Create(&callee_holder));
  if (!holder) throw py::error_already_set();
  *static_cast<Callee*>(PyModule_GetState(holder.ptr())) = {
      function.inc_ref().ptr(), inner.ml_doc && std::strstr(inner.ml_doc, " dim: ")};
  PyObject* made = PyCFunction_NewEx(definition, holder.ptr(), py::str("fuselet._core").ptr());
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

py::dict members_of(py::handle owner) { return owner.attr("__dict__").attr("copy")(); }

}  // namespace

void guard_calls(Api& api) {
  std::unordered_map<PyObject*, py::object> made;  // Many functions are methods too.
  const auto guarded = [&](py::handle function) {
    py::object& known = made[function.ptr()];
    return known ? known : known = stand_before(function);
  };
  for (const auto& [name, member] : members_of(api.module)) {
    if (PyCFunction_Check(member.ptr())) api.module.attr(name) = guarded(member);
    if (!PyType_Check(member.ptr())) continue;
    for (const auto& [method_name, method] : members_of(member))
      if (PyInstanceMethod_Check(method.ptr()))
        member.attr(method_name) = as_method(guarded(PyInstanceMethod_GET_FUNCTION(method.ptr())));
  }
}

}  // namespace fl::bindings
