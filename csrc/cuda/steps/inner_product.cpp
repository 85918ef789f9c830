#include "cuda/steps/inner_product.h"

namespace fl::cuda {

InnerProduct::InnerProduct(DType dtype, int64_t m, int64_t n, int64_t k, Factor a, Factor b,
                           Commands& commands) {
  Plan plan;
  const auto matrix = [&](Factor factor, int64_t rows, int64_t columns) {
    plan.slots.push_back(
        {.kind = Slot::Kind::Arena, .bytes = rows * columns * size_of(dtype), .alignment = factor.alignment});
    return Matrix{SlotId(plan.slots.size() - 1), 0, factor.transposed ? 1 : columns,
                  factor.transposed ? rows : 1};
  };
  const MatmulStep step{dtype, 1, m, n, k, matrix(a, m, k), matrix(b, k, n), matrix({}, m, n).slot};
  Commands inner(plan, commands.device);
  lower(step, inner);

  const int64_t workspace = commands.workspace(inner.workspace_bytes).value;
  const int64_t counters = commands.counters(inner.counter_count).value;
  list_ = std::move(inner.list);
  for (Command& command : list_) {
    for (Operand& operand : operands_of(command)) {
      if (operand.kind == Operand::Kind::Workspace) operand.value += workspace;
      if (operand.kind == Operand::Kind::Counters) operand.value += counters;
    }
  }
}

void InnerProduct::add(Operand a, Operand b, Operand out, Commands& commands) const {
  const Operand matrices[] = {a, b, out};
  for (const Command& command : list_)
    for (Operand& operand : operands_of(commands.list.emplace_back(command)))
      if (operand.kind == Operand::Kind::Slot) operand = matrices[operand.value];
}

}  // namespace fl::cuda
