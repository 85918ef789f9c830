// The host's twins of csrc/cuda/kernels/warpgroup_instructions.cuh. They multiply at once.
#pragma once

namespace fl::cuda {

inline void publish_to_tensor_cores() {}
template <class T>
void pin(T&) {}
inline void begin_multiply_group() {}
inline void end_multiply_group() {}
template <int Pending>
void await_multiply_groups() {}

inline void start_multiply(float (*sums)[4], const unsigned (&a)[4], unsigned b) {
  const unsigned g = threadIdx.x % kWarpSize / 4, t = threadIdx.x % 4;
  if (b % 1024 >= 128 || b % 32 != 0) __builtin_trap();
  for (int n = 0; n < 8; ++n) {
    unsigned words[2];
    for (int half = 0; half < 2; ++half) {
      const unsigned address = b + (8 * n + g) * 128 + half * 16 + t * 4;
      __builtin_memcpy(&words[half], dynamic_shared<char>() + (address ^ address / 128 % 8 * 16), 4);
    }
    multiply_fragments<float>(sums[n], a, words);
  }
}

}  // namespace fl::cuda
