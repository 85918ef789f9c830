// Fills a dense tensor with a sequence. A thread takes one Philox counter, and formulas/random.h says which
// elements its draws fill.
#pragma once

#include "cuda/kernels/prelude.cuh"
#include "formulas/random.h"

namespace fl::cuda {

FUSELET_DEVICE void count_up(long long* out, long long count) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) out[i] = i;
}

template <class T, bool Normal>
FUSELET_DEVICE T draw(const formulas::Words<unsigned>& words, int d, double probability) {
  const auto& word = words.word;
  if constexpr (same_type<T, bool>) {
    return word[d] < formulas::bernoulli_threshold(probability);
  } else if constexpr (same_type<T, long long>) {
    return formulas::random_bits(word[2 * d], word[2 * d + 1]);
  } else if constexpr (Normal && same_type<T, float>) {
    const auto pair = formulas::normal_floats(word[d / 2 * 2], word[d / 2 * 2 + 1]);
    return d % 2 ? pair.second : pair.first;
  } else if constexpr (Normal) {
    const auto pair = formulas::normal_doubles(words);
    return d ? pair.second : pair.first;
  } else if constexpr (same_type<T, float>) {
    return formulas::uniform_float(word[d]);
  } else {
    return formulas::uniform_double(word[2 * d], word[2 * d + 1]);
  }
}

/// The type settles the sequence, except that a floating one is uniform or `Normal`.
template <class T, bool Normal>
FUSELET_DEVICE void generate(T* out, long long count, unsigned long long seed,
                             unsigned long long first_counter, double probability) {
  constexpr int draws = sizeof(T) == 8 ? 2 : 4;
  const long long counter = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  const formulas::Words<unsigned> words = formulas::philox(seed, first_counter + counter);
#pragma unroll
  for (int d = 0; d < draws; ++d) {
    const T value = draw<T, Normal>(words, d, probability);
    const long long i = formulas::drawn_element<draws>(counter, d);
    if (i < count) out[i] = value;
  }
}

}  // namespace fl::cuda
