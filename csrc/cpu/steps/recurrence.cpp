// A recurrent layer's pass over all times. The weight is packed once, in blocks of as many units as a
// register tile has columns. At each turn a band of blocks multiplies the state by its panels, and then
// applies the cell's formula. A band is wide enough for the prefetchers to follow it along the rows.
//
// Sequences are independent, so threads take a few each from the first time to the last, and never meet. A
// batch too small for that is divided by bands instead, and the threads meet after every turn.
#include "graph/routines/recurrence.h"

#include <vector>

#include "cpu/matmul/offsets.h"
#include "cpu/matmul/panel.h"
#include "cpu/steps/routines.h"
#include "cpu/threads.h"
#include "cpu/vector_math.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using Input = RecurrenceAttributes::Input;
using Result = RecurrenceAttributes::Result;

template <class T>
struct FirstLanes {
  int lanes;

  FUSELET_INLINE Vec<T> load(const T* from) const { return FUSELET_ISA::load(from); }
  FUSELET_INLINE void store(T* to, Vec<T> value) const { store_lanes(to, value, lanes); }
};

template <class T>
class Recurrence final : public Kernel {
 public:
  Recurrence(const RoutineStep& step, int threads)
      : step_(step),
        layer_(step.attributes_as<RecurrenceAttributes>()),
        gates_(gates_of(layer_.cell)),
        blocks_(ceil_div(layer_.units, kWidth)),
        pitch_(blocks_ * kWidth + kLine),
        depths_(multiples(layer_.backward ? gates_ * layer_.units : layer_.units, 1)),
        state_rows_(multiples(kMaxRows, pitch_)),
        other_rows_(multiples(kMaxRows, gates_ * (layer_.backward ? layer_.units : kMaxBand))) {
    // A thread that has fewer sequences spends its time reading the weight.
    constexpr int64_t kEfficientRows = 12;
    const int64_t cycles =
        (layer_.batch + 2) * gates_ * ceil_div(layer_.units, kLanes<T>) * (layer_.units / 2 + 16);
    const int by_blocks = std::min<int64_t>(useful_threads(threads, cycles), blocks_);
    divides_units_ =
        by_blocks > std::max<int64_t>(layer_.batch / kEfficientRows, 1) &&
        (by_blocks >= layer_.batch || gates_ * layer_.units * pitch_ * sizeof(T) > kLevel2Bytes / 2);
    threads_ = divides_units_
                   ? by_blocks
                   : std::min<int64_t>(useful_threads(threads, cycles * layer_.times), layer_.batch);
    groups_ = round_up(ceil_div(layer_.batch, kMaxRows), divides_units_ ? 1 : threads_);
    bands_ = std::min(blocks_, round_up(ceil_div(layer_.units, kMaxBand), divides_units_ ? threads_ : 1));
    apply_ = with_cell(layer_.cell, [&]<Cell cell>() {
      return layer_.backward ? &Recurrence::apply<cell, true> : &Recurrence::apply<cell, false>;
    });
  }

  int64_t workspace_bytes() const override {
    return (blocks_ * block_size() + 3 * layer_.batch * pitch_ + threads_ * kScratch) * sizeof(T);
  }

  void run(const Frame& frame) const override {
    parallel_for(threads_, blocks_, [&](int64_t block, int) { pack_block(frame, block); });
    // The gradient of the first h takes one more product.
    const int64_t turns = layer_.times + (layer_.backward && step_.results[Result::H] != kNoSlot);
    if (!divides_units_) {
      return parallel_for(threads_, groups_, [&](int64_t group, int part) {
        const Range sequences = share(layer_.batch, groups_, group);
        begin(frame, sequences);
        for (int64_t turn = 0; turn < turns; ++turn) {
          check_interrupt();
          for (int64_t band = 0; band < bands_; ++band) take_turn(frame, turn, sequences, band, part);
        }
        finish(frame, sequences);
      });
    }
    begin(frame, {0, layer_.batch});
    for (int64_t turn = 0; turn < turns; ++turn)
      parallel_for(threads_, bands_ * groups_, [&](int64_t task, int part) {
        take_turn(frame, turn, share(layer_.batch, groups_, task % groups_), task / groups_, part);
      });
    finish(frame, {0, layer_.batch});
  }

