// Records a whole formula as one node, which makes a step cheaper to retrace.
#pragma once

#include <functional>
#include <span>
#include <tuple>

#include "autograd/tape.h"

namespace fl::ops {

/// `identity` stands for the formula, which `call` applies to other tensors and the same numbers.
Tensor record_fused(const void* identity, std::span<const Tensor> tensors, std::span<const double> numbers,
                    const std::function<Tensor(std::span<const Tensor>)>& call);

/// The same as `Formula(arguments...)`. Each argument is a double or a tensor, and all but the first tensor
/// may be null. The formula is captured once for each set of shapes, types and numbers, so it may depend on
/// nothing else. Where autograd is watching, it is simply called.
template <auto Formula, class... Arguments>
Tensor fused(const Arguments&... arguments) {
  static char identity;
  SmallVector<Tensor, sizeof...(Arguments)> tensors;
  SmallVector<double, sizeof...(Arguments)> numbers;
  const auto sort = [&]<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>)
      tensors.push_back(argument);
    else
      numbers.push_back(argument);
  };
  (sort(arguments), ...);

  const auto call = [&](std::span<const Tensor> others) {
    auto next = others.begin();
    const auto substitute = [&]<class T>(const T& argument) -> T {
      if constexpr (std::is_same_v<T, Tensor>)
        return *next++;
      else
        return argument;
    };
    return std::apply(Formula, std::tuple<Arguments...>{substitute(arguments)...});
  };
  return record_fused(&identity, tensors, numbers, std::ref(call));
}

}  // namespace fl::ops
