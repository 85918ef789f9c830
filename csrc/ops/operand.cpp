#include "ops/operand.h"

#include "autograd/precision.h"
#include "autograd/views.h"
#include "core/layout.h"
#include "graph/runtime.h"
#include "graph/transfer.h"
#include "ops/creation.h"

namespace fl::ops {
namespace {

int category(DType dtype) { return is_floating(dtype) ? 2 : is_integer(dtype); }

template <class Property>
void require_same(const char* op, const char* what, TensorList tensors, Property property) {
  const auto first = property(*tensors.begin());
  for (const Tensor& tensor : tensors)
    if (tensor)
      require(property(tensor) == first, op, ": expected all tensors to have one ", what, ", got ", first,
              " and ", property(tensor));
}

}  // namespace

DType result_type(Operands operands) {
  std::array<std::optional<DType>, 3> by_priority;
  for (const Operand* operand : operands) {
    const Tensor& tensor = operand->tensor;
    std::optional<DType>& widest = by_priority[!tensor ? 2 : tensor.rank() == 0];
    widest =
        std::max(widest.value_or(DType::Bool), tensor ? tensor.dtype() : operand->number.default_dtype());
  }
  std::optional<DType> result;
  for (std::optional<DType> dtype : by_priority)
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  return *result;
}

Device common_device(const char* op, Operands operands) {
  std::optional<Device> device;
  for (const Operand* operand : operands) {
    const Tensor& tensor = operand->tensor;
    if (!tensor || (tensor.rank() == 0 && tensor.device().is_cpu())) continue;
    if (!device) device = tensor.device();
    require(tensor.device() == *device, op, ": expected all tensors to have one device, got ", *device,
            " and ", tensor.device());
  }
  return device.value_or(kCpu);
}

void require_same_device(const char* op, TensorList tensors) {
  require_same(op, "device", tensors, [](const Tensor& tensor) { return tensor.device(); });
}

void require_same_dtype(const char* op, TensorList tensors) {
  require_same(op, "dtype", tensors, [](const Tensor& tensor) { return tensor.dtype(); });
}

void require_floating(const char* op, const Tensor& tensor) {
  require(is_floating(tensor.dtype()), op, ": expected a floating-point tensor, got ", tensor.dtype());
}

Tensor as_tensor(const Operand& operand, DType dtype, Device device) {
  if (operand.tensor) return to(to(operand.tensor, device), dtype);
  return Tensor(constant(operand.number, arithmetic_type(dtype), device));
}

Tensor to(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor
                                 : track("to", cast(tensor.value(), dtype), {tensor}, {}, pass_through);
}

Tensor to(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  return track("to", to_device(tensor.value(), device), {tensor}, {},
               [](const Backward& b, size_t) { return to(b.grad(), b.input(0).device); });
}

// Values never change, so a clone can share one. That of an expanded tensor has to fit in memory.
Tensor clone(const Tensor& tensor) {
  const Value value = tensor.value();
  return track("clone", value->is_broadcast() ? copy_of(value) : value, {tensor}, {}, pass_through);
}

Tensor autocast(const Tensor& tensor) {
  if (!tensor || tensor.dtype() != DType::Float32) return tensor;
  return to(tensor, autocast_state()[tensor.device().kind].value_or(DType::Float32));
}

Tensor in_kernel_type(const Tensor& tensor) {
  const bool widens =
      tensor && tensor.dtype() == DType::BFloat16 && !runtime_of(tensor.device()).traits.native_bfloat16;
  return widens ? to(tensor, DType::Float32) : tensor;
}

const Tensor& update(const char* op, const Tensor& target, Tensor result) {
  require(result.shape() == target.shape(), op, ": a result of shape ", result.shape(),
          " does not fit in a tensor of shape ", target.shape());
  require(category(result.dtype()) <= category(target.dtype()), op, ": a ", result.dtype(),
          " result does not fit in a ", target.dtype(), " tensor");
  require_same_device(op, {target, result});
  result = to(result, target.dtype());
  assign(op, target, std::move(result));
  return target;
}

const Tensor& overwrite(const char* op, const Tensor& target, const Operand& source) {
  const Shape shape = target.shape();
  const Tensor given = source.tensor ? as_tensor(source, target.dtype(), target.device())
                                     : full(shape, source.number, target.dtype(), target.device());
  require(broadcasts_to(given.shape(), shape), op, ": shape ", given.shape(), " does not broadcast to ",
          shape);
  assign(op, target,
         track("copy", broadcast(given.value(), shape), {target, given}, {},
               [](const Backward& b, size_t input) {
                 return input == 1 ? b.grad() : Tensor(constant(0, b.grad().dtype(), b.grad().device()));
               }));
  return target;
}

}  // namespace fl::ops
