#include "cpu/steps/stacked_windows.h"

#include <bit>

#include "cpu/matmul/prefetcher.h"
#include "cpu/stacks.h"
#include "cpu/steps/held_picks.h"
#include "cpu/steps/line_terms.h"
#include "cpu/steps/pool_windows.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;
constexpr int64_t kMostTerms = LineTerms::kMostTerms;
/// In pixels. A stretch is longer only if a single window is.
constexpr int64_t kLongestStretch = 256, kChunk = 128, kRing = 8192;
/// The scratch memory of a thread, in vectors: stacked inputs, two parts of the outputs, and the ring or the
/// folded lines.
constexpr int64_t kInputs = kAbreast * (kMostTerms + 2 * kStep), kOutputs = (kAbreast + 1) * kLongestStretch;
constexpr int64_t kShare =
    kInputs + 2 * kOutputs + std::max(2 * (kRing + kAbreast), kInputs) + kThreadGapBytes / sizeof(V);

// A cell is what an output has gathered so far. `of_pixel` makes one from an input, and `of_cell` from one in
// the ring.

struct Sum {
  V value;

  static float line_weight(float depth, float height) { return depth * height; }
  static Sum of_pixel(V weight, V pixel) { return {weight * pixel}; }
  static Sum of_cell(V weight, const Sum& cell) { return {weight * cell.value}; }
  void add(Sum next) { value += next.value; }
};

struct Maximum {
  V value;

  static float line_weight(float, float) { return 0; }
  static Maximum of_pixel(V, V pixel) { return {pixel}; }
  static Maximum of_cell(V, const Maximum& cell) { return {cell.value}; }
  void add(Maximum next) { value = Largest::add(value, 0, next.value); }
};

struct Winner {
  V value, tap;

  static float line_weight(float depth, float height) { return depth + height; }
  static Winner of_pixel(V column, V pixel) { return {pixel, column}; }
  static Winner of_cell(V line, const Winner& cell) { return {cell.value, cell.tap + line}; }
  void add(Winner next) {
    const auto wins = beats(next.value, value);
    value = wins ? next.value : value, tap = wins ? next.tap : tap;
  }
};

/// Combines `kAbreast` cells of each of some terms, and gives `put(i, cell)` zeros if there are none.
template <class Cell, class Term, class Put>
FUSELET_INLINE void combine(Range terms, const Term& term, const Put& put) {
  if (terms.size() == 0) [[unlikely]]
    return unrolled<kAbreast>([&](int i) FUSELET_INLINED { put(i, Cell{}); });
  // A long sum is taken in runs, for accuracy.
  constexpr int64_t kRun = 64;
  const auto take_run = [&](int64_t first, Cell(&cells)[kAbreast]) FUSELET_INLINED {
    unrolled<kAbreast>([&](int i) FUSELET_INLINED { cells[i] = term(first, i); });
    for (int64_t k = first + 1; k < std::min(first + kRun, terms.end); ++k)
      unrolled<kAbreast>([&](int i) FUSELET_INLINED { cells[i].add(term(k, i)); });
  };
  Cell cells[kAbreast], more[kAbreast];
  take_run(terms.begin, cells);
  for (int64_t first = terms.begin + kRun; first < terms.end; first += kRun) [[unlikely]] {
    take_run(first, more);
    unrolled<kAbreast>([&](int i) FUSELET_INLINED { cells[i].add(more[i]); });
  }
  unrolled<kAbreast>([&](int i) FUSELET_INLINED { put(i, cells[i]); });
}

/// Turns `kAbreast` stacked lines, whose first pixel is number `origin`, into as many lines of cells.
template <class Cell>
[[gnu::noinline]] void combine_pixels(const SparseMatrix<float>& matrix, int64_t width, const V* lines,
                                      int64_t pitch, int64_t origin, Cell* to) {
  const SparseMatrix<float> widths = matrix;
  for (int64_t w = 0; w < width; ++w)
    combine<Cell>(
        widths.entries(w),
        [&](int64_t k, int i) FUSELET_INLINED {
          return Cell::of_pixel(splat(widths.weights[k]), lines[i * pitch - origin + widths.sources[k]]);
        },
        [&](int i, Cell cell) FUSELET_INLINED { to[i * width + w] = cell; });
}

