// Lets the formulas for random numbers take a vector of words.
#pragma once

#include "cpu/vector_math.h"
#include "formulas/random.h"

template <>
struct fl::formulas::WordMath<fl::cpu::FUSELET_ISA::Vec<uint32_t>> {
  using Word = cpu::FUSELET_ISA::Vec<uint32_t>;
  using Pairs = cpu::FUSELET_ISA::Vec<uint64_t>;

  /// The full products of the even lanes.
  FUSELET_INLINE static Pairs multiply_even(Pairs a, unsigned b) {
#if defined(__AVX512F__)
    return (Pairs)_mm512_maskz_mul_epu32(0xff, (__m512i)a, _mm512_set1_epi32(b));
#elif defined(__AVX2__)
    return (Pairs)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi32(b));
#elif defined(__SSE2__)
    return (Pairs)_mm_mul_epu32((__m128i)a, _mm_set1_epi32(b));
#else
    return (a & 0xffffffff) * b;
#endif
  }

  struct HighHalves {
    static constexpr int lane(int i) { return i % 2 ? i + sizeof(Word) / 4 : i + 1; }
  };

  FUSELET_INLINE static Word multiply_high(Word a, unsigned b) {
    return cpu::FUSELET_ISA::shuffle<HighHalves, sizeof(Word) / 4>((Word)multiply_even((Pairs)a, b),
                                                                   (Word)multiply_even((Pairs)a >> 32, b));
  }

  FUSELET_INLINE static auto to_float(Word a) {
    return __builtin_convertvector((cpu::FUSELET_ISA::Ints)a, cpu::FUSELET_ISA::Floats);
  }
};
