#pragma once

#include <cstdint>
#include <ostream>

namespace fl {

enum class DeviceKind : uint8_t { Cpu, Cuda };

struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  uint8_t index = 0;

  bool is_cpu() const { return kind == DeviceKind::Cpu; }
  bool operator==(const Device&) const = default;
};

inline constexpr Device kCpu{};

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cpu() ? out << "cpu" : out << "cuda:" << int{device.index};
}

}  // namespace fl