 private:
  static constexpr int64_t kWidth = kTileColumns<T>, kLine = kCacheLine / sizeof(T), kMaxRows = 48,
                           kMaxBand = 128;
  static constexpr int64_t kScratch = kMaxRows * gates_of(Cell::Lstm) * kMaxBand + kThreadGap<T>;

  /// The units of one band in some sequences at one time. The pointers are at its first unit and sequence.
  struct Patch {
    int64_t row, rows, unit, units;
    T *sums, *h, *next_h, *c;
  };

  // The workspace has the packed weight, two copies of h, c, and each thread's sums.
  int64_t block_size() const { return gates_ * layer_.units * kWidth; }
  T* packed(const Frame& frame, int64_t block) const {
    return reinterpret_cast<T*>(frame.workspace) + block * block_size();
  }
  T* state(const Frame& frame, int which, int64_t sequence) const {
    return packed(frame, blocks_) + (which * layer_.batch + sequence) * pitch_;
  }
  /// The forward pass reads all of h while it writes the next, so it alternates between the copies.
  T* h_at(const Frame& frame, int64_t turn, int64_t sequence) const {
    return state(frame, layer_.backward ? 0 : turn % 2, sequence);
  }
  T* c_at(const Frame& frame, int64_t sequence) const { return state(frame, 2, sequence); }

  void pack_block(const Frame& frame, int64_t block) const {
    const int64_t units = layer_.units, first = block * kWidth, count = std::min(kWidth, units - first);
    for (int64_t gate = 0; gate < gates_; ++gate) {
      const T* square = frame.at<T>(step_.inputs[Input::Weight]) + gate * units * units;
      const int64_t down = layer_.backward ? units : 1, across = layer_.backward ? 1 : units;
      pack(square + first * across, down, across, units, count, packed(frame, block) + gate * units * kWidth,
           kWidth);
    }
  }

  void begin(const Frame& frame, Range sequences) const {
    for (int64_t i = sequences.begin; i < sequences.end; ++i) {
      for (const auto& [input, to] : {std::pair{Input::H, h_at(frame, 0, i)}, {Input::C, c_at(frame, i)}}) {
        std::fill_n(to, pitch_, 0);
        if (const T* from = frame.at<T>(step_.inputs[input]))
          std::copy_n(from + i * layer_.units, layer_.units, to);
      }
    }
  }

  void finish(const Frame& frame, Range sequences) const {
    for (int64_t i = sequences.begin; i < sequences.end; ++i)
      for (const auto& [result, from] :
           {std::pair{Result::H, h_at(frame, layer_.times, i)}, {Result::C, c_at(frame, i)}})
        if (T* to = frame.at<T>(step_.results[result]))
          std::copy_n(from, layer_.units, to + i * layer_.units);
  }

  /// Those of `sequences` that are running at a turn: the first of their rows, and their count.
  std::pair<int64_t, int64_t> rows_at(const Frame& frame, int64_t turn, Range sequences) const {
    if (turn < 0 || turn == layer_.times) return {0, 0};
    const formulas::Timeline<int64_t> timeline{frame.at<int64_t>(step_.inputs[Input::Starts]), layer_.batch};
    const int64_t time = layer_.time_at(turn);
    return {timeline.first_row(time) + sequences.begin,
            std::clamp<int64_t>(timeline.rows(time) - sequences.begin, 0, sequences.size())};
  }

