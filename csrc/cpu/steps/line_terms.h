// The matrices along the depth and the height, multiplied out for some output lines.
#pragma once

#include <functional>

#include "cpu/steps/picks.h"
#include "graph/routines/resample.h"

namespace fl::cpu::FUSELET_ISA {

struct LineTerms {
  static constexpr int kMostLines = 256, kMostTerms = 4096;

  struct Term {
    int64_t place;  ///< The input line's number in its image, times a pitch.
    float weight;
  };
  struct Line {
    const Term* end;
    int64_t last_input;  ///< Of this line and those before it.
  };

  /// Takes as many of the wanted lines as fit.
  template <class Join = std::multiplies<>>
  void list(const SparseMatrix<float>& matrices, const ResampleAttributes& sizes, Range wanted, int64_t pitch,
            const Join& join = {}) {
    const int64_t heights = sizes.output[1];
    outputs = {wanted.begin, wanted.begin};
    Range reach{INT64_MAX, 0};
    Term* next = terms;
    for (int64_t d = wanted.begin / heights, h = wanted.begin % heights;
         outputs.end < wanted.end && outputs.size() < kMostLines; ++outputs.end) {
      const Range layers = matrices.entries(d), rows = matrices.entries(sizes.output[0] + h);
      if (layers.size() * rows.size() > terms + kMostTerms - next) break;
      for (int64_t i = layers.begin; i < layers.end; ++i) {
        for (int64_t j = rows.begin; j < rows.end; ++j) {
          const int64_t input = matrices.sources[i] * sizes.input[1] + matrices.sources[j];
          reach = {std::min(reach.begin, input), std::max(reach.end, input + 1)};
          *next++ = {input * pitch, join(matrices.weights[i], matrices.weights[j])};
        }
      }
      inputs = {std::min(reach.begin, reach.end), reach.end};
      table[outputs.size()] = {next, reach.end - 1};
      if (++h == heights) h = 0, ++d;
    }
  }

  std::span<const Line> lines() const { return {table, table + outputs.size()}; }

  Range outputs{}, inputs{};
  Term terms[kMostTerms];
  Line table[kMostLines];
};

}  // namespace fl::cpu::FUSELET_ISA
