#include "ops/checked.h"

#include "core/layout.h"
#include "graph/transfer.h"
#include "ops/elementwise.h"

namespace fl::ops {
namespace {

Tensor check(CheckKind kind, const Tensor& valid, const Tensor& value, int64_t bound) {
  const Device device = value.device();
  return Tensor(record(
      {Op::Elementwise, Opcode::Check, DType::Int64, valid.shape(), {static_cast<int64_t>(kind)}}, device,
      {valid.value(), cast(value.value(), DType::Int64), constant(bound, DType::Int64, device)}));
}

struct Findings {
  bool negative = false, ignored = false;
};

// An index outside [0, bound) sets the sign bit of itself or of its distance from the end, and this needs no
// branch.
template <class Integer>
bool are_all_below(std::span<const Integer> indices, int64_t bound) {
  uint64_t signs = 0;
#pragma GCC unroll 4
  for (const uint64_t index : indices) signs |= index | (bound - 1 - index);
  return signs >> 63 == 0;
}

template <class Integer>
Findings scan(const HostView& view, const Shape& shape, const IndexRule& rule) {
  Findings findings;
  const std::span packed(reinterpret_cast<const Integer*>(view.data), element_count(shape));
  const bool ignores_valid = rule.ignored && *rule.ignored >= 0 && *rule.ignored < rule.bound;
  if (!ignores_valid && is_dense(shape, view.strides, memory_order(view.strides)) &&
      are_all_below(packed, rule.bound))
    return findings;

  const int64_t lowest = rule.counts_from_end ? -rule.bound : 0;
  for_each_offset(shape, view.strides, [&](int64_t offset) {
    const int64_t index = reinterpret_cast<const Integer*>(view.data)[offset];
    if (index == rule.ignored) {
      findings.ignored = true;
    } else {
      if (index < lowest || index >= rule.bound) throw check_error(rule.kind, index, rule.bound);
      findings.negative |= index < 0;
    }
  });
  return findings;
}

std::optional<Findings> check_on_host(const Tensor& indices, const IndexRule& rule) {
  // Nothing is valid in an empty dimension, and no plan would run the check.
  const Value value = rule.bound == 0 ? to_host(indices.value()) : indices.value();
  const std::optional<HostView> view = peek(value);
  if (!view) return std::nullopt;
  return (value->dtype == DType::Int64   ? scan<int64_t>
          : value->dtype == DType::Int32 ? scan<int32_t>
                                         : scan<uint8_t>)(*view, value->shape, rule);
}

}  // namespace

CheckedIndices checked_indices(const char* op, const Tensor& indices, const IndexRule& rule, Device device) {
  require(is_integer(indices.dtype()), op, ": expected integer indices, got ", indices.dtype());
  const std::optional<Findings> known = check_on_host(indices, rule);
  const Findings findings = known.value_or(Findings{rule.counts_from_end, rule.ignored.has_value()});

  const Tensor given = to(to(indices, device), DType::Int64);
  const Tensor skipped = findings.ignored ? eq(given, *rule.ignored) : Tensor();
  Tensor result = given;
  if (!known) {
    const Tensor valid = ge(given, rule.counts_from_end ? -rule.bound : 0) & lt(given, rule.bound);
    result = check(rule.kind, skipped ? valid | skipped : valid, given, rule.bound);
  }
  if (findings.negative) result = where(lt(result, 0), result + rule.bound, result);
  return {skipped ? where(skipped, -1, result) : result, findings.ignored};
}

Tensor checked_divisor(const Tensor& divisor) {
  return to(check(CheckKind::Division, ne(divisor, 0), divisor, 0), divisor.dtype());
}

Tensor guarded(const Tensor& values, const Tensor& valid, CheckKind kind) {
  return to(check(kind, valid, values, 0), values.dtype());
}

}  // namespace fl::ops
