// The record of differentiable ops. Each gradient is written in other ops, so it can be differentiated again.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <vector>

#include "autograd/tensor.h"

namespace fl {

bool grad_enabled();
/// Applies to the calling thread.
void set_grad_enabled(bool enabled);

class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(grad_enabled()) { set_grad_enabled(enabled); }
  ~GradMode() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

/// Hooks see a gradient, in the order of their keys, and may return a replacement.
struct Hooks : Counted {
  std::map<int64_t, std::function<Tensor(const Tensor&)>> functions;
};

/// One output of a node on the tape.
struct Port {
  Shape shape;
  DType dtype;
  Device device;
  Ref<GradSlot> grad;  ///< Set where the gradient is kept.
  Ref<Hooks> hooks;
};

/// The tape saves values, not places, so a later in-place op cannot spoil a gradient.
struct Saved {
  WeakValue value;
  Edge history;
  int own_output = -1;  ///< An output of the node itself, which must not own it through `history`.
};

/// What a gradient rule can see.
class Backward {
 public:
  Backward(GradNode& node, std::span<const Tensor> grads) : node_(node), grads_(grads) {}

  /// Null for an output that no gradient reached, which only happens when there are several.
  const Tensor& grad(size_t output = 0) const { return grads_[output]; }
  Tensor saved(size_t index) const;
  /// The op's own result, saved by `Saves::Result`.
  Tensor result() const;
  const Port& input(size_t index) const;
  const GradNode& node() const { return node_; }

  /// For a rule to share work between its inputs.
  mutable std::vector<Tensor> memo;

 private:
  GradNode& node_;
  std::span<const Tensor> grads_;
};

/// Gives the gradient of one input, or null for zero. It is called only for inputs that need one. The result
/// is then summed or broadcast to the input's shape, and converted to its type.
using Rule = std::function<Tensor(const Backward&, size_t input)>;

struct GradNode : Counted {
  explicit GradNode(const char* name);

  bool is_leaf() const { return !rule && !released; }
  /// Frees what a backward pass has used up.
  void release_history();

  const char* name;
  uint64_t sequence;  ///< Edges lead to nodes with smaller numbers.
  SmallVector<Edge, 2> inputs;
  SmallVector<Port, 1> outputs;
  SmallVector<Saved, 2> saved;
  Rule rule;
  bool released = false;
};

inline Port& port_of(const Edge& edge) { return edge.node->outputs[edge.output]; }

using TensorList = std::initializer_list<Tensor>;

/// Whether an op on these tensors goes on the tape. Null tensors are allowed.
bool is_tracked(std::span<const Tensor> inputs);

/// A node with edges to `inputs`, and no outputs yet.
Ref<GradNode> make_grad_node(const char* name, std::span<const Tensor> inputs, Rule rule);
void save(GradNode& node, const Tensor& tensor);
/// Adds an output to the node, and returns the tensor that stands for it.
Tensor add_output(const Ref<GradNode>& node, Value value);

enum class Saves { Listed, Result };

Tensor track_recorded(const char* name, Value result, std::span<const Tensor> inputs, TensorList saved,
                      Saves saves, Rule rule);

/// Wraps an op's result, and puts the op on the tape if any input requires a gradient.
template <class F>
Tensor track(const char* name, Value result, std::span<const Tensor> inputs, TensorList saved, F&& rule,
             Saves saves = Saves::Listed) {
  if (!is_floating(result->dtype) || !is_tracked(inputs)) return Tensor(std::move(result));
  return track_recorded(name, std::move(result), inputs, saved, saves, std::forward<F>(rule));
}

template <class F>
Tensor track(const char* name, Value result, TensorList inputs, TensorList saved, F&& rule,
             Saves saves = Saves::Listed) {
  return track(name, std::move(result), std::span(inputs.begin(), inputs.size()), saved,
               std::forward<F>(rule), saves);
}

/// `tensor`, if the gradient of `input` will be needed; otherwise null, so that the tape does not pin it.
inline Tensor if_needed(const Tensor& input, const Tensor& tensor) {
  return input.requires_grad() ? tensor : Tensor();
}

/// The rule of an op that only converts, broadcasts or sums its inputs.
inline Tensor pass_through(const Backward& backward, size_t) { return backward.grad(); }

/// Sums or broadcasts a tensor to `shape`, and converts it to `dtype`.
Tensor conform(const Tensor& tensor, const Shape& shape, DType dtype);
/// Frees the parts of a tensor's history that no backward pass can use any more. Without this, `total +=
/// loss` would keep a piece of every step's tape for good.
void prune_spent_history(const Tensor& total);

}  // namespace fl
