#include "cpu/conv/batched.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;

/// The sums of a register tile, and the fewest that hide the latency of a multiply-add.
constexpr int kMostSums = 12, kLeastSums = 8;

/// Calls `body<Vectors>(first vector, count)` for runs of pairs, and a last three if the count is odd.
template <class F>
FUSELET_INLINE void for_each_width(int64_t vectors, const F& body) {
  if (vectors == 1) return body.template operator()<1>(0, 1);
  const int64_t pairs = vectors / 2 - vectors % 2;
  if (pairs > 0) body.template operator()<2>(0, pairs);
  if (vectors % 2) body.template operator()<3>(2 * pairs, 1);
}

constexpr int most_rows(int vectors) { return kMostSums / std::max(vectors, 2); }

/// Calls `body<Rows, Vectors>(row, vector)` for register tiles that cover a block.
template <class F>
FUSELET_INLINE void for_each_tile(int64_t rows, int64_t vectors, const F& body) {
  for_each_width(vectors, [&]<int Vectors>(int64_t first, int64_t count) FUSELET_INLINED {
    for_row_tiles<most_rows(Vectors)>(rows, [&]<int Rows>(int64_t row, int64_t tiles) FUSELET_INLINED {
      for (; tiles > 0; --tiles, row += Rows)
        for (int64_t i = 0; i < count; ++i) body.template operator()<Rows, Vectors>(row, first + i * Vectors);
    });
  });
}

/// The estimate for those tiles, with `depth` steps in each, and some cycles to store each sum.
double tile_cycles(int64_t rows, int64_t vectors, double depth, double ending) {
  double cycles = 0;
  for_each_width(vectors, [&]<int Vectors>(int64_t, int64_t count) {
    const int64_t tiles = ceil_div(rows, most_rows(Vectors));
    const double sums = 1.0 * Vectors * rows / tiles;
    cycles += count * tiles * (depth * std::max<double>(sums, kLeastSums) / 2 + sums * ending + 4);
  });
  return cycles;
}

/// The prepared filter is [point][h][c][k], followed by the taps that it is made from.
class Batched final : public Convolution<float> {
 public:
  Batched(const Correlation& problem, const Transforms& transforms, int threads)
      : bands_(problem, transforms, threads, false) {
    prepare_tasks = 1;
    prepared_size = (transforms.points() + transforms.taps()) * bands_.terms;
    form = problem.form(Layout::Batched, transforms.points());
    efficient_images = kImages;
    products_at_ = bands_.size_of(problem.source, bands_.input_rows());
    terms_at_ = products_at_ + bands_.size_of(problem.target, 1);
    rows_at_ = terms_at_ + whole_lines<float>(2 * problem.target.channels * kImages);
    scratch = rows_at_ + std::max(bands_.input_rows() * Bands::row_size(problem.source),
                                  2 * Bands::row_size(problem.target));
    double taps = 0;
    for (int64_t row = 0; row < bands_.height.count; ++row) taps += taps_inside(row).size();
    const double depth = taps / bands_.height.count * problem.source.channels;
    cycles = bands_.cycles(1.05 * tile_cycles(problem.target.channels, bands_.tiles, depth, 0.7), threads);
  }

  int64_t units(int64_t images) const override { return bands_.count(images); }

  void prepare(const Operands<float>& operands, int64_t) const override {
    const int64_t terms = bands_.terms;
    float* const taps = operands.prepared + bands_.transforms.points() * terms;
    bands_.for_each_weight([&](int64_t weight, int64_t tap, int64_t term) {
      taps[tap * terms + term] = operands.weights[weight];
    });
    bands_.transforms.filter(taps, terms, terms, operands.prepared, terms);
  }

  void compute(const Operands<float>& operands, int64_t, int64_t unit, float* inputs) const override {
    const Images& target = bands_.problem.target;
    const Bands::Band band = bands_.at(operands.images, unit);
    float *const products = inputs + products_at_, *const row = inputs + rows_at_;
    float* const addend = row + Bands::row_size(target);
    bands_.load_inputs(operands.source, band, row, inputs);
    Ending<float> ending = operands.ending;
    ending.scale = spread(ending.scale, inputs + terms_at_);
    ending.bias = spread(ending.bias, inputs + terms_at_ + target.channels * kImages);
    if (ending.addend) ending.addend = addend;
    for (int64_t y = band.rows.begin; y < band.rows.end; ++y) {
      const int64_t top = bands_.height.source_of(y, 0) - bands_.top_of(band);
      multiply_row(operands.prepared, inputs + top * bands_.tiles * bands_.pitch, taps_inside(y), products);
      if (ending.addend) Bands::transpose_in(operands.ending.addend, target, band, {y, y + 1}, addend);
      bands_.transforms.store_outputs(products, bands_.tiles_of(1), Bands::view_of(target, 1, 0, 0), row,
                                      target.channels * kImages, ending);
      transpose_out(row, band.images,
                    operands.target + band.image * target.strides[0] + y * target.strides[kHeight]);
    }
  }

