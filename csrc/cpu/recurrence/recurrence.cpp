// A recurrent layer's pass over all times. At each turn, a strip of a few sequences multiplies its state by
// one band of the weight, and then takes the sums through the cell's formula while they are in cache. All
// that the formula reads and writes is prefetched during the product.
#include "cpu/matmul/product.h"
#include "cpu/recurrence/cells.h"
#include "cpu/steps/routines.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

using Input = RecurrenceAttributes::Input;
using Result = RecurrenceAttributes::Result;

template <class T>
class Recurrence final : public Kernel {
 public:
  Recurrence(const RoutineStep& step, int threads)
      : step_(step),
        layer_(step.attributes_as<RecurrenceAttributes>()),
        split_(layer_, threads),
        bands_(layer_, split_),
        gates_(gates_of(layer_.cell)),
        depth_(layer_.backward ? gates_ * layer_.units : layer_.units),
        pitch_(round_up(layer_.units, kLine) + kLine),
        no_bias_(gates_ * layer_.units + kLanes<T>),
        apply_(with_cell(layer_.cell, [&]<Cell cell>() {
          return layer_.backward ? &apply_cell<cell, true, T> : &apply_cell<cell, false, T>;
        })) {}

  // The workspace has the states, each thread's sums, and the packed weights.
  int64_t workspace_bytes() const override {
    return (sums_offset(split_.threads) + bands_.packed_size(depth_) + bands_.packed_size(layer_.features)) *
           sizeof(T);
  }

