#include "graph/describe.h"

#include <sstream>

#include "core/error.h"
#include "graph/routines.h"

namespace fl {
namespace {

template <class Enum, size_t N>
const char* name_in(const char* const (&names)[N], Enum value) {
  return names[static_cast<int>(value)];
}

#define FUSELET_NAME(Name, formula, ...) #formula,
constexpr const char* kOpcodes[] = {"load", "argument", "failed",
                                    "cast", "check",    FUSELET_FORMULAS(FUSELET_NAME)};
#undef FUSELET_NAME
constexpr const char* kReductions[] = {"store", "sum", "mean",   "variance", "product",
                                       "max",   "min", "argmax", "argmin"};

// The leading axes that only pad the geometry to three are left out.
Shape along_axes(const WindowAxis (&axes)[kSpatialAxes], long long WindowAxis::* field) {
  Shape values;
  for (const WindowAxis& axis : axes)
    if (!values.empty() || axis.input > 1 || axis.output > 1 || &axis == &axes[kSpatialAxes - 1])
      values.push_back(axis.*field);
  return values;
}

std::string describe_windows(const WindowAxis (&axes)[kSpatialAxes]) {
  return text(along_axes(axes, &WindowAxis::input), " kernel ", along_axes(axes, &WindowAxis::kernel),
              " stride ", along_axes(axes, &WindowAxis::stride));
}

std::string describe_epilogue(const Epilogue& epilogue) {
  return text(epilogue.bias != kNoSlot ? " +bias" : "", epilogue.relu ? " +relu" : "");
}

std::string line(const MapStep& step) {
  std::string result = text("map ", step.loops[0].extents);
  if (step.loops.size() > 1) result += text(" and ", step.loops.size() - 1, " more");
  for (const Instruction& instruction : step.program.code)
    if (instruction.opcode > Opcode::Failed) result += text(' ', name_of(instruction.opcode));
  result += " ->";
  for (const Output& output : step.program.outputs) result += text(' ', name_of(output.reduction));
  return result;
}

std::string line(const MatmulStep& step) {
  return text("matmul ", step.dtype, ' ', Shape{step.batch, step.m, step.n, step.k}, ' ',
              step.a.column_stride == 1 ? 'N' : 'T', step.b.column_stride == 1 ? 'N' : 'T',
              describe_epilogue(step.epilogue));
}

std::string line(const ConvStep& step) {
  const ConvGeometry& conv = step.geometry;
  return text("conv ", name_in({"forward", "input-grad", "weight-grad"}, step.pass), ' ', step.dtype,
              " batch ", conv.batch, " channels ", conv.in_channels, '>', conv.out_channels,
              conv.groups > 1 ? text(" groups ", conv.groups) : "", ' ', describe_windows(conv.axes),
              describe_epilogue(step.epilogue));
}

std::string line(const PoolStep& step) {
  return text("pool ", name_in({"max", "max-grad", "average", "average-grad"}, step.pass), " batch ",
              step.geometry.batch, " channels ", step.geometry.channels, ' ',
              describe_windows(step.geometry.axes));
}

std::string line(const CrossEntropyStep& step) {
  return text("cross-entropy ", step.loss_grad == kNoSlot ? "forward " : "backward ",
              Shape{step.rows, step.classes});
}

std::string line(const IndexStep& step) {
  return text(name_in({"gather", "scatter", "scatter-add"}, step.kind), ' ', step.extents, " axis ",
              step.axis);
}

std::string line(const GenerateStep& step) {
  return text("generate ", name_in({"count", "uniform", "normal", "bernoulli", "bits"}, step.sequence), ' ',
              step.count);
}

std::string line(const RoutineStep& step) {
  return text(name_of(step.routine), ' ', step.dtype, ' ', step.attributes);
}

std::string describe_slots(const Plan& plan, const std::vector<SlotId>& slots) {
  constexpr size_t kShown = 12;
  std::string result;
  for (size_t i = 0; i < std::min(slots.size(), kShown); ++i)
    result +=
        text(' ', name_in({"in", "out", "tmp", "part", "scratch"}, plan.slots[slots[i]].kind), slots[i]);
  return slots.size() > kShown ? result + " ..." : result;
}

}  // namespace

const char* name_of(Opcode opcode) { return name_in(kOpcodes, opcode); }
const char* name_of(Reduction reduction) { return name_in(kReductions, reduction); }

const char* name_of(Routine routine) {
#define FUSELET_DESCRIPTION(Name, description) description,
  return name_in({FUSELET_ROUTINES(FUSELET_DESCRIPTION)}, routine);
#undef FUSELET_DESCRIPTION
}

std::string describe(const Step& step) {
  return std::visit([](const auto& s) { return line(s); }, step);
}

std::string describe(const Plan& plan) {
  std::ostringstream out;
  out << plan.steps.size() << " steps, arena of " << plan.arena_bytes << " bytes\n";
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    for (const Chain& chain : plan.chains)
      if (chain.first == i) out << "chain of steps " << i << " to " << chain.end - 1 << '\n';
    const SlotUse use = slot_use(plan.steps[i]);
    out << i << (i >= plan.first_commit ? ": commit " : ": ") << describe(plan.steps[i]) << " |"
        << describe_slots(plan, use.reads) << " =>" << describe_slots(plan, use.writes) << '\n';
  }
  return out.str();
}

}  // namespace fl
