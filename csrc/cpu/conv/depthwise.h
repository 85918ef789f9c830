// Convolutions in which a vector of the target's channels reads only the same vector of the source's: the
// depthwise ones, and those whose groups are so narrow that several fit in a vector.
//
// A strip is one such vector of 8 pixels of a row. Taps that lie one such pixel apart form a run, which
// slides along the source so that each pixel is loaded once for all of them. Nothing is copied: a table,
// which serves all the channels, has the address of each pixel, or of zeros for the padding.
//
// In groups of g channels, a turn j < g joins each lane l of the source to lane l ^ j of the target. Turns
// come in the order of a Gray code, so the strip's lanes swap in pairs from one to the next. The weight
// gradient also takes groups that grow from one channel to several, with a turn for each of those.
#pragma once

#include <bit>

#include "cpu/conv/algorithm.h"
#include "cpu/matmul/panel.h"

namespace fl::cpu::FUSELET_ISA {

inline constexpr int kSpan = 8, kLongestRun = 5;

template <class T>
using Strip = Tile<T, kSpan, 1>;

/// The strips of a problem, and the taps that reach each. Weights are laid out [vector][turn][tap][lane].
template <class T>
class Strips {
 public:
  struct Run {
    uintptr_t pixels[16];  ///< Addresses in the source.
    int64_t weight;        ///< Of the first tap, within a turn.
    int64_t taps;
  };

  /// Where the strips of some pixels lie, one for each vector of channels.
  struct Place {
    int64_t target, target_step;
    int pixels;
    const Run *runs, *runs_end;
  };

  static bool applies(const Correlation& p, bool may_grow) {
    const uint64_t width = p.source.channels;
    const bool fits = width == p.target.channels
                          ? std::has_single_bit(width) && (width == 1 || 2 * width <= kLanes<T>)
                          : may_grow && width == 1;
    return p.groups > 1 && !p.phases.empty() && fits &&
           p.group_weights <= kMostTapsInOneSum * p.target.channels;
  }

  Strips(const Correlation& problem, int threads)
      : problem(problem),
        width(problem.source.channels),
        turns(problem.target.channels),
        growth(turns / width),
        channels(problem.groups * width),
        taps(problem.group_weights / width / turns),
        zeros_(channels + kLanes<T>) {
    choose_blocks(threads);
    const PhaseAxis& a = problem.phases[0].axes[kWidth];
    if (a.stride == 1 && boxes.largest()[kWidth] >= 6 * a.dilation) spacing_ = a.dilation;
    period_ = a.stride * spacing_ % a.dilation == 0 ? a.stride * spacing_ / a.dilation : taps;
    tap_step = period_ * a.weight_step / width * kLanes<T>;
    for (const Phase& phase : problem.phases) row_runs_.push_back(cut_row(phase.axes[kWidth]));
  }

  int64_t pieces() const { return ceil_div(channels, block); }
  Range channels_of(int64_t piece) const { return block_of(channels, block, piece); }
  int64_t scratch() const { return whole_lines<T>(taps * (sizeof(Run) + sizeof(Start)) / sizeof(T)); }
  /// The weights of this many channels.
  int64_t size_of(int64_t count) const { return round_up(count, kLanes<T>) * turns * taps; }

  double cycles(int threads) const {
    double sum = 0;
    for (size_t p = 0; p < row_runs_.size(); ++p) {
      const Point size = problem.phases[p].size(), window = problem.phases[p].all(&PhaseAxis::taps);
      const double runs = window[1] * window[kHeight] * row_runs_[p].size();
      const double strip = 12 + turns * (4.0 * volume(window) + 3 * runs + (growth > 1) * kSpan * kLanes<T>);
      sum += volume(size) / size[kWidth] * ceil_div(size[kWidth], kSpan) *
             (ceil_div(channels, kLanes<T>) * strip + (30 + 5 * runs) * pieces());
    }
    return with_idling(sum, pieces() * boxes.count(problem.counts[0]), threads);
  }

  /// Calls `body(offset in the filter, offset in the layout above)` for each weight of some channels. The
  /// layout starts at the first of them.
  template <class F>
  void for_each_weight(Range range, const F& body) const {
    for (int64_t channel = range.begin; channel < range.end; ++channel) {
      const uint64_t offset = channel - range.begin, in_group = channel & (width - 1);
      for (int64_t turn = 0; turn < turns; ++turn) {
        const int64_t weight =
            (channel - in_group) * turns * taps + in_group * problem.source.weight_stride +
            (growth > 1 ? turn : in_group ^ turn ^ turn / 2) * problem.target.weight_stride;
        const int64_t laid = (offset / kLanes<T> * turns + turn) * taps * kLanes<T> + offset % kLanes<T>;
        for (int64_t tap = 0; tap < taps; ++tap) body(weight + tap * width, laid + tap * kLanes<T>);
      }
    }
  }