  void run(const Frame& frame) const override {
    const Pass pass = prepare(frame);
    // The gradient of the first h takes one more product.
    const int64_t turns = layer_.times + (layer_.backward && step_.results[Result::H] != kNoSlot);
    if (!split_.meets) {
      return parallel_for(split_.threads, split_.groups, [&](int64_t index, int part) {
        const Group group = group_at(frame, index, part);
        begin(frame, group);
        for (int64_t turn = 0; turn < turns; ++turn) take_turn(pass, turn, group, bands_.share(0), part);
        finish(frame, group);
      });
    }
    for (int64_t index = 0; index < split_.groups; ++index) begin(frame, group_at(frame, index, index));
    for (int64_t turn = 0; turn < turns; ++turn)
      parallel(split_.threads, [&](int part) {
        const int64_t index = part % split_.groups;
        take_turn(pass, turn, group_at(frame, index, index), bands_.share(part / split_.groups), part);
      });
    for (int64_t index = 0; index < split_.groups; ++index) finish(frame, group_at(frame, index, index));
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(T), kStripRows = 6 * kTileVectors;

  struct Pass {
    const Frame& frame;
    SweptArrays<T> arrays;
    PackedWeight<T> weight, projection;
    const T *bias, *projection_bias;
  };

  /// Some sequences and their states. The forward pass reads all of h while it writes the next, so it
  /// alternates between two copies.
  struct Group {
    Range sequences;
    T *h[2], *c;
  };

  int64_t state_size() const { return ceil_div(layer_.batch, split_.groups) * pitch_; }
  int64_t sums_size() const { return kStripRows * gates_ * split_.band_units; }
  int64_t states_offset(int64_t room) const { return room * (3 * state_size() + kThreadGap<T>); }
  int64_t sums_offset(int part) const {
    return states_offset(split_.meets ? split_.groups : split_.threads) +
           part * (2 * sums_size() + kThreadGap<T>);
  }
  static T* workspace(const Frame& frame) { return reinterpret_cast<T*>(frame.workspace); }

  Group group_at(const Frame& frame, int64_t index, int64_t room) const {
    T* const h = workspace(frame) + states_offset(room);
    return {share(layer_.batch, split_.groups, index),
            {h, layer_.backward ? h : h + state_size()},
            h + 2 * state_size()};
  }

  Pass prepare(const Frame& frame) const {
    const auto &inputs = step_.inputs, &results = step_.results;
    const auto bias = [&](SlotId slot) { return slot == kNoSlot ? no_bias_.data() : frame.at<T>(slot); };
    T* const room = workspace(frame) + sums_offset(split_.threads);
    const bool projects = layer_.features > 0;
    return {frame,
            {frame.at<T>(inputs[Input::Given]), frame.at<T>(results[Result::Out]),
             frame.at<T>(results[Result::Extra]),
             frame.at<T>(layer_.backward ? inputs[Input::Kept] : results[Result::Kept]), layer_.units},
            bands_.packed(frame, inputs[Input::Weight], depth_, room),
            projects ? bands_.packed(frame, inputs[Input::Projection], layer_.features,
                                     room + bands_.packed_size(depth_))
                     : PackedWeight<T>{},
            bias(inputs[Input::Bias]),
            bias(projects ? inputs[Input::ProjectionBias] : kNoSlot)};
  }

  void begin(const Frame& frame, const Group& group) const {
    for (const auto& [input, to] : {std::pair{Input::H, group.h[0]}, {Input::C, group.c}}) {
      std::fill_n(to, state_size(), 0);
      if (const T* from = frame.at<T>(step_.inputs[input]))
        for (int64_t i = 0; i < group.sequences.size(); ++i)
          std::copy_n(from + (group.sequences.begin + i) * layer_.units, layer_.units, to + i * pitch_);
    }
  }

  void finish(const Frame& frame, const Group& group) const {
    for (const auto& [result, from] : {std::pair{Result::H, group.h[layer_.times % 2]}, {Result::C, group.c}})
      if (T* to = frame.at<T>(step_.results[result]))
        for (int64_t i = 0; i < group.sequences.size(); ++i)
          std::copy_n(from + i * pitch_, layer_.units, to + (group.sequences.begin + i) * layer_.units);
  }

  /// The rows of those of `sequences` that are running at a turn.
  Range rows_at(const Frame& frame, int64_t turn, Range sequences) const {
    if (turn < 0 || turn == layer_.times) return {0, 0};
    const formulas::Timeline<int64_t> timeline{frame.at<int64_t>(step_.inputs[Input::Starts]), layer_.batch};
    const int64_t time = layer_.time_at(turn), first = timeline.first_row(time) + sequences.begin;
    return {first, first + std::clamp<int64_t>(timeline.rows(time) - sequences.begin, 0, sequences.size())};
  }

  void take_turn(const Pass& pass, int64_t turn, const Group& group, std::span<const Band> bands,
                 int part) const {
    const Frame& frame = pass.frame;
    const Range now = rows_at(frame, turn, group.sequences);
    const Range before = layer_.backward ? rows_at(frame, turn - 1, group.sequences) : now;
    T *const h = group.h[turn % 2], *const next_h = group.h[1 - turn % 2];
    const int64_t count = std::ssize(bands), busy = std::max(now.size(), before.size());
    for (int64_t index = 0; index < count; ++index) {
      if (busy * depth_ > 1024 || turn % 16 == 15) check_interrupt();
      // Turns run through the bands in opposite directions, so each starts on what is still in cache.
      const Band& band = bands[turn % 2 ? count - 1 - index : index];
      const int64_t strips = ceil_div(busy, kStripRows);
      for (int64_t number = 0; number < strips; ++number) {
        const Range own = share(busy, strips, number);
        const int64_t first = own.begin, rows = own.size();
        const auto within = [&](Range all) { return std::clamp<int64_t>(all.size() - first, 0, rows); };
        const int64_t at = first * pitch_ + band.unit;
        Strip<T> strip{.band = band,
                       .row = now.begin + first,
                       .rows = within(now),
                       .h = h + at,
                       .next_h = next_h + at,
                       .c = group.c + at,
                       .state_step = pitch_,
                       .sums = workspace(frame) + sums_offset(part),
                       .bias = pass.bias + band.unit};
        Prefetcher ahead;
        queue_arrays(pass.arrays, strip, ahead);
        if (layer_.backward)
          add_state_gradient(pass, strip, before.begin + first, within(before), ahead);
        else
          find_terms(pass, strip, turn > 0 || step_.inputs[Input::H] != kNoSlot, ahead);
        apply_(pass.arrays, strip);
      }
      for (int64_t i = now.size(); i < group.sequences.size() && h != next_h; ++i)
        std::copy_n(h + i * pitch_ + band.unit, band.units, next_h + i * pitch_ + band.unit);
    }
  }

  /// Of dense rows with a band of a weight.
  static Product<T> product(const T* a, int64_t a_step, int64_t rows, const PackedWeight<T>& weight,
                            const Band& band, T* c) {
    return {a, a_step,       1,    weight.of(band), kTileColumns<T>, weight.panel_step(),
            c, band.columns, rows, band.columns,    weight.depth};
  }

  void find_terms(const Pass& pass, Strip<T>& strip, bool has_state, Prefetcher& ahead) const {
    const Band& band = strip.band;
    const int64_t features = layer_.features, units = layer_.units;
    if (has_state)
      multiply(product(strip.h - band.unit, pitch_, strip.rows, pass.weight, band, strip.sums), ahead);
    else
      std::fill_n(strip.sums, strip.rows * band.columns, 0);
    const T* const bias = pass.projection_bias + band.unit;
    if (features == 0) {
      strip.input = {pass.arrays.given + strip.row * gates_ * units + band.unit, bias, gates_ * units, units};
      return;
    }
    T* const terms = strip.sums + sums_size();
    multiply(
        product(pass.arrays.given + strip.row * features, features, strip.rows, pass.projection, band, terms),
        ahead);
    strip.input = {terms, bias, band.columns, band.width};
  }

  /// From the gradients of the terms, which the last turn wrote to `rows` rows.
  void add_state_gradient(const Pass& pass, const Strip<T>& strip, int64_t row, int64_t rows,
                          Prefetcher& ahead) const {
    Product<T> sum = product(pass.arrays.out + row * depth_, depth_, rows, pass.weight, strip.band, strip.h);
    sum.c_row_step = pitch_, sum.accumulate = true;
    multiply(sum, ahead);
  }

  void queue_arrays(const SweptArrays<T>& arrays, const Strip<T>& strip, Prefetcher& ahead) const {
    const auto add = [&](const T* array, int64_t per_row, bool written) {
      if (array)
        ahead.add(array + strip.row * per_row * layer_.units + strip.band.unit, strip.rows * per_row,
                  strip.band.units, layer_.units, written);
    };
    if (layer_.features > 0)
      ahead.add(arrays.given + strip.row * layer_.features, 1, strip.rows * layer_.features);
    else
      add(arrays.given, layer_.backward ? 1 : gates_, false);
    add(arrays.kept, kept_by(layer_.cell), !layer_.backward);
    for (const T* result : {arrays.out, arrays.extra}) add(result, layer_.backward ? gates_ : 1, true);
  }

  const RoutineStep& step_;
  const RecurrenceAttributes layer_;
  const RecurrenceSplit<T> split_;
  const Bands<T> bands_;
  const int64_t gates_, depth_;
  const int64_t pitch_;  ///< Between the rows of a state.
  const std::vector<T> no_bias_;
  void (*const apply_)(const SweptArrays<T>&, const Strip<T>&);
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Recurrence>, const RoutineStep& step, int threads) {
  if (step.dtype == DType::Float32) return std::make_unique<Recurrence<float>>(step, threads);
  return std::make_unique<Recurrence<double>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
