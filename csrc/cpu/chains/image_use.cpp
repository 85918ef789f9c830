#include "cpu/chains/image_use.h"

#include "cpu/map/tiling.h"

namespace fl::cpu {
namespace {

using Uses = std::optional<std::vector<ImageUse>>;

int64_t pixels(const WindowAxis (&axes)[kSpatialAxes], long long WindowAxis::* side) {
  return axes[0].*side * axes[1].*side * axes[2].*side;
}

Uses uses_of(const ConvStep& step, int64_t) {
  const ConvGeometry& g = step.geometry;
  const int64_t size = size_of(step.dtype);
  const int64_t x = pixels(g.axes, &WindowAxis::input) * g.in_channels * size,
                y = pixels(g.axes, &WindowAxis::output) * g.out_channels * size;
  return {{{step.x, x, step.pass == ConvPass::InputGrad},
           {step.y, y, step.pass == ConvPass::Forward},
           {step.w, 0, step.pass == ConvPass::WeightGrad},
           {step.epilogue.scale, 0, false},
           {step.epilogue.bias, 0, false},
           {step.epilogue.addend, step.pass == ConvPass::Forward ? y : x, false}}};
}

Uses uses_of(const PoolStep& step, int64_t) {
  const PoolGeometry& g = step.geometry;
  const bool forward = step.pass == PoolPass::Max || step.pass == PoolPass::Average;
  const int64_t outputs = pixels(g.axes, &WindowAxis::output) * g.channels;
  return {{{step.x, pixels(g.axes, &WindowAxis::input) * g.channels * size_of(step.dtype), !forward},
           {step.y, outputs * size_of(step.dtype), forward},
           {step.winners, outputs * size_of(step.winner_dtype), forward}}};
}

Uses uses_of(const MapStep& step, int64_t batch) {
  if (step.loops.size() != 1 || step.loops[0].extents[0] % batch != 0 || finds_positions(step.program))
    return {};
  const Loop& loop = step.loops[0];
  const std::vector<int64_t> sizes = value_sizes(step.program, loop);
  std::vector<ImageUse> uses;
  for (const std::vector<Access>* accesses : {&loop.inputs, &loop.outputs}) {
    for (const auto& [slot, strides] : *accesses) {
      int64_t last = 0;
      for (size_t axis = 1; axis < strides.size(); ++axis) last += (loop.extents[axis] - 1) * strides[axis];
      if (strides[0] != 0 && last >= strides[0]) return {};
      uses.push_back(
          {slot, loop.extents[0] / batch * strides[0] * sizes[uses.size()], accesses == &loop.outputs});
    }
  }
  return uses;
}

Uses uses_of(const auto&, int64_t) { return {}; }

}  // namespace

int64_t stated_batch(const Step& step) {
  if (const auto* conv = std::get_if<ConvStep>(&step)) return conv->geometry.batch;
  if (const auto* pool = std::get_if<PoolStep>(&step)) return pool->geometry.batch;
  return 0;
}

Uses image_uses(const Step& step, int64_t batch) {
  Uses uses = std::visit([&](const auto& s) { return uses_of(s, batch); }, step);
  if (uses) std::erase_if(*uses, [](const ImageUse& use) { return use.slot == kNoSlot; });
  return uses;
}

std::vector<SlotId> batched_slots(const Plan& plan, const std::vector<ImageUse>& uses, int64_t batch) {
  std::vector<SlotId> batched;
  for (const ImageUse& use : uses)
    if (use.image_bytes * batch == plan.slots[use.slot].bytes) batched.push_back(use.slot);
  return batched;
}

bool can_interleave(const Plan& plan, const std::vector<ImageUse>& uses) {
  for (const ImageUse& a : uses) {
    for (const ImageUse& b : uses) {
      if (&a == &b || plan.owner(a.slot) != plan.owner(b.slot)) continue;
      // A slot has one address for each slice.
      if (a.slot == b.slot && a.image_bytes != b.image_bytes) return false;
      if (a.writes && (a.slot != b.slot || a.image_bytes == 0)) return false;
      // The arena reuses an image once the chain is past it, while another view could still need it.
      if (a.slot != b.slot && a.image_bytes > 0 && plan.slots[a.slot].kind == Slot::Kind::Arena) return false;
    }
  }
  return true;
}

}  // namespace fl::cpu
