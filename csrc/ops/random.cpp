#include "ops/random.h"

#include <cmath>
#include <random>

#include "core/layout.h"
#include "formulas/random.h"
#include "graph/host.h"
#include "graph/transfer.h"
#include "ops/checked.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/ordering.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace fl::ops {
namespace {

uint64_t reserve(Generator& generator, int64_t count) {
  return std::exchange(generator.counter, generator.counter + philox_counters(count));
}

Tensor draw(Generator& generator, Sequence sequence, DType dtype, const Shape& shape, Device device,
            double probability = 0) {
  const Value value =
      record({Op::Generate, sequence, dtype, shape}, device, {}, {{}, {}, {.real = probability}});
  // The shape has passed its checks by now.
  if (value->is_pending()) {
    value->arguments[0].integer = static_cast<int64_t>(generator.seed);
    value->arguments[1].integer = static_cast<int64_t>(reserve(generator, value->size()));
  }
  return Tensor(value);
}

DType real_type(const char* op, DType dtype) {
  require(is_floating(dtype), op, ": expected a floating-point dtype, got ", dtype);
  return arithmetic_type(dtype);
}

Tensor stretched(const Tensor& x, double scale, double shift) {
  return scale == 1 && shift == 0 ? x : mul_add(x, scale, shift);
}

}  // namespace

Generator& default_generator() {
  static Generator generator = [] {
    std::random_device entropy;
    return Generator{uint64_t{entropy()} << 32 | entropy()};
  }();
  return generator;
}

Tensor uniform(Generator& generator, const Shape& shape, double low, double high, DType dtype,
               Device device) {
  require(low <= high && std::isfinite(high - low), "uniform: expected a finite range, got [", low, ", ",
          high, ")");
  Tensor unit = draw(generator, Sequence::Uniform, real_type("uniform", dtype), shape, device);
  // bfloat16 has 8 significant bits, and rounding more could reach 1.
  if (dtype == DType::BFloat16) unit = floor(unit * 256) / 256;
  return to(stretched(unit, high - low, low), dtype);
}

Tensor normal(Generator& generator, const Shape& shape, double mean, double stddev, DType dtype,
              Device device) {
  require(stddev >= 0, "normal: std must not be negative, got ", stddev);
  return to(
      stretched(draw(generator, Sequence::Normal, real_type("normal", dtype), shape, device), stddev, mean),
      dtype);
}

Tensor randint(Generator& generator, const Shape& shape, int64_t low, int64_t high, DType dtype,
               Device device) {
  int64_t count = 0;
  require(low < high && !__builtin_sub_overflow(high, low, &count),
          "randint: expected low < high, at most 2^63 apart, got ", low, " and ", high);
  require(fits_in(low, dtype) && fits_in(high - 1, dtype), "randint: [", low, ", ", high,
          ") does not fit in ", dtype);
  const auto draw_bits = [&] { return draw(generator, Sequence::Bits, DType::Int64, shape, device); };
  // The last, partial multiple of a vast range would favour its low end, so draws there are made again.
  const int64_t excess = (uint64_t{1} << 63) % count;
  Tensor bits = draw_bits();
  for (double bias = 0x1p-63 * excess; bias > 0x1p-32; bias *= 0x1p-63 * excess)
    bits = where(le(bits, INT64_MAX - excess), bits, draw_bits());
  return to(remainder(bits, count) + low, dtype);
}

// Fisher and Yates's shuffle is sequential, so the host does it.
Tensor randperm(Generator& generator, int64_t count, DType dtype, Device device) {
  constexpr int64_t kBetweenPolls = 1 << 18;
  require(count >= 0 && fits_in(std::max<int64_t>(count - 1, 0), dtype), "randperm: cannot count to ", count,
          " in ", dtype);
  const Value order = allocate_value(DType::Int64, {count}, kCpu);
  int64_t* items = elements<int64_t>(order);
  const uint64_t counter = reserve(generator, count);
  const auto shuffle = [items, count, counter, seed = generator.seed] {
    for (int64_t i = 0; i < count; ++i) {
      if (i % kBetweenPolls == kBetweenPolls - 1) host().poll();
      const auto words = formulas::philox(seed, counter + i);
      items[i] = i;
      std::swap(items[i], items[formulas::random_bits(words.word[0], words.word[1]) % (i + 1)]);
    }
  };
  count < kBetweenPolls ? shuffle() : host().run_unlocked(shuffle);
  return to(Tensor(to_device(order, device)), dtype);
}

Tensor bernoulli(Generator& generator, const Shape& shape, const Operand& probability, Device device) {
  if (!probability.tensor) {
    const double p = probability.number.real();
    require(p >= 0 && p <= 1, "bernoulli: the probability must lie in [0, 1], got ", p);
    return draw(generator, Sequence::Bernoulli, DType::Bool, shape, device, p);
  }
  const Tensor p = expand(probability.tensor.detach(), shape);
  const Tensor unit = draw(generator, Sequence::Uniform, real_type("bernoulli", p.dtype()), shape, device);
  return guarded(lt(unit, p), ge(p, 0) & le(p, 1), CheckKind::Probability);
}

Tensor multinomial(Generator& generator, const Tensor& given, int64_t count, bool replacement) {
  require_floating("multinomial", given);
  require((given.rank() == 1 || given.rank() == 2) && given.shape().back() > 0,
          "multinomial: expected 1-d or 2-d weights with at least one class, got shape ", given.shape());
  require(count > 0 && (replacement || count <= given.shape().back()), "multinomial: cannot draw ", count,
          " of ", given.shape().back(), replacement ? " classes" : " classes without replacement");
  const Tensor weights = to(given.detach(), DType::Float64);
  Shape shape = weights.shape();
  shape.back() = count;
  const Along rows{Axes{-1}, true};
  Tensor drawn, enough;
  if (replacement || count == 1) {
    // The first running total above a point below the last one, so that a weight of zero never wins.
    const Tensor totals = cumsum(weights, -1), total = narrow(totals, -1, -1, 1);
    const Tensor unit = draw(generator, Sequence::Uniform, DType::Float64, shape, weights.device());
    drawn = searchsorted(totals, unit * total, true);
    enough = gt(total, 0) & isfinite(total);
  } else {
    // A race of exponential clocks, each running at its weight's rate.
    const Tensor unit = draw(generator, Sequence::Uniform, DType::Float64, weights.shape(), weights.device());
    const auto [times, order] = sort("multinomial", -log1p(-unit) / abs(weights), -1, false, count);
    drawn = order;
    enough = ge(sum(gt(weights, 0), rows), count) & isfinite(amax(weights, rows));
  }
  return guarded(drawn, expand(enough & ge(amin(weights, rows), 0), shape), CheckKind::Weights);
}

Tensor dropout(const Tensor& x, double probability, bool training) {
  if (!(probability >= 0 && probability <= 1))
    fail(ErrorKind::Value, "dropout: p must lie in [0, 1], got ", probability);
  if (!training || probability == 0) return x;
  require_floating("dropout", x);
  // Images are channels-last in memory, so their masks are drawn in that order.
  const Axes order = x.rank() > 3 ? channels_last_order(x.rank()) : row_major_order(x.rank());
  const Tensor drawn =
      bernoulli(default_generator(), permuted(x.shape(), order), 1 - probability, x.device());
  const Tensor keep(fl::permute(drawn.value(), inverse_permutation(order)));
  return where(keep, x * (probability < 1 ? 1 / (1 - probability) : 0), 0);
}

}  // namespace fl::ops
