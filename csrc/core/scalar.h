#pragma once

#include <concepts>
#include <cstdint>

#include "core/dtype.h"

namespace fl {

/// A host number, which remembers whether it was a bool, an integer or a real.
class Scalar {
 public:
  Scalar() : Scalar(0) {}
  Scalar(bool value) : dtype_(DType::Bool), integer_(value) {}
  template <std::integral T>
  Scalar(T value) : dtype_(DType::Int64), integer_(static_cast<int64_t>(value)) {}
  Scalar(double value) : dtype_(DType::Float32), real_(value) {}

  /// The type of a tensor made from this number alone.
  DType default_dtype() const { return dtype_; }
  bool is_real() const { return is_floating(dtype_); }
  double real() const { return is_real() ? real_ : static_cast<double>(integer_); }
  /// A real must be in range.
  int64_t integer() const { return is_real() ? static_cast<int64_t>(real_) : integer_; }

 private:
  DType dtype_;
  union {
    int64_t integer_;
    double real_;
  };
};

}  // namespace fl
