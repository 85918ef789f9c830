// As much of CUDA C++ as our kernels use, for the host compiler. One block runs at a time, and its threads
// take turns on one host thread, so shared memory is a static variable and atomics are plain. No standard
// header is included: this file is parsed for every plan.
#pragma once

#include "threads.h"

#define __host__
#define __device__
#define __global__ __attribute__((visibility("default")))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy
#define __builtin_assume_aligned stand_in::require_aligned

namespace stand_in {

inline void* require_aligned(const void* address, unsigned long bytes) {
  if (reinterpret_cast<unsigned long>(address) % bytes) fault("misaligned address");
  return const_cast<void*>(address);
}

template <class T>
T shuffle(unsigned mask, T value, int lane, int width) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  const int source = (threadIdx.x & 31 & -width) | (lane & (width - 1));
  __builtin_memcpy(&value, warp_exchange(mask, bits) + source, sizeof value);
  return value;
}

template <auto Kernel, class Parameter>
constexpr Entry entry_of(void (*)(Parameter)) {
  return {[](const void* parameter) { Kernel(*static_cast<const Parameter*>(parameter)); },
          sizeof(Parameter)};
}

}  // namespace stand_in

// clang-format off
inline void __syncthreads() { stand_in::block_barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { stand_in::warp_exchange(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) { return stand_in::shuffle(mask, value, lane, width); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) { return stand_in::shuffle(mask, value, threadIdx.x ^ flip, width); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned long long* votes = stand_in::warp_exchange(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= (votes[lane] != 0) << lane;
  return ballot & mask;
}

template <class T> T atomicExch(T* address, T value) { const T old = *address; *address = value; return old; }
inline unsigned atomicInc(unsigned* address, unsigned last) { return atomicExch(address, *address >= last ? 0 : *address + 1); }

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return b > a ? b : a; }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }
inline float log(float x) { return __builtin_logf(x); }
inline double log(double x) { return __builtin_log(x); }
// clang-format on
