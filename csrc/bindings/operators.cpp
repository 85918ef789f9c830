// Python's operators. Each has one binding that sorts out its operand by hand, since a failed overload is
// slow.
#include "bindings/api.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"

namespace fl::bindings {
namespace {

using ops::Operand;
using Binary = Tensor (*)(const Operand&, const Operand&);

enum class Form { Plain, Reflected, InPlace };

void bind_operator(Api& api, const char* name, Binary op, Form form) {
  const char* prefix = form == Form::Plain ? "__" : form == Form::Reflected ? "__r" : "__i";
  api.method(
      text(prefix, name, "__").c_str(),
      [name, op, form](const Tensor& self, py::handle given) {
        Operand other;
        if (!load(given, other)) return py::reinterpret_borrow<py::object>(Py_NotImplemented);
        if (form == Form::InPlace) return to_python(ops::update(name, self, op(self, other)));
        return to_python(form == Form::Plain ? op(self, other) : op(other, self));
      },
      "other"_a);
}

Tensor matrix_product(const Operand& a, const Operand& b) {
  if (!a.tensor || !b.tensor) fail(ErrorKind::Type, "matmul: expected two tensors, got a number");
  return ops::matmul(a.tensor, b.tensor);
}

}  // namespace

void bind_operators(Api& api) {
  using namespace ops;
  const std::pair<const char*, Binary> kArithmetic[] = {{"add", add},
                                                        {"sub", sub},
                                                        {"mul", mul},
                                                        {"truediv", ops::div},
                                                        {"floordiv", floor_divide},
                                                        {"mod", ops::remainder},
                                                        {"pow", ops::pow},
                                                        {"and", bitwise_and},
                                                        {"or", bitwise_or},
                                                        {"xor", bitwise_xor}};
  for (const auto& [name, op] : kArithmetic)
    for (Form form : {Form::Plain, Form::Reflected, Form::InPlace}) bind_operator(api, name, op, form);
  const std::pair<const char*, Binary> kOthers[] = {
      {"eq", eq}, {"ne", ne}, {"lt", lt}, {"le", le}, {"gt", gt}, {"ge", ge}, {"matmul", matrix_product}};
  for (const auto& [name, op] : kOthers) bind_operator(api, name, op, Form::Plain);

  api.method("__neg__", &ops::neg);
  api.method("__pos__", +[](const Tensor& x) { return x; });
  api.method("__abs__", &ops::abs);
  api.method("__invert__", &ops::bitwise_not);
}

}  // namespace fl::bindings
