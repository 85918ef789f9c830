// Brings an op's operands to one type and device, by PyTorch's rules.
#pragma once

#include <array>
#include <optional>

#include "autograd/tape.h"
#include "core/scalar.h"

namespace fl::ops {

/// A tensor or a host number.
struct Operand {
  Operand() = default;
  Operand(Tensor tensor) : tensor(std::move(tensor)) {}
  Operand(Scalar number) : number(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number(number) {}

  Tensor tensor;
  Scalar number;
};

using Operands = std::initializer_list<const Operand*>;

/// Tensors with dimensions decide the type. A 0-d tensor, and after it a number, matters only if it is of a
/// higher category: bool, then integer, then floating.
DType result_type(Operands operands);
/// float32, unless the type is floating already.
inline DType floating_type(DType dtype) { return is_floating(dtype) ? dtype : DType::Float32; }

/// A 0-d tensor on the CPU may join tensors on another device. Any other mixture raises.
Device common_device(const char* op, Operands operands);
/// Null tensors are skipped.
void require_same_device(const char* op, TensorList tensors);
void require_same_dtype(const char* op, TensorList tensors);
void require_floating(const char* op, const Tensor& tensor);

/// A number becomes a constant, which for bfloat16 keeps float32 precision.
Tensor as_tensor(const Operand& operand, DType dtype, Device device);

/// These return the tensor itself if nothing changes.
Tensor to(const Tensor& tensor, DType dtype);
Tensor to(const Tensor& tensor, Device device);
/// In float32 if it is bfloat16.
inline Tensor widened(const Tensor& tensor) { return to(tensor, arithmetic_type(tensor.dtype())); }
Tensor clone(const Tensor& tensor);

/// The operand of a product or convolution, in the type that autocast asks for.
Tensor autocast(const Tensor& tensor);
/// In a type that the device's products, convolutions and pooling take.
Tensor in_kernel_type(const Tensor& tensor);

/// Finishes an in-place op: checks that `result` fits `target`, and assigns it.
const Tensor& update(const char* op, const Tensor& target, Tensor result);
/// `target.copy_(source)`: broadcasts and converts.
const Tensor& overwrite(const char* op, const Tensor& target, const Operand& source);

}  // namespace fl::ops
