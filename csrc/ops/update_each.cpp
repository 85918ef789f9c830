#include "ops/update_each.h"

#include <algorithm>

#include "autograd/tape.h"
#include "graph/composite.h"

namespace fl::ops {
namespace {

// With more than one element, an op that is not elementwise shows itself.
const Shape kStandInShape{2, 3};

// A macro for each state. Its parameters are the operands and then the new states, which may read one
// another.
class CapturedFormula {
 public:
  CapturedFormula(const Formula& formula, size_t states, size_t operands, DType dtype, Device device)
      : dtype(dtype), device(device) {
    std::vector<Value> parameters;
    std::vector<Tensor> placeholders;
    for (size_t i = 0; i < operands; ++i)
      placeholders.emplace_back(
          parameters.emplace_back(record({Op::Placeholder, {}, dtype, kStandInShape}, device)));
    const std::vector<Tensor> results = formula(placeholders);
    require(results.size() == states, "update_each: the formula returned ", results.size(), " values for ",
            states, " states");
    for (const Tensor& result : results) parameters.push_back(cast(result.value(), dtype));
    for (size_t state = 0; state < states; ++state) {
      require(results[state].device() == device, "update_each: the formula's result is on ",
              results[state].device(), ", not ", device);
      macros_.emplace_back(parameters, parameters[operands + state], Macro::Fits::AnyShape);
    }
  }

  /// The states come first among the operands.
  void apply(std::span<const Tensor* const> operands) const {
    SmallVector<Value, 8> values;
    for (const Tensor* operand : operands) values.push_back(operand->value());
    values.resize(operands.size() + macros_.size());
    const Shape shape = operands[0]->shape();
    const auto value_of = [&](const auto& self, size_t parameter) -> Value {
      if (values[parameter]) return values[parameter];
      const size_t state = parameter - operands.size();
      Value updated = macros_[state].apply([&](int read) { return self(self, read); }, &shape);
      mark_provisional(updated);
      operands[state]->place().write(std::move(updated));
      return values[parameter] = operands[state]->value();
    };
    for (size_t parameter = operands.size(); parameter < values.size(); ++parameter)
      value_of(value_of, parameter);
  }

  const DType dtype;
  const Device device;

 private:
  std::vector<Macro> macros_;
};

}  // namespace

void update_each(const Formula& formula, const Columns& states, const Columns& inputs) {
  require(!states.empty(), "update_each: expected at least one list of states");
  const size_t count = states[0].size(), width = states.size() + inputs.size();
  std::vector<const Tensor*> rows(count * width);
  for (size_t j = 0; j < width; ++j) {
    const std::vector<Tensor>& column = j < states.size() ? states[j] : inputs[j - states.size()];
    require(column.size() == count, "update_each: expected lists of one length, got ", count, " and ",
            column.size());
    for (size_t i = 0; i < count; ++i) {
      const Tensor &first = states[0][i], &tensor = column[i];
      require(tensor.shape() == first.shape() && tensor.dtype() == first.dtype() &&
                  tensor.device() == first.device(),
              "a ", first.dtype(), " parameter of shape ", first.shape(), " on ", first.device(), " has a ",
              tensor.dtype(), " gradient or state of shape ", tensor.shape(), " on ", tensor.device());
      rows[i * width + j] = &tensor;
    }
  }

  // Every formula is captured before anything changes, since one may raise.
  const GradMode no_grad(false);
  std::vector<CapturedFormula> captured;
  const auto captured_for = [&](const Tensor& parameter) -> const CapturedFormula& {
    for (const CapturedFormula& known : captured)
      if (known.dtype == parameter.dtype() && known.device == parameter.device()) return known;
    return captured.emplace_back(formula, states.size(), width, parameter.dtype(), parameter.device());
  };
  for (const Tensor& parameter : states[0]) captured_for(parameter);
  for (size_t i = 0; i < count; ++i)
    captured_for(states[0][i]).apply(std::span(rows).subspan(i * width, width));
}

}  // namespace fl::ops
