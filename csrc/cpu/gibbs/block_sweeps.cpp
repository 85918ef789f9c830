// Block Gibbs sampling of a stack of layers.
//
// Each chain keeps the input that each layer has from each of its neighbours. A turn brings those inputs up
// to date from the units that changed, a panel of columns at a time, and then draws its layers, a chain at a
// time. Chains go through all their turns in groups. Either each thread has a group to itself, or all
// threads share the phases of one.
#include <array>
#include <vector>

#include "cpu/gibbs/chain.h"
#include "cpu/gibbs/sparse.h"
#include "cpu/steps/routines.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

template <class T>
class BlockSweeps final : public Kernel {
 public:
  BlockSweeps(const GibbsStep& step, int threads) : step_(step) {
    for (const GibbsLayer& layer : step.layers) {
      units_.push_back(rows_of<T>(layer.unit));
      longest_ = std::max(longest_, pitch_of<T>(layer.size));
    }
    divide_work(threads);
    Carver shared, group, spare;
    links_in(shared, nullptr);
    layers_in(group);
    spare.take<T>(kSpareRows * longest_);
    packed_bytes_ = shared.bytes();
    group_bytes_ = group.bytes() + (group_threads_ > 1) * kThreadGapBytes;
    spare_bytes_ = spare.bytes() + kSpareGapBytes;
  }

  int64_t workspace_bytes() const override {
    return packed_bytes_ + group_threads_ * (group_bytes_ + phase_threads_ * spare_bytes_);
  }

  void run(const Frame& frame) const override {
    Carver shared(frame.workspace);
    const Links links = links_in(shared, &frame);
    for (int l = 0; l < step_.layer_count; ++l)
      for (const RightFactor<T>& link : links[l])
        if (link.packed)
          parallel_for(useful_threads(group_threads_ * phase_threads_, link.packed_size() / 2), link.panels(),
                       [&](int64_t panel, int) { link.pack_panel(panel); });

    const auto run_group = [&](int64_t index, int thread) {
      std::byte* memory =
          frame.workspace + packed_bytes_ + thread * (group_bytes_ + phase_threads_ * spare_bytes_);
      Carver carver(memory);
      sweep({frame, links, layers_in(carver), share(step_.chains, groups_, index), memory + group_bytes_});
    };
    parallel_for(group_threads_, groups_, run_group);
  }

 private:
  /// Each thread has rows for a layer's fields, its draws, and its fields at annealing's earlier stage.
  static constexpr int64_t kSpareRows = 3, kSpareGapBytes = 8192;
  static constexpr int64_t kFewChains = 32, kTinyWeights = 2048;

  /// A layer of a group of chains.
  struct Layer {
    int64_t pitch;
    T* states;
    LeftFactor<T> news;  ///< The states, as their neighbours' products read them.
    T* inputs[2];        ///< From each side.
    T* tile_sums;        ///< Null, or the input from below, tile by tile. See `sums_by_tile`.
  };
  using Layers = SmallVector<Layer, 4>;
  /// For each layer, the weights that lead to it from each side.
  using Links = SmallVector<std::array<RightFactor<T>, 2>, 4>;

  struct Group {
    const Frame& frame;
    const Links& links;
    Layers layers;
    Range chains;
    std::byte* spare;
  };

  void divide_work(int threads) {
    const int64_t chains = step_.chains, weights = step_.weight_count(), bytes = weights * sizeof(T);
    const int64_t turn_cycles = 100 + (weights / 4 + 16 * step_.unit_count()) / kLanes<T>;
    // A thread with a group of its own never waits for another, but it reads all the weights in each turn.
    const int64_t chains_to_repay = bytes <= 256 << 10                     ? 1
                                    : bytes <= 16 << 20 && step_.turns > 2 ? 12
                                                                           : kSparseRows;
    if (chains >= chains_to_repay * threads || bytes <= 32 << 10)
      group_threads_ = useful_threads(std::min<int64_t>(threads, chains),
                                      std::min<double>(1e9, 1.0 * chains * step_.turns * turn_cycles));
    else
      phase_threads_ = useful_threads(threads, std::min(chains, kSparseRows) * turn_cycles);
    groups_ = std::min(chains, round_up(ceil_div(chains, kSparseRows), group_threads_));
  }

  /// Without a frame, it only measures.
  Links links_in(Carver& carver, const Frame* frame) const {
    Links links(step_.layer_count);
    for (int l = 0; l < step_.layer_count; ++l) {
      for (int side = 0; side < 2; ++side) {
        const int from = neighbour(l, side);
        if (!step_.feeds(from, l)) continue;
        const int64_t rows = step_.layers[from].size, columns = step_.layers[l].size;
        const T* weights = frame ? frame->at<T>(step_.layers[std::min(from, l)].weights) : nullptr;
        RightFactor<T>& link = links[l][side];
        link = {weights, rows, columns, side ? 1 : columns, side ? rows : 1};
        const int64_t uses = step_.layers[from].frozen ? 1 : step_.turns_of(l);
        if (uses * groups_ > 1) link.packed = carver.take<T>(link.packed_size());
      }
    }
    return links;
  }