  /// Queues the next unit, for one step with each strip of this one, unless the images are small enough to be
  /// cached.
  void fetch_next(Prefetcher& ahead, const Operands<T>& operands, Range range, int64_t unit) const {
    if (problem.source.bytes<T>() + problem.target.bytes<T>() < 8 * kLevel2Bytes ||
        unit + 1 == boxes.count(operands.images))
      return;
    const Box next = boxes.at(operands.images, unit + 1);
    const int64_t pixels = volume(next.size);
    Point first = next.first;
    for (int i = 0; i < kAxes; ++i) first[i] *= problem.steps[i];
    fetch_pixels(ahead, problem.source, operands.source + range.begin, problem.pixels_new_to(next),
                 range.size());
    fetch_pixels(ahead, problem.target,
                 operands.target + dot(first, problem.target.strides) + range.begin * growth,
                 {0, pixels * volume(problem.steps)}, range.size() * growth);
    ahead.spread_over(ceil_div(pixels, kSpan) * ceil_div(range.size(), kLanes<T>) * problem.phases.size());
  }

  template <class F>
  FUSELET_INLINE void for_each_place(const T* source, const Box& whole, T* scratch, const F& body) const {
    Run* const runs = reinterpret_cast<Run*>(scratch);
    Start* const starts = reinterpret_cast<Start*>(runs + taps);
    for (size_t p = 0; p < row_runs_.size(); ++p) {
      const Phase& phase = problem.phases[p];
      const PhaseAxis& a = phase.axes[kWidth];
      const Box box = phase.clip(whole);
      const int64_t end = box.first[kWidth] + box.size[kWidth];
      Place place{.target_step = a.step * spacing_ * channels * growth, .runs = runs};
      for_each_row(box.size, [&](Point at) FUSELET_INLINED {
        for (int i = 0; i < kWidth; ++i) at[i] += box.first[i];
        const int64_t count = list_runs(p, source, at, runs, starts),
                      row = dot(phase.target_of(at), problem.target.strides);
        place.runs_end = runs + count;
        for (int64_t first = box.first[kWidth]; first < end; first += kSpan * spacing_) {
          for (int64_t w = first; w < std::min(first + spacing_, end); ++w) {
            place.pixels = end - w > (kSpan - 1) * spacing_ ? kSpan
                           : spacing_ == 1                  ? end - w
                                                            : ceil_div(end - w, spacing_);
            place.target = row + w * a.step * channels * growth;
            for (int64_t r = 0; r < count; ++r)
              find_pixels(starts[r], w * a.stride, a.stride * spacing_, place.pixels, runs[r]);
            body(place);
          }
        }
      });
    }
  }

  /// Calls `body<Taps>(first weight, for_each_product)` for each run of a strip, where the latter calls its
  /// argument with (pixel of the strip, tap of the run, source vector).
  template <class F>
  FUSELET_INLINE static void for_each_run(const Place& place, int64_t channel, const F& body) {
    for (const Run *run = place.runs, *end = place.runs_end; run != end;) {
      with_constant<kLongestRun>(run->taps, [&]<int Taps>() FUSELET_INLINED {
        do {
          body.template operator()<Taps>(run->weight, [&](const auto& product) FUSELET_INLINED {
            unrolled<kSpan + Taps - 1>([&](int i) FUSELET_INLINED {
              const Vec<T> pixel = opaque(load(reinterpret_cast<const T*>(run->pixels[i]) + channel));
              unrolled<Taps>([&](int tap) FUSELET_INLINED {
                if (i - tap >= 0 && i - tap < kSpan) product(i - tap, tap, pixel);
              });
            });
          });
        } while (++run != end && run->taps == Taps);
      });
    }
  }

  /// Moves a strip between the lanes of a turn and those of the turn before.
  FUSELET_INLINE static void swap_lanes(Strip<T>& strip, unsigned turn) {
    constexpr int kBits = std::max<int>(std::countr_zero(unsigned{kLanes<T>}) - 1, 1);
    with_constant<kBits>(std::countr_zero(turn) + 1, [&]<int Bit>() FUSELET_INLINED {
      strip.each([](int, int, Vec<T>& v) FUSELET_INLINED { v = shuffle<Swapped<Bit - 1>, kLanes<T>>(v, v); });
    });
  }

