#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

bool can_absorb(const Vertex& kernel, const Vertex& user) {
  const bool takes_epilogue =
      kernel.op == Op::Matmul ||
      (kernel.op == Op::Conv && kernel.variant_as<ConvPass>() != ConvPass::WeightGrad);
  return takes_epilogue && !kernel.has_relu && kernel.has_one_reader() && kernel.shape == user.shape &&
         kernel.dtype == user.dtype;
}

// The user becomes the kernel, which keeps its own inputs ahead of it.
void absorb(Vertex& user, const Vertex& kernel) {
  static_cast<Operation&>(user) = kernel;
  user.inputs = kernel.inputs;
  user.has_bias = kernel.has_bias;
}

}  // namespace

bool is_bias(const Vertex& bias, const Vertex& kernel) {
  const size_t from_end = kernel.op == Op::Matmul ? 1 : kernel.shape.size() - 1;
  const int64_t width = kernel.shape[kernel.shape.size() - from_end];
  return bias.dtype == kernel.dtype && bias.size() == width && bias.shape.size() >= from_end &&
         bias.shape[bias.shape.size() - from_end] == width;
}

void fuse_epilogues(Graph& graph) {
  for (Vertex& vertex : graph.vertices) {
    if (!vertex.live || !(vertex.is(Opcode::Relu) || vertex.is(Opcode::Add))) continue;
    const Vertex& kernel = graph[vertex.inputs[0]];
    if (!can_absorb(kernel, vertex)) continue;
    if (vertex.is(Opcode::Relu)) {
      absorb(vertex, kernel);
      vertex.has_relu = true;
    } else if (const VertexId bias = vertex.inputs[1];
               !kernel.has_bias && bias != vertex.inputs[0] && is_bias(graph[bias], kernel)) {
      absorb(vertex, kernel);
      vertex.inputs.push_back(bias);
      vertex.has_bias = true;
    }
  }
}

}  // namespace fl::planner
