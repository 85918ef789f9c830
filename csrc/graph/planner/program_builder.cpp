#include "graph/planner/program_builder.h"

#include <algorithm>
#include <unordered_map>

namespace fl::planner {
namespace {

class ProgramBuilder {
 public:
  ProgramBuilder(const Graph& graph, const Group& group) : graph_(graph), group_(group) {}

  GroupProgram build(const VertexIds& outputs) {
    for (VertexId id : outputs) {
      const Vertex& vertex = graph_[id];
      built_.program.outputs.push_back(
          vertex.op == Op::Reduce ? Output{value_of(vertex.inputs[0]), vertex.variant_as<Reduction>()}
                                  : Output{value_of(id)});
    }
    built_.outputs = outputs;
    return std::move(built_);
  }

 private:
  // A stored value is not worth a sweep of memory if this map already sweeps all that it is made from. This
  // is how the gradient of a batch norm gets its ReLU mask from the convolution's output.
  bool is_cheaper_to_recompute(const Vertex& vertex) const {
    if (vertex.op != Op::Elementwise || vertex.cost > kCheapCost) return false;
    if (vertex.shape != graph_.loop_shape(group_.members[0])) return false;
    return std::ranges::all_of(vertex.leaves, [&](VertexId leaf) {
      return graph_[leaf].size() < vertex.size() || group_.reads.contains(leaf);
    });
  }

  bool is_computed_here(VertexId id) const {
    return !graph_[id].stored || group_.members.contains(id) || is_cheaper_to_recompute(graph_[id]);
  }

  // A gate looks only at the sign, so it does not need a ReLU recomputed.
  VertexId operand_of(const Vertex& vertex, size_t i) const {
    const VertexId input = vertex.inputs[i];
    const bool skips =
        i == 1 && vertex.is(Opcode::Gate) && graph_[input].is(Opcode::Relu) && is_computed_here(input);
    return skips ? graph_[input].inputs[0] : input;
  }

  int value_of(VertexId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Vertex& vertex = graph_[id];
    int value;
    if (is_computed_here(id)) {
      value = compute(vertex);
    } else {
      value = emit({Opcode::Load, vertex.dtype, {}, static_cast<int>(built_.loads.size())});
      built_.loads.push_back(id);
    }
    return values_[id] = value;
  }

  int compute(const Vertex& vertex) {
    if (vertex.is(Opcode::Cast)) return convert(value_of(vertex.inputs[0]), vertex.dtype);
    Instruction instruction{vertex.variant_as<Opcode>(), arithmetic_type(vertex.dtype)};
    for (size_t i = 0; i < vertex.inputs.size(); ++i)
      instruction.operands[i] =
          convert(value_of(operand_of(vertex, i)), arithmetic_type(graph_[vertex.inputs[i]].dtype));
    if (vertex.is(Opcode::Check)) instruction.immediate = static_cast<int>(vertex.attributes[0]);
    if (vertex.is(Opcode::Argument)) {
      instruction.immediate = static_cast<int>(built_.arguments.size());
      built_.arguments.push_back(vertex.first_argument);
    }
    return convert(emit(instruction), vertex.dtype);
  }

  // bfloat16 converts only to and from float32.
  int convert(int value, DType dtype) {
    const DType from = built_.program.code[value].dtype;
    if (from == dtype) return value;
    if ((from == DType::BFloat16 || dtype == DType::BFloat16) &&
        arithmetic_type(from) != arithmetic_type(dtype))
      value = convert(value, DType::Float32);
    return emit({Opcode::Cast, dtype, {value}});
  }

  int emit(const Instruction& instruction) {
    std::vector<Instruction>& code = built_.program.code;
    const size_t position = std::find(code.begin(), code.end(), instruction) - code.begin();
    if (position == code.size()) code.push_back(instruction);
    return static_cast<int>(position);
  }

  const Graph& graph_;
  const Group& group_;
  GroupProgram built_;
  std::unordered_map<VertexId, int> values_;
};

}  // namespace

GroupProgram build_program(const Graph& graph, const Group& group, const VertexIds& outputs) {
  return ProgramBuilder(graph, group).build(outputs);
}

}  // namespace fl::planner
