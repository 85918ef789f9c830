#include <cstring>

#include "bindings/api.h"
#include "bindings/options.h"
#include "graph/transfer.h"

namespace fl::bindings {
namespace {

using ops::Generator;

// Negative seeds wrap, as in PyTorch.
Generator& reseed(Generator& generator, const py::object& seed) {
  if (!py::hasattr(seed, "__int__")) refuse("manual_seed", "an integer", seed);
  generator.reseed(PyLong_AsUnsignedLongLongMask(py::int_(seed).ptr()));
  return generator;
}

Generator& set_state(Generator& generator, const Tensor& state) {
  require(state.dtype() == DType::UInt8 && state.shape() == Shape{sizeof(Generator)},
          "set_state: expected the ", sizeof(Generator), " bytes that get_state gives, got a ", state.dtype(),
          " tensor of shape ", state.shape());
  return generator = *elements<Generator>(to_host(state.value()));
}

void bind_generator(Api& api) {
  constexpr auto kItself = py::return_value_policy::reference;
  py::class_<Generator>(api.module, "Generator")
      .def(py::init([](std::optional<Device>) { return Generator(); }), "device"_a = py::none())
      .def("manual_seed", &reseed, "seed"_a, kItself)
      .def("initial_seed", [](const Generator& self) { return self.seed; })
      .def("get_state",
           [](const Generator& self) {
             return Tensor(upload(&self, DType::UInt8, {sizeof(Generator)}, kCpu));
           })
      .def("set_state", &set_state, "state"_a, kItself);
  api.module.attr("default_generator") = py::cast(ops::default_generator(), kItself);
  api.module.attr("manual_seed") = api.module.attr("default_generator").attr("manual_seed");
}

// The arguments are (high, size) or (low, high, size), by position or by name.
Tensor randint(const py::args& positional, const py::kwargs& given) {
  const py::kwargs keywords = given.attr("copy")();
  py::list arguments(positional);
  for (const char* name : {"low", "high", "size"})
    if (keywords.contains(name)) arguments.append(keywords.attr("pop")(name));
  if (arguments.size() == 2) arguments.insert(0, 0);
  const Shape bounds = arguments.size() == 3 ? expect<Shape>(py::make_tuple(arguments[0], arguments[1]),
                                                             "randint", "integer bounds")
                                             : Shape();
  if (bounds.empty()) fail(ErrorKind::Type, "randint: expected (high, size) or (low, high, size)");
  const Options options("randint", keywords, {}, true);
  const Shape shape = expect<Shape>(arguments[2], "randint", "integer sizes");
  return options.finish(ops::randint(*options.generator, shape, bounds[0], bounds[1],
                                     options.dtype_or(DType::Int64), options.device));
}

Generator& or_default(Generator* generator) { return generator ? *generator : ops::default_generator(); }

}  // namespace

void bind_random(Api& api) {
  bind_generator(api);
  for (const auto& [name, sample] : {std::pair{"rand", &ops::uniform}, {"randn", &ops::normal}}) {
    const auto draw = [sample = sample](const Options& options, const Shape& shape) {
      return options.finish(
          sample(*options.generator, shape, 0, 1, options.dtype_or(DType::Float32), options.device));
    };
    api.function(name, [name = name, draw](const py::args& sizes, const py::kwargs& keywords) {
      const Options options(name, keywords, {}, true);
      return draw(options, options.shape(sizes));
    });
    api.function(
        text(name, "_like").c_str(),
        [name = name, draw](const Tensor& like, const py::kwargs& keywords) {
          return draw(Options(name, keywords, like, true), like.shape());
        },
        "input"_a);
  }
  api.function("randint", &randint);
  api.function(
      "randperm",
      [](int64_t count, const py::kwargs& keywords) {
        const Options options("randperm", keywords, {}, true);
        return options.finish(
            ops::randperm(*options.generator, count, options.dtype_or(DType::Int64), options.device));
      },
      "n"_a);

  const auto fill_with = [](const char* name, decltype(&ops::uniform) sample) {
    return [=](const Tensor& x, double first, double second, Generator* generator) {
      return ops::overwrite(name, x,
                            sample(or_default(generator), x.shape(), first, second, x.dtype(), x.device()));
    };
  };
  const auto generator = "generator"_a = py::none();
  api.method("uniform_", fill_with("uniform_", ops::uniform), "from"_a = 0.0, "to"_a = 1.0, py::kw_only(),
             generator);
  api.method("normal_", fill_with("normal_", ops::normal), "mean"_a = 0.0, "std"_a = 1.0, py::kw_only(),
             generator);
  api.method(
      "bernoulli_",
      [](const Tensor& x, const ops::Operand& p, Generator* generator) {
        return ops::overwrite("bernoulli_", x,
                              ops::bernoulli(or_default(generator), x.shape(), p, x.device()));
      },
      "p"_a = 0.5, py::kw_only(), generator);
  api.both(
      "bernoulli",
      [](const Tensor& p, Generator* generator) {
        return ops::to(ops::bernoulli(or_default(generator), p.shape(), p, p.device()), p.dtype());
      },
      py::kw_only(), generator);
  api.both(
      "multinomial",
      [](const Tensor& weights, int64_t count, bool replacement, Generator* generator) {
        return ops::multinomial(or_default(generator), weights, count, replacement);
      },
      "num_samples"_a, "replacement"_a = false, py::kw_only(), generator);
}

}  // namespace fl::bindings