/// Writes up to `kAbreast` pixels too many. Taps go `kOutputs` further on.
template <class Cell>
FUSELET_INLINE void combine_lines(Range terms, const auto& line_of, int64_t width, V* to) {
  for (int64_t w = 0; w < width; w += kAbreast)
    combine<Cell>(
        terms,
        [&](int64_t k, int i) FUSELET_INLINED {
          const auto [cells, weight] = line_of(k);
          return Cell::of_cell(splat(weight), cells[w + i]);
        },
        [&](int i, Cell cell) FUSELET_INLINED {
          to[w + i] = cell.value;
          if constexpr (std::is_same_v<Cell, Winner>) to[kOutputs + w + i] = cell.tap;
        });
}

/// The same columns of a line in each lane.
template <class Element>
struct Lanes {
  Element* first;
  int64_t pitch;
};

/// Combines `Count` lines, and what is there already unless it `opens` the result. Writes whole vectors.
template <class Cell, int Count>
[[gnu::noinline]] void fold(const LineTerms::Term* terms, bool opens, Lanes<const float> x, Lanes<float> to,
                            int lanes, int64_t columns, int64_t ahead) {
  const float* lines[Count];
  V weights[Count];
  unrolled<Count>([&](int k) FUSELET_INLINED {
    lines[k] = x.first + terms[k].place, weights[k] = splat(terms[k].weight);
  });
  for (int64_t lane = 0; lane < lanes; ++lane, to.first += to.pitch) {
    for (int64_t column = 0, place = lane * x.pitch; column < columns; column += kStep, place += kStep) {
      Cell cell = Cell::of_pixel(weights[0], load(lines[0] + place));
      unrolled<Count - 1>([&](int k) FUSELET_INLINED {
        cell.add(Cell::of_pixel(weights[k + 1], load(lines[k + 1] + place)));
      });
      if (column * sizeof(float) % kCacheLine == 0)
        unrolled<Count>([&](int k) FUSELET_INLINED { __builtin_prefetch(lines[k] + ahead + place); });
      if (!opens) cell.add({load(to.first + column)});
      store(to.first + column, cell.value);
    }
  }
}

/// Also fetches what lies `ahead` in each lane.
[[gnu::noinline]] void stack(const float* from, int64_t pitch, int lanes, int64_t count, int64_t ahead,
                             V* to) {
  stack_planes(from, pitch, lanes, count, [=](int64_t first, const Square& square) FUSELET_INLINED {
    unrolled<kStep>([&](int i) FUSELET_INLINED { to[first + i] = square[i]; });
    if (first * sizeof(float) % kCacheLine == 0)
      unrolled<kStep>([&](int i)
                          FUSELET_INLINED { __builtin_prefetch(from + ahead + first + i * pitch, 0, 2); });
  });
}

[[gnu::noinline]] void unstack(const V* from, int lanes, int64_t count, float* to, int64_t pitch,
                               int64_t ahead) {
  unstack_planes(reinterpret_cast<const float*>(from), lanes, count,
                 [=](int lane, int64_t first, V row, int valid) FUSELET_INLINED {
                   store_lanes(to + lane * pitch + first, row, valid);
                   if (first * sizeof(float) % kCacheLine == 0)
                     prefetch_for_writing(to + lane * pitch + first + ahead);
                 });
}

template <class Tap>
[[gnu::noinline]] void unstack_taps(const V* from, int lanes, int64_t count, Tap* to, int64_t pitch) {
  unstack_planes(reinterpret_cast<const float*>(from), lanes, count,
                 [=](int lane, int64_t first, V taps, int valid) FUSELET_INLINED {
                   store_taps(to + lane * pitch + first, __builtin_convertvector(taps, MaskOf<V>), valid);
                 });
}

/// How many inputs have to be held, if they arrive in order and the outputs are made in order.
int64_t span_of(const SparseMatrix<float>& matrix, int64_t outputs) {
  int64_t span = 1, arrived = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    const Range reach = matrix.reach({output, output + 1});
    arrived = std::max(arrived, reach.end);
    if (reach.size() > 0) span = std::max(span, arrived - reach.begin);
  }
  return span;
}

}  // namespace

