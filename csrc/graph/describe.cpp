#include "graph/describe.h"

#include <sstream>

#include "core/error.h"
#include "graph/routines/gibbs.h"
#include "graph/routines/layer_norm.h"
#include "graph/routines/ordering.h"
#include "graph/routines/recurrence.h"
#include "graph/routines/resample.h"
#include "graph/routines/scan.h"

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
  return text(epilogue.scale != kNoSlot ? " +scale" : "", epilogue.bias != kNoSlot ? " +bias" : "",
              epilogue.addend != kNoSlot ? " +addend" : "", epilogue.relu ? " +relu" : "",
              epilogue.ceiling >= 0 ? " +ceiling" : "");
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
              step.row_major ? " row-major" : "", describe_epilogue(step.epilogue));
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

std::string sizes(RoutineTag<Routine::Gibbs>, const RoutineStep& step) {
#define FUSELET_NAME(Name, name) name,
  constexpr const char* kUnits[] = {FUSELET_UNITS(FUSELET_NAME)};
#undef FUSELET_NAME
  const GibbsStep gibbs(step);
  std::string result = text("chains ", gibbs.chains, " turns ", gibbs.turns);
  for (const GibbsLayer& layer : gibbs.layers)
    result += text(' ', name_in(kUnits, layer.unit), '(', layer.size, layer.frozen ? ", frozen)" : ")");
  return text(result, gibbs.is_single_site() ? " single-site" : "", gibbs.mean_field ? " mean-field" : "",
              name_in({"", " +harmony", " +log-partition", " +log-weight"}, gibbs.tally));
}

std::string sizes(RoutineTag<Routine::Exchange>, const RoutineStep& step) {
  const auto [ladders, rungs] = step.attributes_as<ExchangeAttributes>();
  return text("ladders ", ladders, " rungs ", rungs);
}

std::string sizes(RoutineTag<Routine::Statistics>, const RoutineStep& step) {
  const auto pair = step.attributes_as<StatisticsAttributes>();
  return text("rows ", pair.rows[0], '+', pair.rows[1], " units ", Shape{pair.x_size, pair.y_size});
}

std::string sizes(RoutineTag<Routine::Sort>, const RoutineStep& step) {
  const auto [rows, length, count, descending] = step.attributes_as<SortAttributes>();
  return text(Shape{rows, length}, descending ? " descending" : "",
              count < length ? text(" first ", count) : "");
}

std::string sizes(RoutineTag<Routine::Search>, const RoutineStep& step) {
  const auto search = step.attributes_as<SearchAttributes>();
  return text(Shape{search.rows, search.count}, " in ", Shape{search.rows, search.length});
}

std::string sizes(RoutineTag<Routine::Scan>, const RoutineStep& step) {
  const auto [kind, outer, length, inner, reversed] = step.attributes_as<ScanAttributes>();
  return text(name_of(kind), ' ', Shape{outer, length, inner}, reversed ? " reversed" : "");
}

std::string sizes(RoutineTag<Routine::LayerNorm>, const RoutineStep& step) {
  const auto [rows, columns, backward] = step.attributes_as<LayerNormAttributes>();
  return text(Shape{rows, columns}, backward ? " backward" : "");
}

std::string sizes(RoutineTag<Routine::Resample>, const RoutineStep& step) {
  const auto [batch, channels, input, output] = step.attributes_as<ResampleAttributes>();
  int first = 0;
  while (first < kSpatialAxes - 1 && input[first] == 1 && output[first] == 1) ++first;
  return text("batch ", batch, " channels ", channels, ' ', Shape(input + first, std::end(input)), '>',
              Shape(output + first, std::end(output)));
}

std::string sizes(RoutineTag<Routine::Recurrence>, const RoutineStep& step) {
  const auto pass = step.attributes_as<RecurrenceAttributes>();
  return text(name_of(pass.cell), pass.backward ? " backward" : " forward", " times ", pass.times, " batch ",
              pass.batch, " units ", pass.units,
              pass.features ? text(" from ", pass.features, " inputs") : "");
}

std::string line(const RoutineStep& step) {
  return text(name_of(step.routine), ' ', step.dtype, ' ',
              with_routine(step.routine, [&](auto tag) { return sizes(tag, step); }));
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
const char* name_of(ScanKind kind) { return name_in({"sum", "product", "max", "min"}, kind); }
const char* name_of(Cell cell) { return name_in({"tanh", "relu", "lstm", "gru"}, cell); }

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
