// Moves values between the host and devices.
#pragma once

#include <optional>

#include "graph/node.h"

namespace fl {

/// Copies row-major host memory.
Value upload(const void* data, DType dtype, const Shape& shape, Device device);
/// Evaluates `value`. The result is stored and row-major, on the same device.
Value stored_row_major(const Value& value);
/// Evaluates `value`. The result is stored and row-major on the CPU, so its buffer can be read directly.
Value to_host(const Value& value);
Value to_device(const Value& value, Device device);

/// The contents of a value that is already in host memory: one stored on the CPU, or a view of one.
struct HostView {
  const std::byte* data;
  Strides strides;
};

/// Evaluates nothing. The view is valid until the next evaluation.
std::optional<HostView> peek(const Value& value);

template <class T>
T* elements(const Value& host_value) {
  return reinterpret_cast<T*>(host_value->buffer->address());
}

}  // namespace fl
