#pragma once

#include <cstdint>

namespace fl::cpu {

/// Sets this thread's floating-point mode while it lives.
class FloatMode {
 public:
  /// Rounds to nearest and traps nothing, whatever the caller has chosen, and treats denormals as zero.
  static FloatMode for_kernels() { return FloatMode(kKernelMode); }

  explicit FloatMode(uint64_t mode) : previous_(current()) { set(mode); }
  FloatMode(const FloatMode&) = delete;
  ~FloatMode() { set(previous_); }

#if defined(__x86_64__)
  static uint64_t current() { return __builtin_ia32_stmxcsr(); }

 private:
  static constexpr uint64_t kKernelMode = 0x9fc0;  // MXCSR: flush to zero, all masks, denormals are zero.
  static void set(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static uint64_t current() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }

 private:
  static constexpr uint64_t kKernelMode = 1 << 24;  // FPCR: flush to zero.
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static uint64_t current() { return 0; }

 private:
  static constexpr uint64_t kKernelMode = 0;
  static void set(uint64_t) {}
#endif

  uint64_t previous_;
};

}  // namespace fl::cpu