/// Where a job's results go, in the first lane.
struct StackedWindows::Outputs {
  /// Unstacks so many of the job's lines, from its line `first` on.
  void deliver(const V* stacked, int64_t first, int64_t lines) const {
    const int64_t at_once = width == line_size ? lines : 1, count = at_once * width;
    for (int64_t i = 0; i < lines; i += at_once, stacked += count) {
      const int64_t place = origin + (first + i) * line_size;
      if (y) unstack(stacked, lanes, count, y + place, pitch, lines * line_size);
      if (!winners) continue;
      if (winner_dtype == DType::UInt8)
        unstack_taps(stacked + kOutputs, lanes, count, static_cast<uint8_t*>(winners) + place, pitch);
      else
        unstack_taps(stacked + kOutputs, lanes, count, static_cast<int32_t*>(winners) + place, pitch);
    }
  }

  float* y;
  void* winners;
  DType winner_dtype;
  int lanes;
  int64_t origin, pitch, width, line_size;
};

StackedWindows::StackedWindows(const SparseMatrix<float>& matrices, const ResampleAttributes& sizes,
                               Result result, int threads)
    : depths_(matrices),
      heights_(depths_.from(sizes.output[0])),
      widths_(heights_.from(sizes.output[1])),
      sizes_(sizes),
      result_(result),
      is_flat_(sizes.input[0] == 1 && sizes.output[0] == 1),
      // An odd count spreads the lanes over the cache's sets.
      each_(sizes.batch / kStep - (sizes.batch >= kStep && sizes.batch / kStep % 2 == 0)),
      input_chunk_(std::bit_floor<uint64_t>(
          std::max<int64_t>(kAbreast, kChunk / std::max(sizes.input[2], sizes.output[2])))),
      output_chunk_(std::max<int64_t>(kChunk / sizes.output[2], 1)) {
  constexpr double kTaskCycles = 60000;
  const int64_t span =
      is_flat_ ? span_of(heights_, sizes.output[1]) : span_of(depths_, sizes.output[0]) * sizes.input[1];
  ring_ = std::bit_ceil<uint64_t>(span + input_chunk_ - 1);
  if (depths_.most_entries(sizes.output[0]) * heights_.most_entries(sizes.output[1]) > kMostTerms ||
      widths_.most_entries(sizes.output[2]) > kMostTerms || ring_ > kRing ||
      !cut_lines(std::min(kRing / ring_, kLongestStretch)))
    return;

  const int64_t stacks = ceil_div(sizes.batch, kStep), stretches = stretches_.size();
  folds_ = result != Result::Winner && plane_cycles(true) < plane_cycles(false);
  const double total = stacks * plane_cycles(folds_);
  threads_ = useful_threads(threads, total);
  const int64_t pieces =
      ceil_div(std::max<int64_t>(total / kTaskCycles, threads_ > 1 ? 4 * threads_ : 1), stretches);
  blocks_ = std::min(pieces, each_);
  // Neighbouring bands both stack the lines between them.
  const int64_t layers = sizes.input[is_flat_], overlap = folds_     ? 1
                                                          : is_flat_ ? span
                                                                     : span / sizes.input[1];
  const int64_t most_bands = std::max(layers / (8 * overlap + 8), ceil_div(threads_, stacks * stretches));
  bands_ = std::min({ceil_div(pieces, stacks), most_bands, sizes.output[is_flat_]});
  cycles_ = total * (1 + (bands_ - 1.0) * (overlap - 1) / layers);
}

int64_t StackedWindows::workspace_bytes(int threads) { return threads * kShare * sizeof(V); }

bool StackedWindows::cut_lines(int64_t most_outputs) {
  const int64_t inputs = sizes_.input[2], outputs = sizes_.output[2];
  if (inputs <= kLongestStretch && outputs <= most_outputs) {
    stretches_.push_back({{0, outputs}, {0, inputs}});
    return true;
  }
  for (int64_t first = 0; first < outputs; first = stretches_.back().outputs.end) {
    Range cut{first, std::min(first + most_outputs, outputs)}, reach = widths_.reach(cut);
    while (cut.size() > 1 && reach.size() > kLongestStretch) {
      cut.end = first + std::max<int64_t>(cut.size() * kLongestStretch / reach.size(), 1);
      reach = widths_.reach(cut);
    }
    if (reach.size() > kMostTerms) return false;
    stretches_.push_back({cut, reach});
  }
  return true;
}

