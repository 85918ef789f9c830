#include "ops/update_each.h"

#include <algorithm>

#include "autograd/tape.h"

namespace fl::ops {
namespace {

// What a formula recorded, as a list of nodes whose inputs are positions in the list.
class CapturedFormula {
 public:
  CapturedFormula(const Formula& formula, size_t states, size_t operands, DType dtype, Device device)
      : dtype(dtype), device(device) {
    std::vector<Tensor> placeholders;
    for (size_t i = 0; i < operands; ++i) {
      placeholders.emplace_back(record({Op::Placeholder, {}, dtype, {}}, device));
      entries_.push_back({placeholders.back().value()});
    }
    const std::vector<Tensor> results = formula(placeholders);
    require(results.size() == states, "update_each: the formula returned ", results.size(), " values for ",
            states, " states");
    for (const Tensor& result : results) results_.push_back(position_of(cast(result.value(), dtype), 0));
  }

  /// Takes the values of the operands, and returns the new states.
  Values replay(Values values, const Shape& shape) const {
    for (size_t i = values.size(); i < entries_.size(); ++i) {
      const Node& node = *entries_[i].node;
      Values inputs;
      for (int input : entries_[i].inputs) inputs.push_back(values[input]);
      values.push_back(node.symbolic ? record({node.op, node.variant, node.dtype, shape, node.attributes},
                                              device, std::move(inputs))
                                     : entries_[i].node);
    }
    Values results;
    for (int result : results_) results.push_back(broadcast(values[result], shape));
    return results;
  }

  const DType dtype;
  const Device device;

 private:
  struct Entry {
    Value node;
    SmallVector<int, 3> inputs;
  };

  int position_of(const Value& node, int depth) {
    constexpr int kMaxDepth = 256;
    const auto known = std::ranges::find(entries_, node, &Entry::node);
    if (known != entries_.end()) return known - entries_.begin();
    require(depth < kMaxDepth, "update_each: the formula is more than ", kMaxDepth, " ops deep");
    require(node->shape.empty() && node->device == device && (!node->symbolic || node->op == Op::Elementwise),
            "update_each: a formula may only use elementwise ops on its arguments, numbers and 0-d tensors");
    Entry entry{node};
    if (node->symbolic)
      for (const Value& input : node->inputs) entry.inputs.push_back(position_of(input, depth + 1));
    entries_.push_back(std::move(entry));
    return entries_.size() - 1;
  }

  std::vector<Entry> entries_;  ///< The placeholders come first.
  std::vector<int> results_;
};

}  // namespace

void update_each(const Formula& formula, const Columns& states, const Columns& inputs) {
  require(!states.empty(), "update_each: expected at least one list of states");
  std::vector<const std::vector<Tensor>*> columns;
  for (const Columns* lists : {&states, &inputs})
    for (const std::vector<Tensor>& column : *lists) {
      require(column.size() == states[0].size(), "update_each: expected lists of one length, got ",
              states[0].size(), " and ", column.size());
      columns.push_back(&column);
    }

  const GradMode no_grad(false);
  std::vector<CapturedFormula> captured;
  std::vector<Values> updates;
  for (size_t i = 0; i < states[0].size(); ++i) {
    const Tensor& first = states[0][i];
    Values operands;
    for (const std::vector<Tensor>* column : columns) {
      const Tensor& tensor = (*column)[i];
      require(tensor.shape() == first.shape() && tensor.dtype() == first.dtype() &&
                  tensor.device() == first.device(),
              "a ", first.dtype(), " parameter of shape ", first.shape(), " on ", first.device(), " has a ",
              tensor.dtype(), " gradient or state of shape ", tensor.shape(), " on ", tensor.device());
      operands.push_back(tensor.value());
    }
    const auto fits = [&](const CapturedFormula& known) {
      return known.dtype == first.dtype() && known.device == first.device();
    };
    const size_t kind = std::ranges::find_if(captured, fits) - captured.begin();
    if (kind == captured.size())
      captured.emplace_back(formula, states.size(), columns.size(), first.dtype(), first.device());
    updates.push_back(captured[kind].replay(std::move(operands), first.shape()));
  }
  // Nothing changes unless every parameter has passed.
  for (size_t i = 0; i < updates.size(); ++i)
    for (size_t state = 0; state < states.size(); ++state)
      states[state][i].place().write(std::move(updates[i][state]));
}

}  // namespace fl::ops
