#include "cpu/recurrence/projections.h"

#include <algorithm>

#include "graph/routines.h"
#include "graph/routines/recurrence.h"

namespace fl::cpu {
namespace {

using Input = RecurrenceAttributes::Input;

/// Both weights have to stay in L2, and serve a few sequences each time that a thread reads them.
constexpr int64_t kMostWeightBytes = 320 << 10, kLeastRows = 4;

bool is_linear_layer(const MatmulStep& s) {
  return s.batch == 1 && !s.epilogue.relu && s.a.column_stride == 1 && s.a.row_stride == s.k &&
         s.b.row_stride == 1 && s.b.column_stride == s.k;
}

bool can_absorb(const RoutineStep& walk, const MatmulStep& product, int threads) {
  if (walk.routine != Routine::Recurrence || walk.inputs[Input::Given] != product.out) return false;
  const auto layer = walk.attributes_as<RecurrenceAttributes>();
  return !layer.backward && is_linear_layer(product) && product.n == gates_of(layer.cell) * layer.units &&
         layer.batch >= kLeastRows * threads &&
         (product.k + layer.units) * product.n * size_of(product.dtype) <= kMostWeightBytes;
}

std::vector<int> count_reads(const Plan& plan) {
  std::vector<int> reads(plan.slots.size());
  for (const Step& step : plan.steps)
    for (const SlotUse use = slot_use(step); SlotId slot : use.reads) ++reads[plan.owner(slot)];
  return reads;
}

}  // namespace

void absorb_projections(Plan& plan, int threads) {
  if (std::ranges::none_of(plan.steps,
                           [](const Step& step) { return std::holds_alternative<RoutineStep>(step); }))
    return;
  const std::vector<int> reads = count_reads(plan);
  std::vector<Step> steps;
  for (Step& step : plan.steps) {
    auto* walk = std::get_if<RoutineStep>(&step);
    const auto* product = steps.empty() ? nullptr : std::get_if<MatmulStep>(&steps.back());
    if (walk && product && can_absorb(*walk, *product, threads) && reads[product->out] == 1 &&
        plan.slots[product->out].kind == Slot::Kind::Arena) {
      walk->inputs[Input::Given] = product->a.slot;
      walk->inputs.insert(walk->inputs.end(), {product->b.slot, product->epilogue.bias});
      walk->attributes.back() = product->k;
      steps.pop_back();
      --plan.first_commit;
    }
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

}  // namespace fl::cpu