double StackedWindows::plane_cycles(bool folds) const {
  constexpr double kToStack = 2.7, kToPutInRing = 1.75, kToUnstack = 5.7, kToStartALine = 4.5, kToFold = 1.6;
  const double term = result_ == Result::Winner ? 1.7 : 1.3, parts = 1 + (result_ == Result::Winner);
  const auto [depth, height, width] = sizes_.output;
  const double line_terms = double(depths_.count_entries(depth)) * heights_.count_entries(height);
  double cycles = 0;
  for (const auto& [outputs, inputs] : stretches_) {
    const int64_t terms = widths_.from(outputs.begin).count_entries(outputs.size());
    const double along_width =
        inputs.size() * kToStack + terms * term + outputs.size() * parts * kToPutInRing;
    cycles += depth * height * (kToStartALine + outputs.size() * parts * kToUnstack);
    cycles += folds ? line_terms * (round_up(inputs.size(), kStep) + kStep / 2) * kToFold +
                          depth * height * (inputs.size() * kToFold + along_width)
                    : sizes_.input[0] * sizes_.input[1] * along_width +
                          line_terms * round_up(outputs.size(), kAbreast) * term;
  }
  return cycles;
}

/// The planes that the lanes' runs leave over come last, one to a lane.
StackedWindows::Job StackedWindows::job_of(int64_t task) const {
  const int64_t piece = task / stretches_.size(), block = piece / bands_,
                rows = is_flat_ ? 1 : sizes_.output[1];
  const Range band = share(sizes_.output[is_flat_], bands_, piece % bands_),
              lines{band.begin * rows, band.end * rows};
  const Stretch& stretch = stretches_[task % stretches_.size()];
  if (block >= blocks_) {
    const int64_t first = (each_ + block - blocks_) * kStep;
    return {int(std::min<int64_t>(kStep, sizes_.batch - first)), first, 1, 1, band, lines, stretch};
  }
  const Range planes = share(each_, blocks_, block);
  return {kStep, planes.begin, planes.size(), each_, band, lines, stretch};
}

template <class Cell>
void StackedWindows::run_by_ring(const Job& job, const Outputs& outputs, const float* x, V* scratch) const {
  V *const inputs = scratch, *const results = inputs + kInputs;
  Cell* const ring = reinterpret_cast<Cell*>(results + 2 * kOutputs);
  const auto [input_depth, input_height, input_width] = sizes_.input;
  const int64_t plane_lines = input_depth * input_height, mask = ring_ - 1;
  const Range columns = job.stretch.inputs, lines = job.lines;
  const int64_t width = job.stretch.outputs.size();
  const SparseMatrix<float> widths = widths_.from(job.stretch.outputs.begin);

  // Input lines are numbered from the first that the job needs.
  const Range layers = (is_flat_ ? heights_ : depths_).reach(job.band);
  const int64_t layer = is_flat_ ? 1 : input_height, skipped = layers.begin * layer;
  const int64_t total = (job.planes - 1) * plane_lines + layers.size() * layer;
  x += (job.first_plane * plane_lines + skipped) * input_width + columns.begin;
  int64_t arrived = 0;
  const auto take_chunk = [&]() __attribute__((noinline)) {
    const int64_t count = std::min(input_chunk_, total - arrived),
                  lane_pitch = job.lane_pitch * plane_lines * input_width;
    const bool is_whole = columns.size() == input_width;
    const int64_t pitch = is_whole ? input_width : round_up(columns.size(), kStep) + 2;
    for (int64_t i = 0; i < (is_whole ? 1 : count); ++i)
      stack(x + (arrived + i) * input_width, lane_pitch, job.lanes, (is_whole ? count : 1) * columns.size(),
            input_chunk_ * input_width, inputs + i * pitch);
    for (int64_t i = 0; i < count; i += kAbreast)
      combine_pixels(widths, width, inputs + i * pitch, pitch, columns.begin,
                     ring + ((arrived + i) & mask) * width);
    arrived += input_chunk_;
  };

  LineTerms terms;
  int64_t delivered = 0, waiting = 0;
  for (int64_t plane = 0, first = -skipped; plane < job.planes; ++plane, first += plane_lines) {
    for (int64_t done = lines.begin; done < lines.end; done = terms.outputs.end) {
      if (terms.outputs.size() < lines.size())
        terms.list(depths_, sizes_, {done, lines.end}, 1, Cell::line_weight);
      const auto line_of = [=, &terms](int64_t k) FUSELET_INLINED {
        return std::pair{ring + ((first + terms.terms[k].place) & mask) * width, terms.terms[k].weight};
      };
      Range own{0, 0};
      for (const auto [end, last_input] : terms.lines()) {
        own = {own.end, end - terms.terms};
        while (arrived <= first + last_input) take_chunk();
        combine_lines<Cell>(own, line_of, width, results + waiting * width);
        if (++waiting < output_chunk_) continue;
        outputs.deliver(results, delivered, waiting);
        delivered += std::exchange(waiting, 0);
      }
    }
  }
  outputs.deliver(results, delivered, waiting);
}

