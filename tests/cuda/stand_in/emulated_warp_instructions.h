// The host's twins of csrc/cuda/kernels/warp_instructions.cuh, after the fragment layouts in the PTX manual.
// A copy lands only when it is awaited, and its target holds NaN until then, so a missing wait shows.
#pragma once

namespace fl::cuda {
namespace emulation {

inline constexpr int kMostThreads = 256, kMostCopies = 1024;

struct Copy {
  void* to;
  const void* from;  ///< Null for zeros.
  int bytes;
  unsigned group;
};

/// What a thread has in flight, and what it shows to the other lanes of its warp.
struct Lane {
  Copy copies[kMostCopies];
  unsigned started, landed, groups;
  const void* row;
  float a[2][4], b[4];
};

inline Lane& thread_state(unsigned thread = threadIdx.x) {
  static thread_local Lane* const threads = new Lane[kMostThreads]();
  return threads[thread];
}

inline Lane& lane(int number) { return thread_state(threadIdx.x / kWarpSize * kWarpSize + number); }

inline void require_alignment(const void* address, int bytes) {
  if (reinterpret_cast<unsigned long long>(address) % bytes != 0) __builtin_trap();
}

/// The numbers in a word: one cut short to TF32, or two bfloat16.
template <class T>
void unpack(unsigned word, float* values) {
  values[0] = __uint_as_float(same_type<T, float> ? word & 0xffffe000 : word << 16);
  values[1] = __uint_as_float(same_type<T, float> ? 0 : word & 0xffff0000);
}

}  // namespace emulation

inline unsigned shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - dynamic_shared<char>();
}

template <int Bytes, bool Reread>
void start_copy(void* to, const void* from, bool inside) {
  emulation::Lane& self = emulation::thread_state();
  emulation::require_alignment(to, Bytes);
  emulation::require_alignment(from, Bytes);
  if (self.started - self.landed == emulation::kMostCopies) __builtin_trap();
  __builtin_memset(to, 0xff, Bytes);
  self.copies[self.started++ % emulation::kMostCopies] = {to, inside ? from : nullptr, Bytes, self.groups};
}

inline void end_copy_group() { ++emulation::thread_state().groups; }

template <int Pending>
void await_copy_groups() {
  emulation::Lane& self = emulation::thread_state();
  for (; self.landed != self.started; ++self.landed) {
    const emulation::Copy& copy = self.copies[self.landed % emulation::kMostCopies];
    if (self.groups - copy.group <= Pending) return;
    copy.from ? __builtin_memcpy(copy.to, copy.from, copy.bytes) : __builtin_memset(copy.to, 0, copy.bytes);
  }
}

template <bool Transposed, int Count>
void load_matrices(unsigned (&words)[Count], const void* row) {
  const int g = threadIdx.x % kWarpSize / 4, t = threadIdx.x % 4;
  emulation::require_alignment(row, 16);
  emulation::thread_state().row = row;
  __syncwarp();
  for (int i = 0; i < Count; ++i) {
    const auto half = [&](int r, int c) -> unsigned {
      unsigned short bits;
      __builtin_memcpy(&bits, static_cast<const char*>(emulation::lane(8 * i + r).row) + 2 * c, 2);
      return bits;
    };
    words[i] =
        Transposed ? half(2 * t, g) | half(2 * t + 1, g) << 16 : half(g, 2 * t) | half(g, 2 * t + 1) << 16;
  }
  __syncwarp();
}

template <class T>
void multiply_fragments(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  const int g = threadIdx.x % kWarpSize / 4, t = threadIdx.x % 4;
  emulation::Lane& self = emulation::thread_state();
  for (int i = 0; i < 4; ++i) emulation::unpack<T>(a[i], self.a[i % 2] + i / 2 * 2);
  for (int i = 0; i < 2; ++i) emulation::unpack<T>(b[i], self.b + i * 2);
  __syncwarp();
  for (int i = 0; i < 4; ++i) {
    for (int word = 0; word < 4; ++word) {
      const float* left = emulation::lane(4 * g + word).a[i / 2];
      const float* right = emulation::lane(4 * (2 * t + i % 2) + word).b;
      for (int k = 0; k < 4; ++k) sums[i] += left[k] * right[k];
    }
  }
  __syncwarp();
}

}  // namespace fl::cuda
