// Compiled for each instruction set.
#include "cpu/matmul/tile.h"

namespace fl::cpu::FUSELET_ISA {

/// Runs the micro-kernel on factors that are already in registers. Returns the operations done.
double multiply_add_repeatedly(int rounds) {
  Tile<float, 6, kTileVectors> tile;
  tile.each([](int, int, Vec<float>& sum) FUSELET_INLINED { sum = opaque(Vec<float>{}); });
  Vec<float> factor{};
  const auto next = [&](auto...) FUSELET_INLINED { return factor = opaque(factor); };
  for (int round = 0; round < rounds; ++round) tile.add(next, next);
  tile.each([](int, int, Vec<float> sum) FUSELET_INLINED { opaque(sum); });
  return 2.0 * rounds * sizeof(tile) / sizeof(float);
}

}  // namespace fl::cpu::FUSELET_ISA