template <class Cell>
void StackedWindows::run_folded(const Job& job, const Outputs& outputs, const float* x, V* scratch) const {
  V *const inputs = scratch, *const results = inputs + kInputs;
  const int64_t input_width = sizes_.input[2], plane_size = sizes_.input[0] * sizes_.input[1] * input_width;
  const int64_t columns = job.stretch.inputs.size(), width = job.stretch.outputs.size();
  const Lanes<float> folded{reinterpret_cast<float*>(results + 2 * kOutputs),
                            round_up(input_chunk_ * columns, 2 * kStep) + kStep};
  const SparseMatrix<float> widths = widths_.from(job.stretch.outputs.begin);
  int64_t delivered = 0, waiting = 0;
  const auto flush = [&] {
    stack(folded.first, folded.pitch, job.lanes, waiting * columns, 0, inputs);
    for (int64_t i = 0; i < waiting; i += kAbreast)
      combine_pixels(widths, width, inputs + i * columns, columns, job.stretch.inputs.begin,
                     reinterpret_cast<Cell*>(results) + i * width);
    outputs.deliver(results, delivered, waiting);
    delivered += std::exchange(waiting, 0);
  };

  LineTerms terms;
  for (int64_t plane = job.first_plane; plane < job.first_plane + job.planes; ++plane) {
    const Lanes<const float> from{x + plane * plane_size + job.stretch.inputs.begin,
                                  job.lane_pitch * plane_size};
    for (int64_t done = job.lines.begin; done < job.lines.end; done = terms.outputs.end) {
      if (terms.outputs.size() < job.lines.size())
        terms.list(depths_, sizes_, {done, job.lines.end}, input_width);
      const LineTerms::Term* first = terms.terms;
      for (const LineTerms::Line& line : terms.lines()) {
        const Lanes<float> to{folded.first + waiting * columns, folded.pitch};
        for (int lane = 0; first == line.end && lane < job.lanes; ++lane)
          std::fill_n(to.first + lane * to.pitch, columns, 0.f);
        for (const LineTerms::Term* next = first; next < line.end; next += kAbreast)
          with_constant<kAbreast>(line.end - next, [&]<int Count>() {
            fold<Cell, Count>(next, next == first, from, to, job.lanes, columns, input_chunk_ * input_width);
          });
        first = line.end;
        if (++waiting == input_chunk_) flush();
      }
    }
  }
  flush();
}

void StackedWindows::run(const float* x, float* y, void* winners, DType winner_dtype,
                         std::byte* workspace) const {
  const int64_t blocks = blocks_ + ceil_div(sizes_.batch, kStep) - each_;
  const int64_t line_size = sizes_.output[2], plane_size = sizes_.output[0] * sizes_.output[1] * line_size;
  parallel_for(threads_, blocks * bands_ * stretches_.size(), [&](int64_t task, int thread) {
    const Job job = job_of(task);
    const Range columns = job.stretch.outputs;
    const int64_t origin = job.first_plane * plane_size + job.lines.begin * line_size + columns.begin;
    const Outputs outputs{
        y, winners, winner_dtype, job.lanes, origin, job.lane_pitch * plane_size, columns.size(), line_size};
    V* const scratch = reinterpret_cast<V*>(workspace) + thread * kShare;
    const auto run_as = [&]<class Cell>(Cell) {
      folds_ ? run_folded<Cell>(job, outputs, x, scratch) : run_by_ring<Cell>(job, outputs, x, scratch);
    };
    switch (result_) {
      case Result::Sum: return run_as(Sum{});
      case Result::Maximum: return run_as(Maximum{});
      case Result::Winner: return run_by_ring<Winner>(job, outputs, x, scratch);
    }
  });
}

}  // namespace fl::cpu::FUSELET_ISA
