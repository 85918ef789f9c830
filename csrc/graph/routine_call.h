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
  Attributes words = pack(RoutineHeader{0, std::ssize(results), std::ssize(inputs), 0});
  Values given, values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i > 0 && i % 64 == 0) words.push_back(0);
    if (!inputs[i]) continue;
    words.back() |= int64_t{1} << i % 64;
    given.push_back(inputs[i]);
  }
  words.append(attributes.begin(), attributes.end());
  int64_t& result = words[0];
  for (const auto& [dtype, shape] : results) {
    values.push_back(
        record({Op::Routine, routine, dtype, shape, words}, inputs[0]->device, given, arguments));
    if (result++ == 0) given.push_back(values[0]);
  }
  return values;
}

}  // namespace fl