  SparseUse use_of(int64_t size) const {
    if (size <= kSparseDepth / 2 && step_.weight_count() <= kTinyWeights) return SparseUse::Tiny;
    return step_.chains > kFewChains ? SparseUse::Tables : SparseUse::Lists;
  }

  Layers layers_in(Carver& carver) const {
    const int64_t rows = ceil_div(step_.chains, groups_);
    Layers layers;
    for (int l = 0; l < step_.layer_count; ++l) {
      const int64_t size = step_.layers[l].size, pitch = pitch_of<T>(size);
      layers.push_back(
          {pitch, carver.take<T>(rows * pitch), {carver, rows, size, use_of(size)}, {}, nullptr});
      if (sums_by_tile(l)) layers[l].tile_sums = carver.take<T>(layers[l - 1].news.tiles() * rows * pitch);
      for (int side = 0; side < 2; ++side)
        if (step_.feeds(neighbour(l, side), l)) layers[l].inputs[side] = carver.take<T>(rows * pitch);
    }
    return layers;
  }

  /// With few chains and weights that are used once, the cost lies in fetching the weights. Threads then
  /// divide them by rows, as the gradient and the update do, so that each finds its part in its own cache.
  bool sums_by_tile(int l) const {
    return step_.feeds(l - 1, l) && step_.turns_of(l) == 1 && phase_threads_ > 1 &&
           step_.chains <= kFewChains && step_.layers[l - 1].size >= 2 * phase_threads_ * kSparseDepth;
  }

  bool is_drawn(int l, int64_t turn) const { return !step_.layers[l].frozen && step_.is_turn_of(l, turn); }

  void sweep(const Group& group) const {
    const int64_t rows = group.chains.size();
    const int64_t tasks = phase_threads_ > 1 ? std::min<int64_t>(rows, 4 * phase_threads_) : 1;
    const auto for_each_chain = [&](const auto& body) {
      parallel_for(phase_threads_, tasks, [&](int64_t task, int thread) {
        const Range some = share(rows, tasks, task);
        for (int64_t row = some.begin; row < some.end; ++row)
          body(Chain<T>{step_, group.frame, group.chains.begin + row}, row,
               reinterpret_cast<T*>(group.spare + thread * spare_bytes_));
      });
    };
    for_each_chain([&](const Chain<T>& chain, int64_t row, T*) { start(group, chain, row); });
    for (int64_t turn = 0; turn < step_.turns; ++turn) {
      check_interrupt();
      for (int l = 0; l < step_.layer_count; ++l)
        for (int side = 0; side < 2 && is_drawn(l, turn); ++side) update_inputs(group, l, side, turn);
      for_each_chain(
          [&](const Chain<T>& chain, int64_t row, T* spare) { take_turn(group, chain, row, turn, spare); });
    }
  }

  void start(const Group& group, const Chain<T>& chain, int64_t row) const {
    chain.tally() = 0;
    for (int l = 0; l < step_.layer_count; ++l) {
      const GibbsLayer& layer = step_.layers[l];
      if (layer.state == kNoSlot) continue;
      T* state = group.layers[l].states + row * group.layers[l].pitch;
      std::copy_n(chain.row(layer.state, layer.size), layer.size, state);
      clear_padding(state, layer.size);
      if (!is_drawn(l, 0)) group.layers[l].news.set(row, state);
    }
  }

  void update_inputs(const Group& group, int l, int side, int64_t turn) const {
    const int from = neighbour(l, side);
    if (!step_.feeds(from, l) || (step_.layers[from].frozen && turn > 1)) return;
    const RightFactor<T>& link = group.links[l][side];
    const LeftFactor<T>& news = group.layers[from].news;
    const Layer& layer = group.layers[l];
    const int64_t rows = group.chains.size();
    if (side == 0 && layer.tile_sums)
      return parallel_for(phase_threads_, news.tiles(), [&](int64_t tile, int) {
        for (int64_t panel = 0; panel < link.panels(); ++panel)
          news.multiply({0, rows}, {tile, tile + 1}, link, panel, layer.tile_sums + tile * rows * layer.pitch,
                        layer.pitch);
      });
    const int64_t slices =
        phase_threads_ > 1 ? std::min(ceil_div(2 * phase_threads_, link.panels()), ceil_div(rows, 8)) : 1;
    parallel_for(phase_threads_, link.panels() * slices, [&](int64_t task, int) {
      news.multiply(share(rows, slices, task % slices), {0, news.tiles()}, link, task / slices,
                    layer.inputs[side], layer.pitch);
    });
  }

