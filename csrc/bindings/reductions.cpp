#include "bindings/api.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace fl::bindings {
namespace {

using Dims = std::optional<Axes>;

void bind_extreme(Api& api, const char* name, decltype(&ops::amax) whole, decltype(&ops::max) along,
                  decltype(&ops::maximum) pairwise) {
  const ValuesAndIndices result(name);
  api.both(
      name,
      [=](const Tensor& x, py::handle dim, bool keep) {
        if (dim.is_none()) return to_python(whole(x, {{}, keep}));
        if (Tensor other; !keep && load(dim, other)) return to_python(pairwise(x, other));
        if (!PyIndex_Check(dim.ptr())) refuse(name, "a dimension or a tensor", dim);
        return result(along(x, expect<Shape>(py::make_tuple(dim), name, "a dimension")[0], keep));
      },
      "dim"_a = py::none(), "keepdim"_a.noconvert() = false);
}

// As in PyTorch, a lone bool after the tensor means `unbiased`.
Tensor spread(decltype(&ops::var) op, const Tensor& x, const py::object& dim, bool unbiased, bool keep,
              std::optional<double> correction) {
  const bool is_flag = PyBool_Check(dim.ptr());
  const Dims axes = dim.is_none() || is_flag ? Dims() : expect<Axes>(dim, "var", "dimensions");
  return op(x, {axes, keep}, correction.value_or(is_flag ? dim.ptr() == Py_True : unbiased));
}

Tensor norm(const Tensor& x, const py::object& p, const Dims& axes, bool keep) {
  const bool euclidean = p.is_none() || (py::isinstance<py::str>(p) && p.equal(py::str("fro")));
  return ops::norm(x, euclidean ? 2 : expect<Scalar>(p, "norm", "a number or 'fro'").real(), {axes, keep});
}

}  // namespace

void bind_reductions(Api& api) {
  const auto dim = "dim"_a = py::none(), keepdim = "keepdim"_a.noconvert() = false,
             dtype = "dtype"_a = py::none();
  for (const auto& [name, op] : {std::pair{"sum", &ops::sum}, {"mean", &ops::mean}, {"prod", &ops::prod}})
    api.both(
        name,
        [op = op](const Tensor& x, const Dims& axes, bool keep, std::optional<DType> dtype) {
          return op(x, {axes, keep}, dtype);
        },
        dim, keepdim, py::kw_only(), dtype);
  for (const auto& [name, op] : {std::pair{"amax", &ops::amax},
                                 {"amin", &ops::amin},
                                 {"any", &ops::any},
                                 {"all", &ops::all},
                                 {"logsumexp", &ops::logsumexp}})
    api.both(
        name, [op = op](const Tensor& x, const Dims& axes, bool keep) { return op(x, {axes, keep}); }, dim,
        keepdim);
  for (const auto& [name, op] : {std::pair{"argmax", &ops::argmax}, {"argmin", &ops::argmin}})
    api.both(
        name,
        [op = op](const Tensor& x, std::optional<int64_t> axis, bool keep) {
          return op(x, {axis ? Dims(Axes{*axis}) : Dims(), keep});
        },
        dim, keepdim);
  for (const auto& [name, op] : {std::pair{"var", &ops::var}, {"std", &ops::stddev}})
    api.both(
        name,
        [op = op](const Tensor& x, const py::object& dim, bool unbiased, bool keep,
                  std::optional<double> correction) {
          return spread(op, x, dim, unbiased, keep, correction);
        },
        dim, "unbiased"_a = true, keepdim, py::kw_only(), "correction"_a = py::none());
  for (const auto& [name, op] : {std::pair{"softmax", &ops::softmax}, {"log_softmax", &ops::log_softmax}})
    api.both(
        name,
        [op = op](const Tensor& x, int64_t axis, std::optional<DType> dtype) {
          return op(ops::to(x, dtype.value_or(x.dtype())), axis);
        },
        "dim"_a, dtype);
  api.both("norm", &norm, "p"_a = 2, dim, keepdim);
  bind_extreme(api, "max", ops::amax, ops::max, ops::maximum);
  bind_extreme(api, "min", ops::amin, ops::min, ops::minimum);
}

}  // namespace fl::bindings
