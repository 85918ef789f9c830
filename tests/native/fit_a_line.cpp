// Trains y = 3 x - 1 through the C++ interface, which shows that the engine links and runs without Python.
#include <cmath>
#include <cstdio>

#include "autograd/backward.h"
#include "cpu/backend.h"
#include "graph/evaluate.h"
#include "graph/transfer.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/random.h"
#include "ops/reduce.h"

using namespace fl;

int main() {
  register_backend(DeviceKind::Cpu, [](int) { return cpu::make_backend(); });
  const Tensor weight = ops::full({1, 1}, 0, DType::Float32, kCpu),
               bias = ops::full({1}, 0, DType::Float32, kCpu);
  for (const Tensor& parameter : {weight, bias}) parameter.set_requires_grad(true);

  ops::Generator generator;
  for (int step = 0; step < 100; ++step) {
    const Tensor x = ops::normal(generator, {32, 1}, 0, 1, DType::Float32, kCpu);
    backward({ops::mean(ops::square(ops::linear(x, weight, bias) - (3 * x - 1)))}, {Tensor()}, {});
    const GradMode no_grad(false);
    for (const Tensor& parameter : {weight, bias}) {
      ops::update("descend", parameter, parameter - 0.1 * parameter.grad());
      parameter.set_grad({});
    }
    evaluate_all();
  }

  const float slope = *elements<float>(to_host(weight.value())),
              offset = *elements<float>(to_host(bias.value()));
  std::printf("fitted y = %g x %+g\n", slope, offset);
  return std::abs(slope - 3) < 1e-4 && std::abs(offset + 1) < 1e-4 ? 0 : 1;
}
