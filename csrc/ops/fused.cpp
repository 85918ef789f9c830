#include "ops/fused.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <unordered_map>

#include "graph/composite.h"

namespace fl::ops {
namespace {

constexpr size_t kMaxMacros = 4096;

using Call = std::function<Tensor(std::span<const Tensor>)>;

std::shared_ptr<const Macro> capture(std::span<const Tensor> tensors, const Call& call) {
  std::vector<Value> parameters;
  std::vector<Tensor> placeholders;
  for (const Tensor& tensor : tensors) {
    parameters.push_back(
        tensor ? record({Op::Placeholder, {}, tensor.dtype(), tensor.shape()}, tensor.device()) : Value());
    placeholders.push_back(tensor ? Tensor(parameters.back()) : Tensor());
  }
  return std::make_shared<Macro>(parameters, call(placeholders).value());
}

}  // namespace

Tensor record_fused(const void* identity, std::span<const Tensor> tensors, std::span<const double> numbers,
                    const Call& call) {
  const auto is_special = [](const Tensor& tensor) {
    return tensor && (tensor.size() == 0 || tensor.value()->symbolic);
  };
  if (is_tracked(tensors) || std::ranges::any_of(tensors, is_special)) return call(tensors);

  static auto& macros = *new std::unordered_map<Words, std::shared_ptr<const Macro>, WordsHash>;
  static Words& key = *new Words;
  const Device device = tensors[0].device();
  key.assign({reinterpret_cast<intptr_t>(identity), int64_t(device.kind) << 8 | device.index});
  for (double number : numbers) key.push_back(std::bit_cast<int64_t>(number));
  for (const Tensor& tensor : tensors) {
    key.push_back(tensor ? int64_t(tensor.rank()) << 8 | int64_t(tensor.dtype()) : -1);
    if (!tensor) continue;
    for (int64_t size : tensor.shape()) key.push_back(size);
  }

  // Recording may let another thread in, so neither the key nor the table is relied on across it.
  std::shared_ptr<const Macro> macro;
  if (const auto known = macros.find(key); known != macros.end()) {
    macro = known->second;
  } else {
    Words own_key = key;
    macro = capture(tensors, call);
    if (macros.size() >= kMaxMacros) macros.clear();
    macros.emplace(std::move(own_key), macro);
  }
  return Tensor(macro->apply([&](int parameter) { return tensors[parameter].value(); }));
}

}  // namespace fl::ops
