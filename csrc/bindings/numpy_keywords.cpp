// As in PyTorch, NumPy's `axis` and `keepdims` are accepted for `dim` and `keepdim`.
#include "bindings/api.h"

namespace fl::bindings {
namespace {

PyObject* call_with_keywords_renamed(PyObject* function, PyObject* const* arguments, Py_ssize_t count,
                                     PyObject* keywords) {
  if (!keywords) return PyObject_Vectorcall(function, arguments, count, nullptr);
  const auto renamed = py::reinterpret_steal<py::object>(PyTuple_New(PyTuple_GET_SIZE(keywords)));
  if (!renamed) return nullptr;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    const auto is = [&](const char* name) { return PyUnicode_CompareWithASCIIString(keyword, name) == 0; };
    keyword = is("axis")       ? PyUnicode_InternFromString("dim")
              : is("keepdims") ? PyUnicode_InternFromString("keepdim")
                               : Py_NewRef(keyword);
    if (!keyword) return nullptr;
    PyTuple_SET_ITEM(renamed.ptr(), i, keyword);
  }
  return PyObject_Vectorcall(function, arguments, count, renamed.ptr());
}

}  // namespace

void accept_numpy_keywords(Api& api) {
  for (const char* name :
       {"sum",       "mean",   "prod",   "var",  "std",     "norm",      "amax",    "amin",        "max",
        "min",       "argmax", "argmin", "any",  "all",     "logsumexp", "softmax", "log_softmax", "squeeze",
        "unsqueeze", "cat",    "stack",  "sort", "argsort", "topk",      "cumsum",  "cumprod"}) {
    const auto call = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_with_keywords_renamed));
    // Python keeps a pointer to the definition for good.
    auto* definition = new PyMethodDef{name, call, METH_FASTCALL | METH_KEYWORDS, nullptr};
    const auto wrapper =
        py::reinterpret_steal<py::object>(PyCFunction_New(definition, api.module.attr(name).ptr()));
    api.module.attr(name) = wrapper;
    if (py::hasattr(api.tensor_class, name)) api.add_method(name, wrapper);
  }
}

}  // namespace fl::bindings
