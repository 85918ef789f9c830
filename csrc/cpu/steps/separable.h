// Applies a sparse matrix along each axis of channels-last images, an output line at a time. The input lines
// that it draws on are first blended into one, and each output pixel then blends pixels of that.
#pragma once

#include <cmath>
#include <deque>
#include <optional>

#include "cpu/kernel.h"
#include "cpu/matmul/tile.h"
#include "cpu/steps/held_picks.h"

namespace fl::cpu::FUSELET_ISA {

/// Some images, the same output lines of each, and the same pixels of those.
struct Patch {
  Range images, lines, pixels;
};

/// The matrices are the rows of one, as `ResampleAttributes` describes.
template <class T>
class Separable {
 public:
  Separable(const ResampleAttributes& sizes, int threads)
      : sizes_(sizes),
        input_line_(sizes.input[2] * sizes.channels),
        output_line_(sizes.output[2] * sizes.channels),
        input_size_(sizes.input[0] * sizes.input[1] * input_line_),
        lines_(sizes.output[0] * sizes.output[1]),
        by_picks_(Picks<T>::suit(sizes.channels, sizes.batch * lines_)) {
    constexpr int64_t kLineCycles = 20, kTaskCycles = 60000, kLeastStretch = 256;
    const int64_t cycles = sizes.batch * (lines_ * kLineCycles + (input_size_ + lines_ * output_line_) / 2);
    threads_ = useful_threads(threads, cycles);
    const int64_t tasks =
        threads_ == 1 ? 1 : threads_ * std::clamp<int64_t>(cycles / threads_ / kTaskCycles, 1, 4);
    groups_ = ceil_div(sizes.batch, kAbreast);
    // Picks serve all the lines of a patch, so lines that are few and long are cut across.
    if (groups_ * lines_ < 4 * tasks)
      stretches_ = std::min({tasks, sizes.output[2], ceil_div(output_line_, kLeastStretch)});
    const int64_t left = ceil_div(tasks, stretches_);
    bands_ = groups_ >= 4 * left || groups_ % left == 0 ? 1 : std::min(lines_, left);
    batches_ = std::min(groups_, ceil_div(left, bands_));
  }

  /// An estimate for images of one channel. To find winners, each input line is picked from separately.
  double picking_cycles(const SparseMatrix<T>& matrices, bool finds_winners) const {
    const auto [depth, height, width] = sizes_.output;
    const double sources =
        double(matrices.count_entries(depth)) * matrices.from(depth).count_entries(height) / lines_;
    const int64_t picks = along_width(matrices).most_entries(width), vectors = ceil_div(width, kLanes<T>);
    const auto vectors_under = [&](int64_t window) {
      const double first_to_last = (std::min<int64_t>(width, kLanes<T>) - 1.0) * input_line_ / width;
      return std::ceil(std::min<double>(first_to_last + window, input_line_) / kLanes<T>);
    };
    const double held = vectors_under(picks), fetch = 1.7 * vectors_under(1);
    const double each = finds_winners ? 11 + sources * picks * (1.1 + fetch)
                        : held <= kMostHeld
                            ? 2 + held * (1.1 * sources + 1.55 * picks)
                            : 2.7 * sources * input_line_ / kLanes<T> / vectors + picks * fetch;
    return sizes_.batch * lines_ * (3.5 + vectors * each);
  }

  /// For one thread.
  int64_t scratch_bytes() const { return (by_picks_ ? kAbreast : 1) * scratch_pitch() * sizeof(T); }
  int64_t workspace_bytes() const { return threads_ * (scratch_bytes() + kThreadGapBytes); }

  Patch whole(int64_t images) const { return {{0, images}, {0, lines_}, {0, sizes_.output[2]}}; }

