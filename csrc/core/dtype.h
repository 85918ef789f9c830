#pragma once

#include <cstdint>
#include <ostream>

namespace fl {

/// In order of promotion: mixing two types gives the later one.
enum class DType : uint8_t { Bool, UInt8, Int32, Int64, BFloat16, Float32, Float64 };

inline constexpr int kDTypeCount = 7;

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t sizes[kDTypeCount] = {1, 1, 4, 8, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}

constexpr const char* name_of(DType dtype) {
  constexpr const char* names[kDTypeCount] = {"bool",     "uint8",   "int32",  "int64",
                                              "bfloat16", "float32", "float64"};
  return names[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::BFloat16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_floating(dtype); }

/// The type that arithmetic is done in. bfloat16 is only a way to store a float32.
constexpr DType arithmetic_type(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace fl
