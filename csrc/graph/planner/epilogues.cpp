// Moves the elementwise ops that follow a product or convolution into its `Epilogue`, as long as they come in
// the order of its terms.
#include <algorithm>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

bool takes_epilogue(const Vertex& kernel) {
  return kernel.op == Op::Matmul ||
         (kernel.op == Op::Conv && kernel.variant_as<ConvPass>() != ConvPass::WeightGrad);
}

class Fuser {
 public:
  Fuser(Graph& graph, const Traits& traits) : graph_(graph), traits_(traits) {}

  void run() {
    for (Vertex& vertex : graph_.vertices) {
      if (!vertex.live) continue;
      if (vertex.is(Opcode::Relu))
        fuse_relu(vertex);
      else if (vertex.is(Opcode::Where))
        fuse_ceiling(vertex);
      else if (vertex.is(Opcode::Add) && vertex.inputs[0] != vertex.inputs[1] && !fuse_term(vertex, 0))
        fuse_term(vertex, 1);
    }
  }

 private:
  bool has_long_epilogue(const Vertex& kernel) const {
    return traits_.long_epilogues && kernel.op == Op::Conv;
  }

  static bool can_absorb(const Vertex& kernel, const Vertex& user, size_t readers = 1) {
    return takes_epilogue(kernel) && kernel.holder == Holder::Nobody && kernel.users.size() == readers &&
           kernel.shape == user.shape && kernel.dtype == user.dtype && kernel.terms.ceiling < 0;
  }

  // The user becomes the kernel, which keeps its own inputs ahead of it.
  static void absorb(Vertex& user, const Vertex& kernel) {
    static_cast<Operation&>(user) = kernel;
    user.inputs = kernel.inputs;
    user.terms = kernel.terms;
  }

  void fuse_relu(Vertex& vertex) {
    const Vertex& kernel = graph_[vertex.inputs[0]];
    if (!can_absorb(kernel, vertex) || kernel.terms.relu) return;
    absorb(vertex, kernel);
    vertex.terms.relu = true;
  }

  bool fuse_term(Vertex& sum, int side) {
    const Vertex& kernel = graph_[sum.inputs[side]];
    const VertexId term = sum.inputs[1 - side];
    if (!can_absorb(kernel, sum) || kernel.terms.relu || kernel.terms.addend) return false;
    const bool as_bias = !kernel.terms.bias && is_bias(graph_[term], kernel);
    if (!as_bias && !is_addend(graph_[term], kernel)) return false;
    absorb(sum, kernel);
    sum.inputs.push_back(term);
    (as_bias ? sum.terms.bias : sum.terms.addend) = true;
    return true;
  }

  // Only a value that lies in memory anyway: a map would compute any other on the way.
  bool is_addend(const Vertex& term, const Vertex& kernel) const {
    const auto is_kernel = [&](VertexId user) { return !graph_[user].is_map(); };
    return has_long_epilogue(kernel) && term.shape == kernel.shape && term.dtype == kernel.dtype &&
           (term.op != Op::Elementwise || std::ranges::any_of(term.users, is_kernel));
  }

  // where(limit <= x, limit, x), as in ReLU6.
  void fuse_ceiling(Vertex& choice) {
    const Vertex &test = graph_[choice.inputs[0]], &limit = graph_[choice.inputs[1]],
                 &kernel = graph_[choice.inputs[2]];
    if (!test.is(Opcode::LessEqual) || !test.has_one_reader() || test.inputs[0] != choice.inputs[1] ||
        test.inputs[1] != choice.inputs[2] || !limit.is(Opcode::Argument) || !has_long_epilogue(kernel) ||
        !can_absorb(kernel, choice, 2))
      return;
    absorb(choice, kernel);
    choice.terms.ceiling = limit.first_argument;
  }

  Graph& graph_;
  const Traits& traits_;
};

}  // namespace

bool is_bias(const Vertex& bias, const Vertex& kernel) {
  const size_t from_end = kernel.op == Op::Matmul ? 1 : kernel.shape.size() - 1;
  const int64_t width = kernel.shape[kernel.shape.size() - from_end];
  return bias.dtype == kernel.dtype && bias.size() == width && bias.shape.size() >= from_end &&
         bias.shape[bias.shape.size() - from_end] == width;
}

void fuse_epilogues(Graph& graph, const Traits& traits) { Fuser(graph, traits).run(); }

}  // namespace fl::planner
