// Random tensors. Each draw reserves its counters when it is recorded, so laziness never changes the numbers.
#pragma once

#include "ops/operand.h"

namespace fl::ops {

/// A Philox stream, which serves every device.
struct Generator {
  uint64_t seed = 0, counter = 0;

  void reseed(uint64_t new_seed) { *this = {new_seed, 0}; }
};

/// Starts from a seed that differs in every process.
Generator& default_generator();

Tensor uniform(Generator& generator, const Shape& shape, double low, double high, DType dtype, Device device);
Tensor normal(Generator& generator, const Shape& shape, double mean, double stddev, DType dtype,
              Device device);
/// Integers in [low, high).
Tensor randint(Generator& generator, const Shape& shape, int64_t low, int64_t high, DType dtype,
               Device device);
Tensor randperm(Generator& generator, int64_t count, DType dtype, Device device);
/// Bools that are true with the given probability, which broadcasts to `shape`.
Tensor bernoulli(Generator& generator, const Shape& shape, const Operand& probability, Device device);
/// Draws positions along the last axis in proportion to `weights`.
Tensor multinomial(Generator& generator, const Tensor& weights, int64_t count, bool replacement);
Tensor dropout(const Tensor& x, double probability, bool training);

}  // namespace fl::ops