  /// For matrices that never change, this saves working out the picks on each run.
  void keep_picks(const SparseMatrix<T>& matrices) {
    for (int64_t stretch = 0; stretch < stretches_; ++stretch)
      for (Range left = elements_of(share(sizes_.output[2], stretches_, stretch)); left.size() > 0;)
        left.begin = kept_picks_.emplace_back(along_width(matrices), sizes_.channels, left).elements().end;
  }

  /// Shares `body(patch, scratch)` among the threads.
  template <class F>
  void for_each_patch(std::byte* workspace, const F& body) const {
    parallel_for(threads_, batches_ * bands_ * stretches_, [&](int64_t task, int part) {
      const Range groups = share(groups_, batches_, task / stretches_ / bands_);
      body(Patch{{groups.begin * kAbreast, std::min(groups.end * kAbreast, sizes_.batch)},
                 share(lines_, bands_, task / stretches_ % bands_),
                 share(sizes_.output[2], stretches_, task % stretches_)},
           workspace + part * (scratch_bytes() + kThreadGapBytes));
    });
  }

  /// The input lines that one output line draws on.
  struct Sources {
    SparseMatrix<T> matrices;
    Range depths, heights;
    int64_t line, plane;  ///< In elements.

    int64_t count() const { return depths.size() * heights.size(); }

    /// Calls `body(the line's first element in its image, the depth's weight, the height's weight)`.
    template <class F>
    FUSELET_INLINE void for_each(const F& body) const {
      for (int64_t d = depths.begin; d < depths.end; ++d)
        for (int64_t h = heights.begin; h < heights.end; ++h)
          body(matrices.sources[d] * plane + matrices.sources[h] * line, matrices.weights[d],
               matrices.weights[h]);
    }
  };

  /// An output line: its first element in its image, and how many from there on may be written, if only to be
  /// overwritten.
  struct Line {
    int64_t first, room;

    int lanes_at(int64_t element) const { return std::min<int64_t>(kLanes<T>, room - element); }

    template <int N>
    FUSELET_INLINE void store(Abreast<T, N> y, int64_t element, const Vec<T> (&values)[N]) const {
      if (element + kLanes<T> <= room) [[likely]]
        return y.each([&](int k) { FUSELET_ISA::store(y[k] + element, values[k]); });
      y.each([&](int k) { store_first(y[k] + element, values[k], room - element); });
    }
  };

  /// N images, from `first` on.
  template <int N>
  struct Images {
    int64_t first, input_size, output_size;

    template <class Element>
    Abreast<const Element, N> inputs(const Element* x) const {
      return {x + first * input_size, input_size};
    }
    template <class Element>
    Abreast<Element, N> outputs(Element* y, Line line) const {
      return {y ? y + first * output_size + line.first : y, output_size};
    }
  };

  /// Calls `body(picks)` for each stretch of these pixels.
  template <class F>
  FUSELET_INLINE void for_each_stretch(const SparseMatrix<T>& matrices, Range pixels, const F& body) const {
    for (Range left = elements_of(pixels); left.size() > 0;) {
      std::optional<Picks<T>> fresh;
      const Picks<T>& picks =
          kept_picks_.empty() ? fresh.emplace(along_width(matrices), sizes_.channels, left)
                              : *std::ranges::lower_bound(kept_picks_, left.begin, {}, [](const Picks<T>& p) {
                                  return p.elements().begin;
                                });
      body(picks);
      left.begin = picks.elements().end;
    }
  }

  /// Calls `body(images, line, sources)` on the picks' stretch of the patch.
  template <class F>
  FUSELET_INLINE void for_each_picked_line(const SparseMatrix<T>& matrices, Patch patch,
                                           const Picks<T>& picks, const F& body) const {
    int64_t image = patch.images.begin;
    for (; image + kAbreast <= patch.images.end; image += kAbreast)
      for_each_line<kAbreast>(matrices, image, patch.lines, picks.elements(), body);
    for (; image < patch.images.end; ++image)
      for_each_line<1>(matrices, image, patch.lines, picks.elements(), body);
  }