 private:
  Range taps_inside(int64_t row) const {
    const int64_t top = bands_.height.source_of(row, 0),
                  first = std::clamp<int64_t>(-top, 0, bands_.height.taps);
    return {first, std::clamp(bands_.problem.source.size[kHeight] - top, first, bands_.height.taps)};
  }

  /// Repeats a term of the ending for each image.
  const float* spread(const float* term, float* to) const {
    if (!term) return nullptr;
    for (int64_t k = 0; k < bands_.problem.target.channels; ++k) store(to + k * kImages, splat(term[k]));
    return to;
  }

  void multiply_row(const float* filter, const float* inputs, Range taps, float* products) const {
    const int64_t channels = bands_.problem.source.channels, outputs = bands_.problem.target.channels;
    const int64_t *const first = bands_.input_offsets.data() + taps.begin * channels, *const end =
                                                                                          first +
                                                                                          taps.size() *
                                                                                              channels;
    const int64_t points = bands_.transforms.points(), pitch = bands_.pitch, terms = bands_.terms;
    filter += taps.begin * channels * outputs;
    for_each_tile(
        outputs, bands_.tiles, [&]<int Rows, int Vectors>(int64_t k, int64_t t) __attribute__((noinline)) {
          int64_t rows[Rows];
          unrolled<Rows>([&](int i) FUSELET_INLINED { rows[i] = bands_.offset_of(k + i, 1); });
          for (int64_t point = 0; point < points; ++point) {
            const float *weights = filter + point * terms + k, *const from =
                                                                   inputs + t * pitch + point * kSlab;
            Tile<float, Rows, Vectors> tile{};
            for (const int64_t* offset = first; offset != end; ++offset, weights += outputs) {
              const float* const pixels = from + *offset;
              unrolled<Vectors>([&](int j)
                                    FUSELET_INLINED { __builtin_prefetch(pixels + j * pitch + kSlab); });
              tile.add([&](int i) FUSELET_INLINED { return splat(weights[i]); },
                       [&](int j) FUSELET_INLINED { return load(pixels + j * pitch); });
            }
            float* const to = products + t * pitch + point * kSlab;
            tile.each([&](int i, int j, V sum) FUSELET_INLINED { store(to + j * pitch + rows[i], sum); });
          }
        });
  }

  void transpose_out(const float* row, int64_t images, float* to) const {
    const int64_t length = bands_.problem.target.strides[kHeight], step = bands_.problem.target.strides[0];
    for (int64_t next = 0; next < length; next += kImages) {
      // The last block starts early, if there is room.
      const int64_t first = std::max<int64_t>(std::min(next, length - kImages), 0);
      V block[kImages];
      unrolled<kImages>([&](int i) FUSELET_INLINED { block[i] = load(row + (first + i) * kImages); });
      transpose<float>(block);
      if (images == kImages && length >= kImages) [[likely]] {
        unrolled<kImages>([&](int i) FUSELET_INLINED { store(to + i * step + first, block[i]); });
      } else {
        unrolled<kImages>([&](int i) FUSELET_INLINED {
          if (i < images) store_lanes(to + i * step + first, block[i], std::min<int64_t>(length, kImages));
        });
      }
    }
  }

  Bands bands_;
  int64_t products_at_, terms_at_, rows_at_;  ///< In scratch memory, after the inputs.
};

