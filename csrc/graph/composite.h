// A small graph with one result, recorded as a single node.
//
// A step is retraced every time it runs, and on a GPU that is what it costs. So the formulas that every layer
// repeats, such as batch norm's and an optimizer's, are captured once. The planner unfolds them, and never
// knows.
#pragma once

#include <span>
#include <vector>

#include "graph/node.h"

namespace fl {

/// The structure, which nodes share. Equal structures are normally one object.
struct Composite : Counted {
  struct Entry : Operation {
    SmallVector<int, 3> inputs;  ///< Positions among the node's inputs followed by the entries.
    int first_argument;          ///< Among the node's arguments.
  };

  int64_t id;
  std::vector<Entry> entries;  ///< The last is the result.
};

/// Records copies of what leads from some parameters to a result.
class Macro {
 public:
  enum class Fits { TheseShapes, AnyShape };

  /// The parameters are symbolic, or null. Only an elementwise formula can fit any shape.
  Macro(std::span<const Value> parameters, const Value& result, Fits fits = Fits::TheseShapes);

  /// `value_of(i)` gives the value for parameter i. A macro that fits any shape needs that of the result.
  template <class ValueOf>
  Value apply(const ValueOf& value_of, const Shape* shape = nullptr) const {
    Values inputs;
    for (int parameter : reads_) inputs.push_back(value_of(parameter));
    return record_with(std::move(inputs), shape);
  }

 private:
  Value record_with(Values inputs, const Shape* shape) const;

  Ref<Composite> composite_;
  Device device_;
  SmallVector<int, 8> reads_;
  Values enclosed_;  ///< Inputs that are the same in every copy. They follow the parameters.
  Arguments arguments_;
};

}  // namespace fl
