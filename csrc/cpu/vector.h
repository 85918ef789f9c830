// The vector type that kernels are written over. It is the compiler's own, so arithmetic, comparisons, `?:`,
// `v[i]` and mixing with scalars all work; this header adds what they lack.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define FUSELET_INLINE [[gnu::always_inline]] inline

namespace fl::cpu::FUSELET_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorTypes {
  typedef T Aligned __attribute__((vector_size(N * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(alignof(T))));
};

/// N elements of T; one register's worth by default.
template <class T, int N = kLanes<T>>
using Vec = typename VectorTypes<T, N>::Aligned;

template <class V>
using ElementOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
inline constexpr int kLengthOf = sizeof(V) / sizeof(ElementOf<V>);
/// What comparing two `V` gives: signed integers of the same width, all ones where true.
template <class V>
using MaskOf = decltype(std::declval<V>() < std::declval<V>());

template <class T, int N = kLanes<T>>
FUSELET_INLINE Vec<T, N> splat(T value) {
  return value - Vec<T, N>{};  // Subtracting zero keeps -0, so the compiler drops it.
}

/// 0, 1, 2, ...
template <class T, int N = kLanes<T>>
FUSELET_INLINE Vec<T, N> lane_indices() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Vec<T, N>{static_cast<T>(I)...};
  }(std::make_integer_sequence<int, N>{});
}

/// Loads and stores need only the element's alignment.
template <class T, int N = kLanes<T>>
FUSELET_INLINE Vec<T, N> load(const T* from) {
  return *reinterpret_cast<const typename VectorTypes<T, N>::Unaligned*>(from);
}

template <class T, class V>
FUSELET_INLINE void store(T* to, V value) {
  static_assert(std::is_same_v<T, ElementOf<V>>);
  *reinterpret_cast<typename VectorTypes<T, kLengthOf<V>>::Unaligned*>(to) = value;
}

/// The first `count` lanes, from 0 to all of them, and zeros in the rest. Touches no memory past them.
template <class T>
FUSELET_INLINE Vec<T> load_first(const T* from, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return (Vec<T>)_mm512_maskz_loadu_ps((1u << count) - 1, from);
  if constexpr (sizeof(T) == 8) return (Vec<T>)_mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) >= 4) {
    const auto mask = lane_indices<int32_t>() < count * int{sizeof(T) / 4};
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), (__m256i)mask);
  }
#endif
  Vec<T> value{};
  for (int i = 0; i < kLanes<T>; ++i)
    if (i < count) value[i] = from[i];
  return value;
}

/// Stores the first `count` lanes, from 0 to all of them.
template <class T>
FUSELET_INLINE void store_first(T* to, Vec<T> value, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_ps(to, (1u << count) - 1, (__m512)value);
  if constexpr (sizeof(T) == 8) return _mm512_mask_storeu_pd(to, (1u << count) - 1, (__m512d)value);
#endif
  // In pieces of halving size, because AVX2's masked store is microcoded on AMD.
  const char* from = reinterpret_cast<const char*>(&value);
#pragma GCC unroll 8
  for (int piece = kLanes<T>; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    __builtin_memcpy(to, from, piece * sizeof(T));
    to += piece;
    from += piece * sizeof(T);
  }
}

/// `store_first`, for where the vector is usually whole.
template <class T>
FUSELET_INLINE void store_lanes(T* to, Vec<T> value, int lanes) {
  if (lanes == kLanes<T>)
    store(to, value);
  else
    store_first(to, value, lanes);
}

/// a * b + c, rounded once where the hardware can.
template <class V>
FUSELET_INLINE V multiply_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool floats = std::is_same_v<V, Vec<float>>;
  [[maybe_unused]] constexpr bool doubles = std::is_same_v<V, Vec<double>>;
#if defined(__AVX512F__)
  if constexpr (floats) return _mm512_fmadd_ps(a, b, c);
  if constexpr (doubles) return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (floats) return _mm256_fmadd_ps(a, b, c);
  if constexpr (doubles) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (floats) return vfmaq_f32(c, a, b);
  if constexpr (doubles) return vfmaq_f64(c, a, b);
#endif
  return a * b + c;
}

/// Lane i of the result is lane `Pick::lane(i)` of `a` followed by `b`.
template <class Pick, int N, class V>
FUSELET_INLINE auto shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, Pick::lane(I)...);
  }(std::make_integer_sequence<int, N>{});
}

template <int First>
struct LanesFrom {
  static constexpr int lane(int i) { return First + i; }
};

/// The sum of all lanes, taken pairwise.
template <class V>
FUSELET_INLINE ElementOf<V> sum_lanes(V value) {
  constexpr int half = kLengthOf<V> / 2;
  if constexpr (half == 1)
    return value[0] + value[1];
  else
    return sum_lanes(shuffle<LanesFrom<0>, half>(value, value) +
                     shuffle<LanesFrom<half>, half>(value, value));
}

/// Interleaves blocks of `Block` lanes from the low or high half of each `Span` lanes of two vectors.
template <int N, int Span, int Block, bool High>
struct Interleaved {
  static constexpr int lane(int i) {
    const int block = i % Span / Block;
    return block % 2 * N + i / Span * Span + High * Span / 2 + block / 2 * Block + i % Block;
  }
};

/// Transposes the square matrix whose rows are `rows[0 .. kLanes<T>)`.
template <class T>
FUSELET_INLINE void transpose(Vec<T>* rows) {
  constexpr int n = kLanes<T>, narrow = 16 / sizeof(T);
  // Rounds of perfect shuffles: first within 128-bit blocks, where they are cheap, then of whole blocks.
  const auto round = [&]<int Span, int Block>() __attribute__((always_inline)) {
    Vec<T> next[n];
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) {
      const int pair = i % Span / Block / 2, source = i / Span * Span + pair * Block + i % Block;
      const Vec<T> a = rows[source], b = rows[source + Span / 2];
      next[i] = i / Block % 2 ? shuffle<Interleaved<n, Span, Block, true>, n>(a, b)
                              : shuffle<Interleaved<n, Span, Block, false>, n>(a, b);
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) rows[i] = next[i];
  };
#pragma GCC unroll 4
  for (int done = 1; done < narrow; done *= 2) round.template operator()<narrow, 1>();
  if constexpr (n > narrow) {
#pragma GCC unroll 4
    for (int done = narrow; done < n; done *= 2) round.template operator()<n, narrow>();
  }
}

}  // namespace fl::cpu::FUSELET_ISA
