// Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and how its words become a sequence's elements.
//
// A counter gives four words, and so `Draws` elements: four of 32 bits, or two of 64. Counters come in blocks
// of 16, and a block's elements are ordered by draw and then by counter, so that vector lanes and GPU threads
// that take consecutive counters write consecutive elements.
#pragma once

#include "formulas/primitives.h"

namespace fl::formulas {

inline constexpr int kPhiloxBlock = 16;

/// The element that a draw of the sequence's `counter`th counter fills.
template <int Draws>
FUSELET_FORMULA long long drawn_element(long long counter, int draw) {
  return (counter / kPhiloxBlock * Draws + draw) * kPhiloxBlock + counter % kPhiloxBlock;
}

/// How many counters fill `count` elements. Some of their draws fall past the end.
template <int Draws>
FUSELET_FORMULA constexpr long long counters_for(long long count) {
  return (count + Draws * kPhiloxBlock - 1) / (Draws * kPhiloxBlock) * kPhiloxBlock;
}

/// What is needed of a word, which is `unsigned` or a CPU vector of them.
template <class Word>
struct WordMath {
  FUSELET_FORMULA static Word multiply_high(Word a, unsigned b) {
    return Word(static_cast<unsigned long long>(a) * b >> 32);
  }
  /// For words below 2^31.
  FUSELET_FORMULA static float to_float(Word a) { return float(int(a)); }
};

template <class Word>
struct Words {
  Word word[4];
};

/// The counter's upper 64 bits are zero.
template <class Word>
FUSELET_FORMULA Words<Word> philox(unsigned long long seed, Word counter_low, Word counter_high) {
  constexpr unsigned kMultiplier0 = 0xD2511F53, kMultiplier1 = 0xCD9E8D57;
  unsigned key0 = unsigned(seed), key1 = unsigned(seed >> 32);
  Word a = counter_low, b = counter_high, c{}, d{};
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const Word next_a = WordMath<Word>::multiply_high(c, kMultiplier1) ^ b ^ key0;
    const Word next_c = WordMath<Word>::multiply_high(a, kMultiplier0) ^ d ^ key1;
    b = c * kMultiplier1;
    d = a * kMultiplier0;
    a = next_a;
    c = next_c;
  }
  return {{a, b, c, d}};
}

FUSELET_FORMULA Words<unsigned> philox(unsigned long long seed, unsigned long long counter) {
  return philox(seed, unsigned(counter), unsigned(counter >> 32));
}

/// Draw d of a float32 `Uniform` is `uniform_float(word[d])`.
template <class Word>
FUSELET_FORMULA auto uniform_float(Word word) {
  return WordMath<Word>::to_float(word >> 8) * 0x1p-24f;
}

/// Draw d of `Bits` is `random_bits(word[2 d], word[2 d + 1])`.
FUSELET_FORMULA long long random_bits(unsigned low, unsigned high) {
  return static_cast<long long>((static_cast<unsigned long long>(high) << 32 | low) >> 1);
}

/// Draw d of a float64 `Uniform` is `uniform_double(word[2 d], word[2 d + 1])`.
FUSELET_FORMULA double uniform_double(unsigned low, unsigned high) {
  return double(random_bits(low, high) >> 10) * 0x1p-53;
}

/// Draw d of `Bernoulli` is `word[d] < bernoulli_threshold(p)`, compared in 64 bits so that 1 always fires.
FUSELET_FORMULA unsigned long long bernoulli_threshold(double probability) {
  return static_cast<unsigned long long>(probability * 0x1p32 + 0.5);
}

template <class T>
struct NormalPair {
  T first, second;
};

/// Box and Muller's transform, of a `tail` in (0, 1] and an angle.
template <class T>
FUSELET_FORMULA NormalPair<T> box_muller(T tail, T angle) {
  const T radius = Math<T>::sqrt(-2 * Math<T>::log(tail));
  return {radius * Math<T>::cos(angle), radius * Math<T>::sin(angle)};
}

/// Draws 2 p and 2 p + 1 of a float32 `Normal` are `normal_floats(word[2 p], word[2 p + 1])`.
template <class Word>
FUSELET_FORMULA auto normal_floats(Word tail, Word turn) {
  return box_muller((WordMath<Word>::to_float(tail >> 1) + 0.5f) * 0x1p-31f,
                    uniform_float(turn) * 6.2831853f);
}

/// The two draws of a float64 `Normal`.
FUSELET_FORMULA NormalPair<double> normal_doubles(const Words<unsigned>& words) {
  return box_muller(1 - uniform_double(words.word[0], words.word[1]),
                    uniform_double(words.word[2], words.word[3]) * 6.283185307179586);
}

}  // namespace fl::formulas
