// From a run-time type to the C++ type that holds its elements.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace fl::cpu {

/// Calls `body.operator()<T>()`. Bool is a byte that holds 0 or 1, and bfloat16 is not allowed.
template <class F>
auto with_element_type(DType dtype, const F& body) {
  switch (dtype) {
    case DType::Int32: return body.template operator()<int32_t>();
    case DType::Int64: return body.template operator()<int64_t>();
    case DType::Float32: return body.template operator()<float>();
    case DType::Float64: return body.template operator()<double>();
    default: return body.template operator()<uint8_t>();
  }
}

/// The same with an unsigned type of `size` bytes, for code that only moves elements.
template <class F>
auto with_element_size(int64_t size, const F& body) {
  switch (size) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

}  // namespace fl::cpu
