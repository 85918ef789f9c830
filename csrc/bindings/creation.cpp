#include "ops/creation.h"

#include "bindings/api.h"
#include "bindings/arrays.h"
#include "bindings/options.h"

namespace fl::bindings {
namespace {

Tensor copy_of_data(py::handle data, const Options& options) {
  if (Tensor other; load(data, other))
    return options.finish(
        ops::clone(ops::as_tensor(other.detach(), options.dtype_or(other.dtype()), options.device)));
  return options.finish(tensor_from(data, options.dtype, options.device));
}

void bind_data(Api& api) {
  api.function(
      "tensor",
      [](py::handle data, const py::kwargs& keywords) {
        Tensor other;
        load(data, other);
        return copy_of_data(data, Options("tensor", keywords, other));
      },
      "data"_a);
  api.method(
      "new_tensor",
      [](const Tensor& like, py::handle data, const py::kwargs& keywords) {
        return copy_of_data(data, Options("new_tensor", keywords, like));
      },
      "data"_a);
  api.function(
      "as_tensor",
      [](py::handle data, std::optional<DType> dtype, std::optional<Device> device) {
        if (Tensor other; load(data, other))
          return ops::as_tensor(other, dtype.value_or(other.dtype()), device.value_or(other.device()));
        return tensor_from(data, dtype, device.value_or(kCpu));
      },
      "data"_a, "dtype"_a = py::none(), "device"_a = py::none());
  api.function(
      "from_numpy",
      [](py::handle array) {
        if (!py::hasattr(array, "__array_interface__")) refuse("from_numpy", "an array", array);
        return tensor_from(array, {}, kCpu);
      },
      "ndarray"_a);
}

Tensor filled(const Options& options, const Shape& shape, Scalar number) {
  return options.finish(ops::full(shape, number, options.dtype_or(number.default_dtype()), options.device));
}

void bind_constants(Api& api) {
  // A constant costs nothing until it is used, so even an empty tensor has defined contents.
  for (const auto& [name, number] : {std::pair{"zeros", 0.0}, {"ones", 1.0}, {"empty", 0.0}}) {
    api.function(name, [name = name, number = number](const py::args& sizes, const py::kwargs& keywords) {
      const Options options(name, keywords);
      return filled(options, options.shape(sizes), number);
    });
    api.method(text("new_", name).c_str(),
               [name = name, number = number](const Tensor& like, const py::args& sizes,
                                              const py::kwargs& keywords) {
                 const Options options(name, keywords, like);
                 return filled(options, options.shape(sizes), number);
               });
    api.function(
        text(name, "_like").c_str(),
        [name = name, number = number](const Tensor& like, const py::kwargs& keywords) {
          return filled(Options(name, keywords, like), like.shape(), number);
        },
        "input"_a);
  }
  api.function(
      "full",
      [](const Shape& shape, Scalar number, const py::kwargs& keywords) {
        return filled(Options("full", keywords), shape, number);
      },
      "size"_a, "fill_value"_a);
  api.method(
      "new_full",
      [](const Tensor& like, const Shape& shape, Scalar number, const py::kwargs& keywords) {
        return filled(Options("new_full", keywords, like), shape, number);
      },
      "size"_a, "fill_value"_a);
  api.function(
      "full_like",
      [](const Tensor& like, Scalar number, const py::kwargs& keywords) {
        return filled(Options("full_like", keywords, like), like.shape(), number);
      },
      "input"_a, "fill_value"_a);
}

void bind_sequences(Api& api) {
  api.function(
      "arange",
      [](Scalar start, std::optional<Scalar> end, Scalar step, const py::kwargs& keywords) {
        const Options options("arange", keywords);
        const DType dtype = options.dtype_or(
            start.is_real() || (end && end->is_real()) || step.is_real() ? DType::Float32 : DType::Int64);
        return options.finish(ops::arange(end ? start : 0, end.value_or(start), step, dtype, options.device));
      },
      "start"_a = 0, "end"_a = py::none(), "step"_a = 1);
  api.function(
      "linspace",
      [](Scalar start, Scalar end, int64_t steps, const py::kwargs& keywords) {
        const Options options("linspace", keywords);
        return options.finish(
            ops::linspace(start.real(), end.real(), steps, options.dtype_or(DType::Float32), options.device));
      },
      "start"_a, "end"_a, "steps"_a);
  api.function(
      "eye",
      [](int64_t rows, std::optional<int64_t> columns, const py::kwargs& keywords) {
        const Options options("eye", keywords);
        return options.finish(
            ops::eye(rows, columns.value_or(rows), options.dtype_or(DType::Float32), options.device));
      },
      "n"_a, "m"_a = py::none());
}

void bind_filling(Api& api) {
  api.method(
      "copy_", [](const Tensor& x, const Tensor& source, bool) { return ops::overwrite("copy_", x, source); },
      "src"_a, "non_blocking"_a = false);
  api.method(
      "fill_",
      [](const Tensor& x, const ops::Operand& value) {
        require(!value.tensor || value.tensor.rank() == 0,
                "fill_: the value must be a number or a 0-d tensor");
        return ops::overwrite("fill_", x, value);
      },
      "value"_a);
  api.method("zero_", [](const Tensor& x) { return ops::overwrite("zero_", x, 0); });
}

}  // namespace

void bind_creation(Api& api) {
  bind_data(api);
  bind_constants(api);
  bind_sequences(api);
  bind_filling(api);
}

}  // namespace fl::bindings
