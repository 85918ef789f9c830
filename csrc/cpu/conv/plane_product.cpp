#include "cpu/conv/plane_product.h"

#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;

template <int Channels, bool ByLane>
[[gnu::noinline]] void multiply_tiles(const PlaneProduct& p, bool accumulate, Prefetcher& ahead) {
  // The shorter side of the tile is the one that stays in registers.
  constexpr int vectors = plane_vectors(Channels);
  constexpr bool wide = vectors > Channels;
  const int64_t weight_step = ByLane ? p.weight_step : 1, target_step = p.target_step;
  for (int64_t first = 0; first < p.vectors; first += vectors) {
    ahead.step();
    const float* rows[vectors];
    unrolled<vectors>([&](int j) FUSELET_INLINED { rows[j] = opaque(p.source + p.sources[first + j]); });
    Tile<float, std::max(vectors, Channels), std::min(vectors, Channels)> tile{};
    const float* weights = p.weights;
    const int64_t *tap = p.taps, *const end = tap + p.depth;
    do {
      const int64_t offset = *tap;
      const auto pixels = [&](int j) FUSELET_INLINED { return opaque(load(rows[j] + offset)); };
      const auto weight = [&](int k) FUSELET_INLINED {
        return ByLane ? opaque(load(weights + k * weight_step)) : splat(weights[k]);
      };
      if constexpr (wide)
        tile.add(pixels, weight);
      else
        tile.add(weight, pixels);
      weights += Channels * weight_step;
    } while (++tap != end);

    float* targets[vectors];
    unrolled<vectors>([&](int j) FUSELET_INLINED { targets[j] = p.target + p.targets[first + j]; });
    const auto at = [&](int i, int j)
                        FUSELET_INLINED { return targets[wide ? i : j] + (wide ? j : i) * target_step; };
    if (accumulate) tile.each([&](int i, int j, V& sum) FUSELET_INLINED { sum += load(at(i, j)); });
    tile.each([&](int i, int j, V sum) FUSELET_INLINED { store(at(i, j), sum); });
  }
}

template <int Taps, int Channels>
[[gnu::noinline]] void add_dot_products(const PlaneProduct& p, int64_t tap) {
  const int64_t step = p.weight_step, target_step = p.target_step;
  float* const weights = p.weights + tap * Channels * step;
  const float* rows[Taps];
  unrolled<Taps>([&](int i) FUSELET_INLINED { rows[i] = opaque(p.source + p.taps[tap + i]); });
  for (int64_t j = 0; j < p.vectors;) {
    Tile<float, Taps, Channels> tile{};
    for (const int64_t end = std::min(j + kPanelDepth, p.vectors); j < end; ++j) {
      const float* const target = p.target + p.targets[j];
      const int64_t offset = p.sources[j];
      tile.add([&](int i) FUSELET_INLINED { return opaque(load(rows[i] + offset)); },
               [&](int k) FUSELET_INLINED { return load(target + k * target_step); });
    }
    if (step == 1) {
      tile.each([&](int i, int k, V sum) FUSELET_INLINED { weights[i * Channels + k] += sum_lanes(sum); });
    } else {
      float* to = weights;
      tile.each([&](int, int, V sum) FUSELET_INLINED { store(to, load(to) + sum), to += step; });
    }
  }
}

}  // namespace

void multiply(const PlaneProduct& product, bool accumulate, Prefetcher& ahead) {
  with_constant<kMostPlanes>(product.channels, [&]<int Channels>() {
    if (product.weight_step == 1) return multiply_tiles<Channels, false>(product, accumulate, ahead);
    multiply_tiles<Channels, true>(product, accumulate, ahead);
  });
}

void add_weight_gradient(const PlaneProduct& product, Prefetcher& ahead) {
  with_constant<kMostGradientPlanes>(product.channels, [&]<int Channels>() {
    for_row_tiles<std::min(kPlaneSums / Channels, 9)>(product.depth,
                                                      [&]<int Taps>(int64_t tap, int64_t tiles) {
                                                        for (; tiles > 0; --tiles, tap += Taps) {
                                                          if (tiles % 32 == 0) check_interrupt();
                                                          ahead.step();
                                                          add_dot_products<Taps, Channels>(product, tap);
                                                        }
                                                      });
  });
}

}  // namespace fl::cpu::FUSELET_ISA