  const Correlation problem;
  const int64_t width, turns;  ///< The channels of a group, in the source and in the target.
  const int64_t growth, channels, taps;
  Boxes boxes;
  int64_t block;     ///< The channels of a piece.
  int64_t tap_step;  ///< From the weights of one tap of a run to those of the next.

 private:
  template <int Bit>
  struct Swapped {
    static constexpr int lane(int i) { return i ^ 1 << Bit; }
  };

  struct RowRun {
    int64_t first_tap, taps;
  };

  /// Where a run reads for the first output of a row.
  struct Start {
    const T* row;
    int64_t column;
  };

  /// Threads share rows if there are enough, and channels otherwise. The weights of a piece stay in L1.
  void choose_blocks(int threads) {
    const int64_t pixels = volume(problem.counts), line = kCacheLine / sizeof(T);
    const int64_t wanted = threads == 1 ? 1 : 4 * threads;
    const int64_t widest =
        even_block(channels, std::max<int64_t>((16 << 10) / sizeof(T) / (turns * taps), 4 * line), line);
    const int64_t reach =
        ceil_div(std::max(volume(problem.source.size), volume(problem.target.size)), pixels);
    const int64_t fitting = std::clamp<int64_t>(kLevel2Bytes / 8 / sizeof(T) / (widest * reach), 64, 512);
    boxes =
        Boxes(problem.counts,
              std::clamp<int64_t>(pixels / wanted, std::min<int64_t>(problem.counts[kWidth], 64), fitting));
    block = even_block(channels,
                       std::min(widest, channels / ceil_div(wanted, boxes.count(problem.counts[0]))), line);
  }

  std::vector<RowRun> cut_row(const PhaseAxis& a) const {
    std::vector<RowRun> runs;
    for (int64_t first = 0; first < std::min(period_, a.taps); ++first) {
      const int64_t count = ceil_div(a.taps - first, period_), length = even_block(count, kLongestRun);
      for (int64_t done = 0; done < count; done += length)
        runs.push_back({first + done * period_, std::min(length, count - done)});
    }
    return runs;
  }

  /// Those of a row of outputs, but for rows of taps in the padding. Returns their count.
  int64_t list_runs(size_t p, const T* images, const Point& at, Run* runs, Start* starts) const {
    const Phase& phase = problem.phases[p];
    const auto& [batch, depth, height, across] = phase.axes;
    const int shift = std::countr_zero(static_cast<uint64_t>(width));
    const Point &size = problem.source.size, &strides = problem.source.strides;
    const int64_t first_weight = phase.weight_of({});
    int64_t count = 0;
    for (const auto [w, length] : row_runs_[p]) {
      for (int64_t d = 0; d < depth.taps; ++d) {
        for (int64_t h = 0; h < height.taps; ++h) {
          const int64_t z = depth.source_of(at[1], d), y = height.source_of(at[kHeight], h);
          if (z < 0 || z >= size[1] || y < 0 || y >= size[kHeight]) continue;
          const int64_t weight =
              first_weight + d * depth.weight_step + h * height.weight_step + w * across.weight_step;
          runs[count].weight = (weight >> shift) * kLanes<T>;
          runs[count].taps = length;
          starts[count++] = {images + dot({at[0], z, y, 0}, strides), across.source_of(0, w)};
        }
      }
    }
    return count;
  }

  FUSELET_INLINE void find_pixels(Start start, int64_t shift, int64_t step, int pixels, Run& run) const {
    constexpr int lanes = kLanes<uintptr_t>;
    const int64_t first = start.column + shift, bytes = channels * sizeof(T);
    const int64_t end = std::min(problem.source.size[kWidth], first + (pixels + run.taps - 1) * step);
    Vec<int64_t> column = first + lane_indices<int64_t>() * step;
    Vec<uintptr_t> address =
        reinterpret_cast<uintptr_t>(start.row) + first * bytes + lane_indices<uintptr_t>() * (step * bytes);
    unrolled<ceil_div(kSpan + kLongestRun - 1, lanes)>([&](int i) FUSELET_INLINED {
      store(run.pixels + i * lanes,
            ((column >= 0) & (column < end)) ? address : reinterpret_cast<uintptr_t>(zeros_.data()));
      column += lanes * step, address += lanes * step * bytes;
    });
  }

  std::vector<T> zeros_;
  int64_t spacing_ = 1;  ///< Of the pixels of a strip, so that a dilated filter still makes runs.
  int64_t period_;       ///< The taps from one member of a run to the next.
  std::vector<std::vector<RowRun>> row_runs_;  ///< For each phase.
};

}  // namespace fl::cpu::FUSELET_ISA