/// The sums are [point][h][c][k][image].
class BatchedGradient final : public WeightGradient<float> {
 public:
  BatchedGradient(const Correlation& problem, const Transforms& transforms, int threads)
      : bands_(problem, transforms, threads, true) {
    sums_size = transforms.points() * bands_.terms * kImages;
    efficient_images = kImages;
    outputs_at_ = bands_.size_of(problem.source, bands_.input_rows());
    rows_at_ = outputs_at_ + bands_.size_of(problem.target, bands_.rows);
    scratch = rows_at_ + std::max(bands_.input_rows() * Bands::row_size(problem.source),
                                  bands_.rows * Bands::row_size(problem.target));
    const double products =
        tile_cycles(problem.target.channels, bands_.depth, bands_.rows * bands_.tiles, 2.5);
    cycles = bands_.cycles(1.1 * products / bands_.rows, threads) + 0.5 * threads * sums_size;
  }

  int64_t units(int64_t images) const override { return bands_.count(images); }

  void accumulate(const Operands<float>& operands, int64_t, int64_t unit, bool first, float* sums,
                  float* inputs) const override {
    const Images& target = bands_.problem.target;
    const Bands::Band band = bands_.at(operands.images, unit);
    const int64_t rows = band.rows.size();
    float *const outputs = inputs + outputs_at_, *const transposed = inputs + rows_at_;
    bands_.load_inputs(operands.source, band, transposed, inputs);
    Bands::transpose_in(operands.target, target, band, band.rows, transposed);
    bands_.transforms.load_outputs(Bands::view_of(target, rows, 0, 0), transposed, target.channels * kImages,
                                   bands_.tiles_of(rows), nullptr, outputs);
    if (first) std::fill_n(sums, sums_size, 0.f);
    for (int64_t point = 0; point < bands_.transforms.points(); ++point)
      add_point(inputs + point * kSlab, outputs + point * kSlab, rows, sums + point * bands_.terms * kImages);
  }

  void emit(int64_t, float* sums, float* weights) const override {
    const int64_t terms = bands_.terms, count = bands_.transforms.points() * terms;
    for (int64_t i = 0; i < count; ++i) sums[i] = sum_lanes(load(sums + i * kImages));
    float* const taps = sums + count;
    bands_.transforms.filter_gradient(sums, terms, terms, taps, terms);
    bands_.for_each_weight(
        [&](int64_t weight, int64_t tap, int64_t term) { weights[weight] = taps[tap * terms + term]; });
  }

 private:
  void add_point(const float* inputs, const float* outputs, int64_t rows, float* sums) const {
    const int64_t channels = bands_.problem.target.channels, pitch = bands_.pitch,
                  end = rows * bands_.tiles * pitch;
    for_each_tile(channels, bands_.depth, [&]<int Rows, int Vectors>(int64_t k, int64_t d) FUSELET_INLINED {
      const float *left[Rows], *right[Vectors];
      unrolled<Rows>([&](int i)
                         FUSELET_INLINED { left[i] = opaque(outputs + bands_.offset_of(k + i, rows)); });
      unrolled<Vectors>([&](int j)
                            FUSELET_INLINED { right[j] = opaque(inputs + bands_.input_offsets[d + j]); });
      Tile<float, Rows, Vectors> tile{};
      const auto sum_of = [&](int i, int j)
                              FUSELET_INLINED { return sums + ((d + j) * channels + k + i) * kImages; };
      tile.each([&](int i, int j, V&) FUSELET_INLINED {
        if (i * kImages % kSlab == 0) __builtin_prefetch(sum_of(i, j), 1);
      });
      for (int64_t at = 0; at < end; at += pitch) {
        __builtin_prefetch(right[0] + at + kSlab);
        tile.add([&](int i) FUSELET_INLINED { return opaque(load(left[i] + at)); },
                 [&](int j) FUSELET_INLINED { return load(right[j] + at); });
      }
      tile.each([&](int i, int j, V sum) FUSELET_INLINED { store(sum_of(i, j), load(sum_of(i, j)) + sum); });
    });
  }

  Bands bands_;
  int64_t outputs_at_, rows_at_;  ///< In scratch memory, after the inputs.
};

}  // namespace

std::unique_ptr<Convolution<float>> make_batched(const Correlation& problem, const Transforms& transforms,
                                                 int threads) {
  return Bands::applies(problem, transforms) ? std::make_unique<Batched>(problem, transforms, threads)
                                             : nullptr;
}

std::unique_ptr<WeightGradient<float>> make_batched_gradient(const Correlation& forward,
                                                             const Transforms& transforms, int threads) {
  return Bands::applies(forward, transforms) ? std::make_unique<BatchedGradient>(forward, transforms, threads)
                                             : nullptr;
}

}  // namespace fl::cpu::FUSELET_ISA