  void add_tile_sums(const Group& group, int l, int64_t row) const {
    const Layer& layer = group.layers[l];
    const int64_t tiles = group.layers[l - 1].news.tiles(), step = group.chains.size() * layer.pitch;
    for (int64_t i = row * layer.pitch, end = i + step_.layers[l].size; i < end; i += kLanes<T>) {
      Vec<T> sum = load(layer.tile_sums + i);
      for (int64_t tile = 1; tile < tiles; ++tile) sum += load(layer.tile_sums + tile * step + i);
      store(layer.inputs[0] + i, sum);
    }
  }

  void take_turn(const Group& group, const Chain<T>& chain, int64_t row, int64_t turn, T* spare) const {
    const bool weighs = step_.weighs(turn), measures = step_.measures(turn);
    for (int l = 0; l < step_.layer_count; ++l) {
      const bool drawn = is_drawn(l, turn);
      if (!drawn && !weighs && !measures) continue;
      const Layer& layer = group.layers[l];
      const auto row_of = [&](T* rows) { return rows ? rows + row * layer.pitch : nullptr; };
      const Influences<T> influences(chain, step_.layers[l], units_[l].quadratic, row_of(layer.inputs[0]),
                                     row_of(layer.inputs[1]));
      if (drawn && layer.tile_sums) add_tile_sums(group, l, row);
      if (drawn) draw(layer, l, chain, row, influences, turn, spare);
      if (measures) chain.tally() += influences.harmony(row_of(layer.states), drawn);
      if (weighs && !drawn)
        chain.tally() += (double(chain.beta(turn / 2 + 1)) - chain.beta(turn / 2)) *
                         influences.harmony(row_of(layer.states), 0);
    }
  }

  void draw(const Layer& layer, int l, const Chain<T>& chain, int64_t row, const Influences<T>& influences,
            int64_t turn, T* spare) const {
    const GibbsLayer& slots = step_.layers[l];
    const UnitRows<T>& units = units_[l];
    const int64_t size = slots.size;
    T *const fields = spare, *const drawn = spare + longest_, *const state = layer.states + row * layer.pitch;
    const typename UnitRows<T>::Row unit_row{size, step_.categories, fields, drawn};
    const formulas::Tempering<T> tempering = influences.tempering(chain.beta(turn / 2 + 1));
    influences.fields(tempering, 0, size, fields);

    if (step_.tally == Tally::LogPartition) chain.tally() += units.log_partition(unit_row, nullptr);
    if (step_.weighs(turn)) {
      T* earlier = spare + 2 * longest_;
      influences.fields(influences.tempering(chain.beta(turn / 2)), 0, size, earlier);
      chain.tally() += units.log_partition(unit_row, earlier);
    }

    const auto finish_row = [&] {
      if (tempering.spread != 1)
        for (int64_t i = 0; i < size; ++i) drawn[i] *= tempering.spread;
      if (const bool* __restrict clamp = influences.clamp)
        for (int64_t i = 0; i < size; ++i) drawn[i] = select(clamp[i], state[i], drawn[i]);
      clear_padding(drawn, size);
    };
    const bool is_last = step_.is_last(turn);
    const bool is_read = turn + 1 < step_.turns || step_.tally == Tally::Harmony;
    if (step_.mean_field || (is_last && slots.mean != kNoSlot)) {
      units.mean(unit_row);
      finish_row();
      if (is_last) chain.give(slots.mean, drawn, size);
    }
    if (!step_.mean_field && (is_read || slots.new_state != kNoSlot)) {
      units.draw(unit_row, chain.noise(turn), slots.first_unit);
      finish_row();
    }
    if (is_last) chain.give(slots.new_state, drawn, size);
    if (!is_read) return;
    // After turn 0 the neighbours have no inputs yet. Turn 1 follows the sum of the given states.
    const bool anew = turn / 2 % formulas::kSweepsBetweenSums == 0 && turn != 1;
    layer.news.set(row, drawn, anew ? nullptr : state);
    for (int64_t i = 0; i < size; i += kLanes<T>) store(state + i, opaque(load(drawn + i)));
  }

  /// Reads both of its operands, so that a loop over it is vectorized.
  FUSELET_INLINE static T select(uint8_t condition, T a, T b) { return condition ? a : b; }

  GibbsStep step_;
  std::vector<UnitRows<T>> units_;
  int group_threads_ = 1, phase_threads_ = 1;  ///< One of them is 1.
  int64_t groups_, longest_ = 0, packed_bytes_, group_bytes_, spare_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(RoutineTag<Routine::Gibbs>, const RoutineStep& routine, int threads) {
  const GibbsStep step(routine);
  if (step.is_single_site()) return make_single_site_kernel(step, threads);
  if (step.dtype == DType::Float64) return std::make_unique<BlockSweeps<double>>(step, threads);
  return std::make_unique<BlockSweeps<float>>(step, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
