// Folds batch norm in evaluation mode into the convolution before it:
//
//   (conv(x, w) + bias - center) * scale + shift  =  conv(x, w) * scale + ((bias - center) * scale + shift)
//
// Where an epilogue cannot scale, the filter is scaled instead, anew in every run. That trades a sweep over
// the output for one over the filter, and so is left undone where the filter is the larger.
#include <algorithm>
#include <optional>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

/// The terms of the formula above. `bias` and `shift` may be absent.
struct Normalized {
  VertexId conv, bias, center, scale, shift;
};

// The axis of the filter that runs along the output's channels, if the filter is worth scaling.
std::optional<int> axis_to_scale(const Graph& graph, const Vertex& conv) {
  if (graph[conv.inputs[1]].size() >= conv.size()) return {};
  if (conv.variant_as<ConvPass>() == ConvPass::Forward) return 0;
  return conv.attributes_as<ConvAttributes>().geometry.groups == 1 ? std::optional(1) : std::nullopt;
}

std::optional<Normalized> match(const Graph& graph, const Vertex& result, const Traits& traits) {
  if (!result.live || !(result.is(Opcode::MulAdd) || result.is(Opcode::Mul))) return {};
  const Vertex& deviation = graph[result.inputs[0]];
  if (!deviation.is(Opcode::Sub) || !deviation.has_one_reader()) return {};
  Normalized terms{deviation.inputs[0], kNoVertex, deviation.inputs[1], result.inputs[1],
                   result.is(Opcode::MulAdd) ? result.inputs[2] : kNoVertex};
  if (const Vertex& sum = graph[terms.conv]; sum.is(Opcode::Add) && sum.has_one_reader())
    terms.conv = sum.inputs[0], terms.bias = sum.inputs[1];

  const Vertex& conv = graph[terms.conv];
  if (conv.op != Op::Conv || conv.variant_as<ConvPass>() == ConvPass::WeightGrad || !conv.has_one_reader() ||
      conv.shape != result.shape || conv.dtype != result.dtype || conv.dtype == DType::BFloat16 ||
      !(traits.long_epilogues || axis_to_scale(graph, conv)))
    return {};
  for (VertexId term : {terms.bias, terms.center, terms.scale, terms.shift})
    if (term != kNoVertex && !is_bias(graph[term], conv)) return {};
  return terms;
}

/// Copies a graph vertex by vertex, which leaves room for new ones ahead of their users.
class Folder {
 public:
  Folder(const Graph& graph, const Traits& traits) : old_(graph), traits_(traits) {}

  Graph run() {
    for (Vertex vertex : old_.vertices) {
      if (const std::optional<Normalized> terms = match(old_, vertex, traits_)) {
        moved_.push_back(fold(*terms, vertex.holder));
        continue;
      }
      for (VertexId& input : vertex.inputs) input = moved_[input];
      if (vertex.overwritable != kNoVertex) vertex.overwritable = moved_[vertex.overwritable];
      moved_.push_back(new_.append(std::move(vertex)));
    }
    for (VertexId id : old_.vertex_of) new_.vertex_of.push_back(moved_[id]);
    return std::move(new_);
  }

 private:
  VertexId fold(const Normalized& terms, Holder holder) {
    Vertex conv = new_[moved_[terms.conv]];
    const VertexId scale = moved_[terms.scale], center = moved_[terms.center];
    Shape per_channel(conv.shape.size(), 1);
    per_channel[1] = conv.shape[1];
    const auto elementwise = [&](Opcode opcode, const Shape& shape, VertexIds inputs) {
      return new_.append({{Op::Elementwise, opcode, conv.dtype, shape}, std::move(inputs)});
    };

    const VertexId offset = terms.bias == kNoVertex
                                ? elementwise(Opcode::Neg, per_channel, {center})
                                : elementwise(Opcode::Sub, per_channel, {moved_[terms.bias], center});
    const VertexId bias = terms.shift == kNoVertex ? elementwise(Opcode::Mul, per_channel, {offset, scale})
                                                   : elementwise(Opcode::MulAdd, per_channel,
                                                                 {offset, scale, moved_[terms.shift]});
    if (traits_.long_epilogues) {
      conv.inputs.push_back(scale);
      conv.terms.scale = true;
    } else {
      Shape along_filter(conv.shape.size(), 1);
      along_filter[*axis_to_scale(new_, conv)] = conv.shape[1];
      const VertexId factors = new_.append({{Op::Reshape, {}, conv.dtype, along_filter}, {scale}});
      conv.inputs[1] = elementwise(Opcode::Mul, Shape(new_[conv.inputs[1]].shape), {conv.inputs[1], factors});
    }
    conv.inputs.push_back(bias);
    conv.terms.bias = true;
    conv.holder = holder;
    return new_.append(std::move(conv));
  }

  const Graph& old_;
  const Traits& traits_;
  Graph new_;
  std::vector<VertexId> moved_;  ///< Where each old vertex is now.
};

}  // namespace

void fold_batch_norm(Graph& graph, const Traits& traits) {
  if (std::ranges::none_of(graph.vertices,
                           [&](const Vertex& vertex) { return match(graph, vertex, traits).has_value(); }))
    return;
  graph = Folder(graph, traits).run();
  link_users(graph);
}

}  // namespace fl::planner
