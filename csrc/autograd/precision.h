// Settings that trade precision for speed in products and convolutions.
#pragma once

#include <array>
#include <optional>

#include "core/device.h"
#include "core/dtype.h"

namespace fl {

/// For each kind of device, the type that float32 products and convolutions are done in instead.
struct AutocastState {
  std::array<std::optional<DType>, 2> dtypes;

  std::optional<DType>& operator[](DeviceKind kind) { return dtypes[static_cast<int>(kind)]; }
};

/// Of the calling thread.
inline AutocastState& autocast_state() {
  thread_local AutocastState state;
  return state;
}

class Autocast {
 public:
  explicit Autocast(AutocastState state) : previous_(autocast_state()) { autocast_state() = state; }
  ~Autocast() { autocast_state() = previous_; }

 private:
  AutocastState previous_;
};

/// Whether a GPU may round float32 operands to TensorFloat-32. The defaults are PyTorch's.
struct Tf32 {
  bool matmul = false, conv = true;
};

inline Tf32& tf32() {
  static Tf32 settings;
  return settings;
}

}  // namespace fl
