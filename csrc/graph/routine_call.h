// Records a routine. Like the primitives, it trusts its arguments and knows nothing of gradients.
#pragma once

#include "graph/node.h"
#include "graph/routines.h"

namespace fl {

struct ResultType {
  DType dtype;
  Shape shape;
};

/// One value for each result. Any input but the first may be null, and none may be empty.
inline Values record_routine(Routine routine, const Attributes& attributes, const Values& inputs,
                             const std::vector<ResultType>& results, const Arguments& arguments = {}) {
  RoutineHeader header{0, std::ssize(results), std::ssize(inputs), 0};
  Values given, values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    header.given |= int64_t{1} << i;
    given.push_back(inputs[i]);
  }
  for (const auto& [dtype, shape] : results) {
    Attributes words = pack(header);
    words.append(attributes.begin(), attributes.end());
    values.push_back(
        record({Op::Routine, routine, dtype, shape, words}, inputs[0]->device, given, arguments));
    if (header.result++ == 0) given.push_back(values[0]);
  }
  return values;
}

}  // namespace fl