  template <class Rule = WeightedSum<T>>
  void blend(const SparseMatrix<T>& matrices, const T* x, T* y, Patch patch, std::byte* memory) const {
    const SparseMatrix<T> widths = along_width(matrices);
    T* const scratch = reinterpret_cast<T*>(memory);
    bool by_picks = by_picks_;
    for (int64_t w = patch.pixels.begin; by_picks && kept_picks_.empty() && w < patch.pixels.end; ++w)
      by_picks = widths.entries(w).size() <= Picks<T>::kMostEntries;
    if (by_picks)
      return for_each_stretch(matrices, patch.pixels, [&](const Picks<T>& picks) {
        Patch rest = patch;
        if constexpr (std::is_same_v<T, float>)
          rest.images.begin +=
              blend_in_registers<Rule>(picks, matrices, sizes_, rest.images, rest.lines, x, y);
        for_each_picked_line(matrices, rest, picks, [&](auto images, Line line, const Sources& sources) {
          blend_picks<Rule>(picks, blend_lines<Rule>(images.inputs(x), sources, picks.reach(), scratch),
                            images.outputs(y, line), line);
        });
      });

    const Range reach = elements_of(widths.reach(patch.pixels));
    for (int64_t image = patch.images.begin; image < patch.images.end; ++image)
      for_each_line<1>(matrices, image, patch.lines, elements_of(patch.pixels),
                       [&](auto one, Line line, const Sources& sources) {
                         blend_pixels<Rule>(widths,
                                            blend_lines<Rule>(one.inputs(x), sources, reach, scratch).first,
                                            one.outputs(y, line).first, patch.pixels, line);
                       });
  }

 private:
  int64_t scratch_pitch() const { return round_up(input_line_ + kLanes<T>, kCacheLine); }
  Range elements_of(Range pixels) const {
    return {pixels.begin * sizes_.channels, pixels.end * sizes_.channels};
  }
  SparseMatrix<T> along_width(const SparseMatrix<T>& matrices) const {
    return matrices.from(sizes_.output[0] + sizes_.output[1]);
  }

  /// `body(images, line, sources)` writes `elements` of the line in order.
  template <int N, class F>
  [[gnu::noinline, gnu::flatten]] void for_each_line(SparseMatrix<T> matrices, int64_t image, Range lines,
                                                     Range elements, const F& body) const {
    constexpr int64_t kElementsBetweenInterruptChecks = 1 << 16;
    const int64_t depths = sizes_.output[0], heights = sizes_.output[1], size = output_line_;
    const Images<N> images{image, input_size_, lines_ * size};
    Sources sources{matrices, {}, {}, input_line_, sizes_.input[1] * input_line_};
    int64_t unchecked = image * input_size_ % kElementsBetweenInterruptChecks;
    for (int64_t line = lines.begin, d = line / heights, h = line % heights; line < lines.end; ++line) {
      sources.depths = matrices.entries(d), sources.heights = matrices.entries(depths + h);
      body(images, Line{line * size, elements.size() == size ? (lines.end - line) * size : elements.end},
           sources);
      if (++h == heights) h = 0, ++d;
      unchecked += size + sources.line * sources.count();
      if (unchecked >= kElementsBetweenInterruptChecks) unchecked = 0, check_interrupt();
    }
  }

  /// Gives lines of `scratch`, or input lines that are themselves the blend.
  template <class Rule, int N>
  Abreast<const T, N> blend_lines(Abreast<const T, N> x, const Sources& sources, Range elements,
                                  T* scratch) const {
    const Abreast<T, N> sums{scratch, scratch_pitch()};
    Abreast<const T, N> blended{sums.first, sums.pitch};
    const auto each_vector = [&](const auto& sum) {
      for (int64_t i = elements.begin; i < elements.end; i += kLanes<T>)
        x.each([&](int k) { store(sums[k] + i, sum(k, i)); });
    };
    if (sources.count() == 0) each_vector([](int, int64_t) { return Vec<T>{}; });
    bool opens = true;
    sources.for_each([&](int64_t first, T depth_weight, T height_weight) {
      const T weight = depth_weight * height_weight;
      const Abreast<const T, N> from = x + first;
      if (sources.count() == 1 && Rule::passes(weight))
        blended = from;
      else if (std::exchange(opens, false))
        each_vector([&](int k, int64_t i) { return Rule::first(weight, load(from[k] + i)); });
      else
        each_vector(
            [&](int k, int64_t i) { return Rule::add(load(sums[k] + i), weight, load(from[k] + i)); });
    });
    return blended;
  }

