#include "cpu/conv/plane_product.h"

#include "cpu/matmul/prefetcher.h"
#include "cpu/threads.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;

template <int Channels, bool ByLane>
[[gnu::noinline]] void multiply_tiles(const PlaneProduct& p, Carry carry) {
  // The shorter side of the tile is the one that stays in registers.
  constexpr int vectors = plane_vectors(Channels);
  constexpr bool wide = vectors > Channels;
  const int64_t weight_step = ByLane ? p.weight_step : 1, target_step = p.target_step;
  for (int64_t first = 0; first < p.places.vectors; first += vectors) {
    if (Channels > 3 && carry.is_last) {
      const float* const last = p.target + p.places.targets[first + vectors - 1] + kLanes<float> - 1;
      unrolled<Channels>([&](int k) FUSELET_INLINED { prefetch_for_writing(last + k * target_step); });
    }
    const float* rows[vectors];
    unrolled<vectors>([&](int j)
                          FUSELET_INLINED { rows[j] = opaque(p.source + p.places.sources[first + j]); });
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

    float* const sums = carry.sums + first * Channels * kLanes<float>;
    const auto carried = [&](int i, int j) FUSELET_INLINED {
      return sums + (i * std::min(vectors, Channels) + j) * kLanes<float>;
    };
    if (!carry.is_first) tile.each([&](int i, int j, V& sum) FUSELET_INLINED { sum += load(carried(i, j)); });
    if (!carry.is_last) {
      tile.each([&](int i, int j, V sum) FUSELET_INLINED { store(carried(i, j), sum); });
      continue;
    }
    float* targets[vectors];
    unrolled<vectors>([&](int j) FUSELET_INLINED { targets[j] = p.target + p.places.targets[first + j]; });
    tile.each([&](int i, int j, V sum)
                  FUSELET_INLINED { store(targets[wide ? i : j] + (wide ? j : i) * target_step, sum); });
  }
}

template <int Taps, int Channels>
[[gnu::noinline]] void add_dot_products(const PlaneProduct& p, int64_t tap) {
  const int64_t step = p.weight_step, target_step = p.target_step;
  float* const weights = p.weights + tap * Channels * step;
  const float* rows[Taps];
  unrolled<Taps>([&](int i) FUSELET_INLINED { rows[i] = opaque(p.source + p.taps[tap + i]); });
  for (int64_t j = 0; j < p.places.vectors;) {
    Tile<float, Taps, Channels> tile{};
    for (const int64_t end = std::min(j + kPanelDepth, p.places.vectors); j < end; ++j) {
      const float* const target = p.target + p.places.targets[j];
      const int64_t offset = p.places.sources[j];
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

void multiply(const PlaneProduct& product, Carry carry) {
  with_constant<kMostPlanes>(product.channels, [&]<int Channels>() {
    if (product.weight_step == 1) return multiply_tiles<Channels, false>(product, carry);
    multiply_tiles<Channels, true>(product, carry);
  });
}

void add_weight_gradient(const PlaneProduct& product) {
  with_constant<kMostGradientPlanes>(product.channels, [&]<int Channels>() {
    for_row_tiles<std::min(kPlaneSums / Channels, 9)>(product.depth,
                                                      [&]<int Taps>(int64_t tap, int64_t tiles) {
                                                        for (; tiles > 0; --tiles, tap += Taps) {
                                                          if (tiles % 32 == 0) check_interrupt();
                                                          add_dot_products<Taps, Channels>(product, tap);
                                                        }
                                                      });
  });
}

}  // namespace fl::cpu::FUSELET_ISA
