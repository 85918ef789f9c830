#include "graph/composite.h"

#include <algorithm>
#include <unordered_map>

#include "graph/primitives.h"

namespace fl {
namespace {

constexpr size_t kMaxEntries = 512;
constexpr size_t kMaxKnownStructures = 4096;

struct Subgraph {
  Subgraph(std::span<const Value> parameters, Value result)
      : parameters(parameters), result(std::move(result)) {
    visit(this->result, 0);
  }

  void visit(const Value& node, size_t depth) {
    if (inner.contains(node) || read.contains(node) || enclosed.contains(node)) return;
    require(inner.size() + depth < kMaxEntries, "a formula can have at most ", kMaxEntries, " ops");
    if (node != result && std::ranges::find(parameters, node) != parameters.end())
      return read.push_back(node);
    require(node->op != Op::Placeholder, "a formula used a placeholder that belongs to another");
    if (node != result && !node->symbolic && !node->is(Opcode::Argument)) return enclosed.push_back(node);
    for (const Value& input : node->inputs) visit(input, depth + 1);
    inner.push_back(node);
  }

  bool is_elementwise() const {
    return std::ranges::all_of(inner, [](const Value& node) { return node->op == Op::Elementwise; }) &&
           std::ranges::all_of(enclosed, [](const Value& node) { return node->shape.empty(); });
  }

  int position_of(const Value& node) const {
    size_t before = 0;
    for (const auto* nodes : {&read, &enclosed, &inner}) {
      if (const auto found = std::ranges::find(*nodes, node); found != nodes->end())
        return before + (found - nodes->begin());
      before += nodes->size();
    }
    __builtin_unreachable();
  }

  std::span<const Value> parameters;
  Value result;
  SmallVector<Value, 16> read, enclosed, inner;
};

// Forgetting a structure is safe, since no id is used twice. It only costs a new plan.
Ref<Composite> intern(const Subgraph& subgraph, Macro::Fits fits) {
  static auto& known = *new std::unordered_map<Words, Ref<Composite>, WordsHash>;
  static int64_t ids = 0;
  static Words& key = *new Words;
  key.assign({static_cast<int64_t>(subgraph.read.size() + subgraph.enclosed.size()), int64_t(fits)});
  for (const Value& node : subgraph.inner) {
    node->describe(key);
    key.push_back(node->inputs.size());
    for (const Value& input : node->inputs) key.push_back(subgraph.position_of(input));
  }
  if (const auto found = known.find(key); found != known.end()) return found->second;

  const Ref<Composite> composite = make_ref<Composite>();
  composite->id = ++ids;
  int arguments = 0;
  for (const Value& node : subgraph.inner) {
    Composite::Entry& entry = composite->entries.emplace_back(*node, SmallVector<int, 3>(), arguments);
    for (const Value& input : node->inputs) entry.inputs.push_back(subgraph.position_of(input));
    if (fits == Macro::Fits::AnyShape) entry.shape = {};
    arguments += node->arguments.size();
  }
  if (known.size() >= kMaxKnownStructures) known.clear();
  return known[key] = composite;
}

}  // namespace

Macro::Macro(std::span<const Value> parameters, const Value& result, Fits fits) : device_(result->device) {
  const Subgraph subgraph(parameters,
                          result->symbolic && result->op != Op::Placeholder ? result : copy_of(result));
  require(fits == Fits::TheseShapes || subgraph.is_elementwise(),
          "a formula may only use elementwise ops on its arguments, numbers and 0-d tensors");
  composite_ = intern(subgraph, fits);
  for (const Value& node : subgraph.read)
    reads_.push_back(std::ranges::find(parameters, node) - parameters.begin());
  enclosed_.append(subgraph.enclosed.begin(), subgraph.enclosed.end());
  for (const Value& node : subgraph.inner) arguments_.append(node->arguments.begin(), node->arguments.end());
}

Value Macro::record_with(Values inputs, const Shape* shape) const {
  inputs.append(enclosed_.begin(), enclosed_.end());
  const Operation& result = composite_->entries.back();
  Value node = record({Op::Composite, {}, result.dtype, shape ? *shape : result.shape, {composite_->id}},
                      device_, std::move(inputs), arguments_);
  if (node->op == Op::Composite) node->composite = composite_;
  return node;
}

}  // namespace fl
