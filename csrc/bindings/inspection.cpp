// Shows Python the recorded graph, for export, and the times of plans.
#include <algorithm>
#include <unordered_map>

#include "bindings/api.h"
#include "graph/describe.h"
#include "graph/host.h"
#include "graph/profile.h"
#include "graph/routines.h"
#include "graph/routines/ordering.h"
#include "graph/routines/recurrence.h"
#include "graph/routines/scan.h"

namespace fl::bindings {
namespace {

const char* name_of(const Operation& node) {
  const auto pick = [&](std::initializer_list<const char*> names) {
    return names.begin()[node.variant.code];
  };
  switch (node.op) {
    case Op::Stored:
    case Op::Failed: return "stored";
    case Op::Placeholder: return "placeholder";
    case Op::Elementwise: return fl::name_of(node.variant_as<Opcode>());
    case Op::Reduce: return fl::name_of(node.variant_as<Reduction>());
    case Op::Reshape: return "reshape";
    case Op::Permute: return "permute";
    case Op::Slice: return "slice";
    case Op::SliceUpdate: return pick({"slice_replace", "slice_add"});
    case Op::Concat: return "concat";
    case Op::Index: return node.attributes.size() > 1 ? "flip" : pick({"gather", "scatter", "scatter_add"});
    case Op::Matmul: return "matmul";
    case Op::Conv: return pick({"conv", "conv_transpose", "conv_weight_gradient"});
    case Op::Pool: return pick({"max_pool", "max_pool_gradient", "avg_pool", "avg_pool_gradient"});
    case Op::PoolWinners: return "max_pool_winners";
    case Op::CrossEntropy: return "cross_entropy";
    case Op::Composite: return "composite";
    case Op::Generate: return pick({"count", "uniform", "normal", "bernoulli", "bits"});
    case Op::Routine: return fl::name_of(node.variant_as<Routine>());
  }
  __builtin_unreachable();
}

py::dict window_settings(const WindowAxis (&axes)[kSpatialAxes], size_t rank) {
  const auto along_axes = [&](long long WindowAxis::* field) {
    py::list values;
    for (const WindowAxis& axis : std::span(axes).last(rank - 2)) values.append(axis.*field);
    return values;
  };
  return py::dict("input"_a = along_axes(&WindowAxis::input), "output"_a = along_axes(&WindowAxis::output),
                  "kernel"_a = along_axes(&WindowAxis::kernel), "stride"_a = along_axes(&WindowAxis::stride),
                  "padding"_a = along_axes(&WindowAxis::padding),
                  "dilation"_a = along_axes(&WindowAxis::dilation));
}

template <class Attributes>
Attributes routine_attributes(const Node& node) {
  struct Packed {
    RoutineHeader header;
    Attributes attributes;
  };
  return node.attributes_as<Packed>().attributes;
}

py::dict routine_settings(const Node& node) {
  switch (node.variant_as<Routine>()) {
    case Routine::Sort: return py::dict("descending"_a = routine_attributes<SortAttributes>(node).descending);
    case Routine::Search: return py::dict("right"_a = routine_attributes<SearchAttributes>(node).right);
    case Routine::Scan: {
      const auto scan = routine_attributes<ScanAttributes>(node);
      size_t axis = 0;
      for (int64_t outer = 1; outer < scan.outer || node.shape[axis] == 1;) outer *= node.shape[axis++];
      return py::dict("kind"_a = fl::name_of(scan.kind), "axis"_a = axis, "reversed"_a = scan.reversed);
    }
    case Routine::Recurrence: {
      const auto pass = routine_attributes<RecurrenceAttributes>(node);
      return py::dict("cell"_a = fl::name_of(pass.cell), "backward"_a = pass.backward,
                      "reversed"_a = pass.descending);
    }
    default: return {};
  }
}

py::dict settings_of(const Node& node) {
  switch (node.op) {
    case Op::Elementwise:
      if (!node.is(Opcode::Argument)) return {};
      return is_floating(node.dtype) ? py::dict("value"_a = node.arguments[0].real)
                                     : py::dict("value"_a = node.arguments[0].integer);
    case Op::Reduce: {
      py::list axes;
      for (size_t axis = 0; axis < node.shape.size(); ++axis)
        if (has_axis(node.attributes[0], axis)) axes.append(axis);
      return py::dict("axes"_a = axes);
    }
    case Op::Permute: return py::dict("axes"_a = std::vector(node.attributes.begin(), node.attributes.end()));
    case Op::Slice:
    case Op::SliceUpdate: {
      const auto [axis, step] = node.attributes_as<SliceAttributes>();
      return py::dict("axis"_a = axis, "step"_a = step, "start"_a = node.arguments[0].integer);
    }
    case Op::Concat:
    case Op::Index: return py::dict("axis"_a = node.attributes[0]);
    case Op::Matmul: {
      const auto product = node.attributes_as<MatmulAttributes>();
      return py::dict("transposes"_a = std::pair(product.transpose_a, product.transpose_b));
    }
    case Op::Conv: {
      const ConvGeometry conv = node.attributes_as<ConvAttributes>().geometry;
      return py::dict(**window_settings(conv.axes, node.shape.size()), "groups"_a = conv.groups);
    }
    case Op::Pool:
    case Op::PoolWinners: {
      const auto pool = node.attributes_as<PoolGeometry>();
      return py::dict(**window_settings(pool.axes, node.shape.size()), "adaptive"_a = pool.adaptive,
                      "divisor"_a = pool.divisor_override, "count_padding"_a = pool.count_padding);
    }
    case Op::Routine: {
      const auto header = node.attributes_as<RoutineHeader>();
      return py::dict(**routine_settings(node), "result"_a = header.result, "given"_a = header.given);
    }
    default: return {};
  }
}

// The nodes that lead to `roots`, each after its inputs, and the position of each root among them.
py::tuple recorded_graph(const std::vector<Tensor>& roots) {
  std::vector<Value> values, stack;
  for (const Tensor& root : roots) values.push_back(root.value());
  std::vector<Value> order;
  std::unordered_map<const Node*, size_t> positions;
  const auto is_listed = [&](const Value& node) { return positions.contains(node.get()); };
  for (stack.assign(values.rbegin(), values.rend()); !stack.empty();) {
    const Value node = stack.back();
    if (const auto next = std::ranges::find_if_not(node->inputs, is_listed); next != node->inputs.end()) {
      stack.push_back(*next);
      continue;
    }
    if (positions.try_emplace(node.get(), order.size()).second) order.push_back(node);
    stack.pop_back();
  }
  const auto positions_of = [&](const auto& nodes) {
    py::list found;
    for (const Value& node : nodes) found.append(positions.at(node.get()));
    return found;
  };
  py::list nodes;
  for (const Value& node : order)
    nodes.append(py::make_tuple(name_of(*node), positions_of(node->inputs), settings_of(*node)));
  // Only now, since making a tensor may record, and so evaluate.
  return py::make_tuple(nodes, std::vector<Tensor>(order.begin(), order.end()), positions_of(values));
}

void start_profile() {
  const auto lock = lock_backends();
  require(!profiler().is_on(), "a profile is being taken already");
  profiler().start();
}

py::list stop_profile() {
  const std::vector<PlanProfile> plans = [] {
    const auto lock = lock_backends();
    return profiler().stop();
  }();
  py::list found;
  for (const PlanProfile& plan : plans) {
    py::list steps;
    for (size_t i = 0; i < plan.descriptions.size(); ++i)
      steps.append(py::make_tuple(plan.descriptions[i], plan.median_microseconds(i), plan.chains[i]));
    found.append(py::make_tuple(plan.device, plan.runs, steps));
  }
  return found;
}

}  // namespace

Profiler& profiler() {
  static Profiler& instance = *new Profiler;
  return instance;
}

void bind_inspection(Api& api) {
  api.function(
      "placeholder",
      [](const Tensor& like, const std::vector<int64_t>& shape) {
        return Tensor(
            record({Op::Placeholder, {}, like.dtype(), Shape(shape.begin(), shape.end())}, like.device()));
      },
      "like"_a, "shape"_a);
  api.function("recorded_graph", &recorded_graph, "roots"_a);
  api.function("start_profile", &start_profile);
  api.function("stop_profile", &stop_profile);
}

}  // namespace fl::bindings
