// What every kernel starts with. NVRTC has no standard headers, and the tests also compile this source for
// the host, so inline PTX needs a plain C++ twin for when __CUDA_ARCH__ is undefined.
#pragma once

#define FUSELET_DEVICE __device__ __forceinline__

namespace fl::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;

template <class A, class B>
inline constexpr bool same_type = false;
template <class A>
inline constexpr bool same_type<A, A> = true;

/// A way to store a float. Both conversions are implicit, and rounding is to nearest even.
struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  FUSELET_DEVICE bfloat16(float value) {
#ifdef __CUDA_ARCH__
    // The instruction for a pair issues faster than the one for a single value.
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
    bits = pair;
#else
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  FUSELET_DEVICE operator float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
};

template <class T>
struct ArithmeticOf {
  using Type = T;
};
template <>
struct ArithmeticOf<bfloat16> {
  using Type = float;
};
/// The type that arithmetic on T is done in.
template <class T>
using Arithmetic = typename ArithmeticOf<T>::Type;

/// N neighbouring elements, which move in accesses of up to 16 bytes. N is a power of two.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];

  FUSELET_DEVICE T& operator[](int i) { return items[i]; }
  FUSELET_DEVICE const T& operator[](int i) const { return items[i]; }
};

/// `address` must be aligned like the pack.
template <int N, class T>
FUSELET_DEVICE Pack<T, N> load(const T* address) {
  return *static_cast<const Pack<T, N>*>(__builtin_assume_aligned(address, alignof(Pack<T, N>)));
}

template <int N, class T>
FUSELET_DEVICE void store(T* address, const Pack<T, N>& pack) {
  *static_cast<Pack<T, N>*>(__builtin_assume_aligned(address, alignof(Pack<T, N>))) = pack;
}

/// The block's `Grid::shared_bytes`, aligned to 16 bytes.
template <class T>
FUSELET_DEVICE T* dynamic_shared() {
#ifdef __CUDA_ARCH__
  extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];
#endif
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

/// Whether this block is the last of `blocks` to get here, in which case it sees all that they wrote before.
/// The whole block calls it. It leaves `counter` zero.
FUSELET_DEVICE bool arrives_last(unsigned* counter, unsigned blocks) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}

/// An operand's 64 bits. It converts to the type of the parameter that it is passed to.
struct Word {
  unsigned long long bits;

  template <class T>
  FUSELET_DEVICE operator T*() const {
#ifdef __CUDA_ARCH__
    // Knowing the address space, the compiler emits global rather than generic accesses. The empty
    // statement hides where the address came from: NVRTC 13.0 loops forever on a choice between two.
    unsigned long long address = bits;
    asm("" : "+l"(address));
    return static_cast<T*>(__cvta_global_to_generic(address));
#else
    return reinterpret_cast<T*>(bits);
#endif
  }
  template <class T>
  FUSELET_DEVICE operator T() const {
    if constexpr (same_type<T, double> || same_type<T, float>) {
      return static_cast<T>(__longlong_as_double(bits));
    } else {
      return static_cast<T>(bits);
    }
  }
};

/// An operand as a kernel receives it. One that changes between launches of a graph lives in `cell`, in the
/// argument block.
struct Parameter {
  Word fixed, cell;

  FUSELET_DEVICE Word get() const {
    const Word* address = cell;
    return cell.bits ? *address : fixed;
  }
};

template <int N>
struct Parameters {
  Parameter items[N];
};

/// A kernel may start while its predecessors still run. This waits for their results.
FUSELET_DEVICE void await_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

FUSELET_DEVICE void let_successors_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace fl::cuda
