// Included ahead of an AVX2 kernel, this gives it the source that AVX-512 gets. The compiler splits the
// 64-byte vectors, and the intrinsics follow Intel's pseudocode. A kernel that uses another one fails to
// compile.
#pragma once

#include <immintrin.h>

#include <cmath>
#include <cstring>

#define __AVX512F__ 1
#define FUSELET_EMULATED_VECTORS

namespace fl::emulated {

template <class V>
inline constexpr int kLength = sizeof(V) / sizeof(V{}[0]);

/// `lane(i)` where the mask has bit i, and zero elsewhere.
template <class V, class F>
[[gnu::noinline]] V masked(unsigned mask, const F& lane) {
  V result{};
  for (int i = 0; i < kLength<V>; ++i)
    if (mask >> i & 1) result[i] = lane(i);
  return result;
}

template <class V, class T>
V load(unsigned mask, const void* from) {
  return masked<V>(mask, [&](int i) {
    T element;
    std::memcpy(&element, static_cast<const T*>(from) + i, sizeof element);
    return element;
  });
}

template <class V>
[[gnu::noinline]] void store(void* to, unsigned mask, V value) {
  for (int i = 0; i < kLength<V>; ++i)
    if (const auto element = value[i]; mask >> i & 1)
      std::memcpy(static_cast<char*>(to) + i * sizeof element, &element, sizeof element);
}

/// If either is NaN, or both are zeros, these give the second.
inline __v16sf max(unsigned mask, __v16sf a, __v16sf b) {
  return masked<__v16sf>(mask, [&](int i) { return a[i] > b[i] ? a[i] : b[i]; });
}
inline __v16sf min(unsigned mask, __v16sf a, __v16sf b) {
  return masked<__v16sf>(mask, [&](int i) { return a[i] < b[i] ? a[i] : b[i]; });
}

inline __v16sf sqrt(unsigned mask, __v16sf x) {
  return masked<__v16sf>(mask, [&](int i) { return std::sqrt(x[i]); });
}

template <int Mode>
__v16sf round(unsigned mask, __v16sf x) {
  static_assert(Mode < 16, "the high bits would ask for fractions");
  return masked<__v16sf>(mask, [&](int i) { return _mm_round_ps(_mm_set1_ps(x[i]), Mode)[0]; });
}

inline __m512i multiply_low_words(unsigned mask, __m512i a, __m512i b) {
  return (__m512i)masked<__v8du>(mask,
                                 [&](int i) { return (a[i] & 0xffffffffull) * (b[i] & 0xffffffffull); });
}

inline __m512i widen_bytes(unsigned mask, __m128i bytes) {
  return (__m512i)masked<__v16si>(mask, [&](int i) { return ((__v16qu)bytes)[i]; });
}

inline __v8df widen_floats(unsigned mask, __v8sf x) {
  return masked<__v8df>(mask, [&](int i) { return x[i]; });
}

[[gnu::noinline]] inline unsigned sign_bits(__m512i words) {
  unsigned bits = 0;
  for (int i = 0; i < 16; ++i) bits |= (((__v16si)words)[i] < 0) << i;
  return bits;
}

}  // namespace fl::emulated

#undef _mm512_maskz_roundscale_ps  // The one that takes a constant may be a macro already.
#define _mm512_maskz_roundscale_ps(mask, x, mode) ::fl::emulated::round<mode>(mask, x)
#define _mm512_maskz_loadu_ps ::fl::emulated::load<__v16sf, float>
#define _mm512_maskz_loadu_pd ::fl::emulated::load<__v8df, double>
#define _mm512_mask_storeu_ps ::fl::emulated::store<__v16sf>
#define _mm512_mask_storeu_pd ::fl::emulated::store<__v8df>
#define _mm512_maskz_max_ps ::fl::emulated::max
#define _mm512_maskz_min_ps ::fl::emulated::min
#define _mm512_maskz_sqrt_ps ::fl::emulated::sqrt
#define _mm512_maskz_mul_epu32 ::fl::emulated::multiply_low_words
#define _mm512_maskz_cvtepu8_epi32 ::fl::emulated::widen_bytes
#define _mm512_maskz_cvtps_pd ::fl::emulated::widen_floats
#define _mm512_movepi32_mask ::fl::emulated::sign_bits
#define _mm512_set1_epi32(x) (__m512i)(static_cast<int>(x) - __v16si{})
// The compiler fuses the halves of these.
#define _mm512_fmadd_ps(a, b, c) ((a) * (b) + (c))
#define _mm512_fmadd_pd(a, b, c) ((a) * (b) + (c))

#include "cpu/vector.h"

static_assert(fl::cpu::avx2::kVectorBytes == 64 && fl::cpu::avx2::kVectorRegisters == 32);