  void take_turn(const Frame& frame, int64_t turn, Range sequences, int64_t band, int part) const {
    const Range blocks = share(blocks_, bands_, band);
    const int64_t unit = blocks.begin * kWidth, units = std::min(blocks.end * kWidth, layer_.units) - unit;
    const auto [row, rows] = rows_at(frame, turn, sequences);
    T* const h = h_at(frame, turn, sequences.begin);
    const Patch patch{row,
                      rows,
                      unit,
                      units,
                      state(frame, 3, 0) + part * kScratch,
                      h + unit,
                      h_at(frame, turn + 1, sequences.begin) + unit,
                      c_at(frame, sequences.begin) + unit};
    for (int64_t first = 0; first < units; first += kWidth) {
      Panel<T> panel{.a_depths = depths_.data(),
                     .b = packed(frame, (unit + first) / kWidth),
                     .b_step = kWidth,
                     .depth = std::ssize(depths_),
                     .columns = std::min(kWidth, units - first),
                     .padded = true};
      if (layer_.backward) {
        const auto [earlier_row, earlier_rows] = rows_at(frame, turn - 1, sequences);
        panel.a = frame.at<T>(step_.results[Result::Out]) + earlier_row * panel.depth;
        panel.a_rows = other_rows_.data(), panel.rows = earlier_rows;
        panel.c = patch.h + first, panel.c_rows = state_rows_.data(), panel.accumulate = true;
        multiply(panel);
        continue;
      }
      panel.a = h, panel.a_rows = state_rows_.data(), panel.rows = rows, panel.c_rows = other_rows_.data();
      if (turn == 0 && step_.inputs[Input::H] == kNoSlot) panel.depth = 1;  // Zeros leave just the bias.
      const T* bias = frame.at<T>(step_.inputs[Input::Bias]);
      for (int64_t gate = 0; gate < gates_; ++gate, panel.b += layer_.units * kWidth) {
        panel.c = patch.sums + gate * kMaxBand + first;
        panel.bias = bias ? bias + gate * layer_.units + unit + first : nullptr;
        multiply(panel);
      }
    }
    (this->*apply_)(frame, patch);
    for (int64_t i = rows; i < sequences.size() && !layer_.backward; ++i)
      std::copy_n(patch.h + i * pitch_, units, patch.next_h + i * pitch_);
  }

  template <Cell cell, bool Backward>
  [[gnu::flatten]] void apply(const Frame& frame, const Patch patch) const {
    using Sweep = formulas::Sweep<cell, Backward, T>;
    const Sweep sweep{frame.at<T>(step_.inputs[Input::Given]), frame.at<T>(step_.results[Result::Out]),
                      frame.at<T>(step_.results[Result::Extra]),
                      frame.at<T>(Backward ? step_.inputs[Input::Kept] : step_.results[Result::Kept]),
                      layer_.units};
    for (int64_t i = 0; i < patch.rows; ++i) {
      T* const sums = patch.sums + i * Sweep::kGates * kMaxBand;
      // A loop for each gate is short enough for the processor to overlap several of its long formulas.
      unrolled<Backward ? 0 : plain_gates_of(cell)>([&](int gate) {
        const T* x = sweep.given + ((patch.row + i) * Sweep::kGates + gate) * sweep.units + patch.unit;
        T* r = sums + gate * kMaxBand;
        for (int64_t j = 0; j < patch.units; j += kLanes<T>)
          store(r + j, formulas::open_gate(gate, load(x + j) + load(r + j)));
      });
      for (int64_t j = 0, at = i * pitch_; j < patch.units; j += kLanes<T>, at += kLanes<T>) {
        const FirstLanes<T> io{static_cast<int>(std::min<int64_t>(kLanes<T>, patch.units - j))};
        formulas::CellState<Vec<T>> state{load(patch.h + at), load(patch.c + at)};
        Vec<T> fetched[Sweep::kFetched], terms[Sweep::kGates];
        unrolled<Backward ? 0 : Sweep::kGates>(
            [&](int gate) { terms[gate] = load(sums + gate * kMaxBand + j); });
        sweep.fetch(io, patch.row + i, patch.unit + j, fetched);
        sweep.apply(io, patch.row + i, patch.unit + j, fetched, terms, state);
        store(patch.next_h + at, state.h);
        if constexpr (cell == Cell::Lstm) store(patch.c + at, state.c);
      }
    }
  }

  const RoutineStep& step_;
  const RecurrenceAttributes layer_;
  const int64_t gates_, blocks_, pitch_;
  /// For `Panel`. The other rows are those of the sums, or in the backward pass those of `out`.
  const std::vector<int64_t> depths_, state_rows_, other_rows_;
  bool divides_units_;
  int threads_;
  int64_t groups_, bands_;
  void (Recurrence::*apply_)(const Frame&, Patch) const;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Recurrence>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Recurrence<float>>(step, threads);
  return std::make_unique<Recurrence<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