  template <class Rule, int N>
  static void blend_picks(const Picks<T>& picks, Abreast<const T, N> from, Abreast<T, N> y, Line line) {
    const bool only_select = picks.only_select();
    picks.for_each_vector([&](int64_t i, std::span<const Pick<T>> terms) {
      Vec<T> sums[N], values[N];
      y.each([&](int k) { sums[k] = splat(Rule::kIdentity); });
      for (const Pick<T>& term : terms) {
        term.fetch(values, from);
        if (only_select) return line.store(y, i, values);
        y.each(
            [&](int k) { sums[k] = Rule::add(sums[k], term.weights, Rule::only(values[k], term.is_new)); });
      }
      line.store(y, i, sums);
    });
  }

  /// With channels in the lanes. A pixel's last vector may spill over into later pixels.
  template <class Rule>
  void blend_pixels(SparseMatrix<T> widths, const T* from, T* y, Range pixels, Line line) const {
    with_constant<4>((sizes_.channels - 1) / kLanes<T> % 4 + 1,
                     [&]<int Last>() { blend_pixels<Rule, Last>(widths, from, y, pixels, line); });
  }

  /// A pixel goes four vectors at a time, and then its `Last` few.
  template <class Rule, int Last>
  [[gnu::noinline, gnu::flatten]] void blend_pixels(SparseMatrix<T> widths, const T* from, T* y, Range pixels,
                                                    Line line) const {
    const int64_t channels = sizes_.channels;
    for (int64_t w = pixels.begin, first = w * channels; w < pixels.end; ++w, first += channels) {
      const Range entries = widths.entries(w);
      const bool copies = entries.size() == 1 && Rule::passes(widths.weights[entries.begin]);
      const auto blend = [&]<int Vectors>(int64_t c) {
        const Abreast<T, Vectors> vectors{y, kLanes<T>};
        const auto source = [&](int64_t k, int j) {
          return load(from + widths.sources[k] * channels + c + j * kLanes<T>);
        };
        Vec<T> sums[Vectors];
        if (copies) {
          vectors.each([&](int j) { sums[j] = source(entries.begin, j); });
        } else {
          vectors.each([&](int j) { sums[j] = splat(Rule::kIdentity); });
          for (int64_t k = entries.begin; k < entries.end; ++k)
            vectors.each([&](int j) { sums[j] = Rule::add(sums[j], widths.weights[k], source(k, j)); });
        }
        line.store(vectors, first + c, sums);
      };
      int64_t c = 0;
      for (; c + 4 * kLanes<T> < channels; c += 4 * kLanes<T>) blend.template operator()<4>(c);
      if (first + c + Last * kLanes<T> <= line.room)
        blend.template operator()<Last>(c);
      else
        for (; c < channels; c += kLanes<T>) blend.template operator()<1>(c);
    }
  }

  ResampleAttributes sizes_;
  int64_t input_line_, output_line_, input_size_;  ///< In elements.
  int64_t lines_;                                  ///< In an output image.
  bool by_picks_;
  std::deque<Picks<T>> kept_picks_;
  int64_t groups_;                           ///< Of `kAbreast` images.
  int64_t batches_, bands_, stretches_ = 1;  ///< How many pieces the groups, lines and pixels are cut into.
  int threads_;
};

}  // namespace fl::cpu::FUSELET_ISA
