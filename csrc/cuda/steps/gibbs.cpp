// A stack of layers is sampled in one of two ways. Where the weights are small and few units change, each
// chain has a block that takes it through all its turns. Otherwise a turn is a dense product for each input,
// and a draw.
#include "graph/routines/gibbs.h"

#include <array>

#include "cuda/kernels/gibbs_words.h"
#include "cuda/steps/inner_product.h"
#include "cuda/steps/routines.h"

namespace fl::cuda {
namespace {

constexpr const char* kChainHeader = "cuda/kernels/gibbs_chain.cuh";
constexpr const char* kSitesHeader = "cuda/kernels/gibbs_sites.cuh";
constexpr int64_t kSmallLayer = 32;

auto words_of(const LayerWords<Operand>& layer) {
  return std::bit_cast<std::array<Operand, sizeof layer / sizeof(Operand)>>(layer);
}

class GibbsLowering {
 public:
  GibbsLowering(const RoutineStep& routine, Commands& commands)
      : routine_(routine), step_(routine), commands_(commands), element_(size_of(step_.dtype)) {
    for (int l = 0; l < step_.layer_count; ++l) {
      const GibbsLayer& layer = step_.layers[l];
      const Operand none = integer(-1), null = integer(0);
      table_.push_back({integer(std::bit_cast<int64_t>(LayerAttributes(layer))),
                        integer(layer.first_unit),
                        slot(layer.bias),
                        slot(layer.base),
                        slot(layer.state),
                        slot(layer.clamp),
                        slot(layer.new_state),
                        slot(layer.mean),
                        {null, null},
                        {none, none},
                        integer(pitch(l)),
                        {none, none, {none, none}, {none, none}, none, none}});
      longest_ = std::max(longest_, round_up(size(l), kListStep));
      for (int side = 0; side < 2; ++side)
        if (const int from = neighbour(l, side); step_.feeds(from, l))
          links_.push_back({from, l, side, step_.layers[std::min(from, l)].weights});
    }
  }

  void run() {
    if (step_.is_single_site()) return launch_sites();
    if (links_.empty() || is_deep() || !chains_are_faster() || !launch_chains()) launch_turns();
  }

 private:
  /// The weights that lead from a layer to its neighbour.
  struct Link {
    int from, to, side;
    SlotId weights;
  };

  int64_t size(int layer) const { return step_.layers[layer].size; }
  int64_t pitch(int layer) const { return round_up(size(layer), 16 / element_); }
  int64_t alignment(SlotId id) const {
    return id == kNoSlot ? kBufferAlignment : commands_.plan.slots[id].alignment;
  }
  int64_t uses(const Link& link) const {
    return step_.layers[link.from].frozen ? 1 : step_.turns_of(link.to);
  }
  bool is_deep() const { return step_.layer_count > kFewLayers; }
  /// There are few choices, since each is a kernel of its own.
  int threads() const { return longest_ <= kSmallLayer ? 32 : longest_ <= 256 ? 256 : 1024; }

  /// Compares estimates of their cycles.
  bool chains_are_faster() const {
    constexpr double kBytesFromL2InACycle = 48, kLevel2Bytes = 16 << 20, kMultiplyAddsInACycle = 80;
    constexpr double kCyclesOfATurn = 2000, kCyclesOfLaunches = 12000;
    const int multiprocessors = commands_.device.multiprocessors;
    double chain = 0, dense = 0;
    for (const Link& link : links_) {
      const bool discrete =
          with_unit(step_.layers[link.from].unit, []<class Kind>() { return Kind::kDiscrete; });
      const double weights = 1.0 * size(link.from) * size(link.to);
      const double changing = !discrete || step_.mean_field ? uses(link) : 0.5 + 0.25 * (uses(link) - 1);
      chain += changing * weights * element_ / kBytesFromL2InACycle +
               uses(link) * kCyclesOfATurn * threads() / 1024;
      dense += uses(link) *
               (kCyclesOfLaunches + step_.chains * weights / (multiprocessors * kMultiplyAddsInACycle));
    }
    return step_.weight_count() * element_ <= kLevel2Bytes &&
           chain * ceil_div(step_.chains, multiprocessors) < dense;
  }

  /// Every kernel starts with the same operands.
  std::vector<Operand> operands() {
    std::vector<Operand> words;
    for (const LayerWords<Operand>& layer : table_)
      for (Operand word : words_of(layer)) words.push_back(word);
    return {integer(routine_.attributes[0]),
            integer(routine_.attributes[1]),
            integer(routine_.attributes[2]),
            slot(step_.betas),
            slot(step_.tallies),
            argument(step_.seed),
            argument(step_.counter),
            argument(step_.beta),
            commands_.table(words)};
  }

  /// Small models and deep ones share one kernel. See `AnyModel`.
  Kernel kernel(const char* header, const char* function, int threads) const {
    if (longest_ <= kSmallLayer || is_deep())
      return {header, instance(function, type_name(step_.dtype), threads, "AnyModel"), threads};
    std::string layers;
    for (int l = 0; l < step_.layer_count; ++l) {
      layers += text(l + 1 < step_.layer_count ? text("if (l == ", l, ") ") : "", "return {");
      for (int i = 0; Operand word : words_of(table_[l])) {
        layers += word.kind == Operand::Kind::Constant ? text(uint64_t(word.value), "ull,")
                                                       : text("words[", i, "].bits,");
        ++i;
      }
      layers += "};\n";
    }
    return {header, instance(function, type_name(step_.dtype), threads, "Model"), threads,
            text("struct Model {\nFUSELET_DEVICE static Word flags(Word) { return {", routine_.attributes[2],
                 "ull}; }\n",
                 "FUSELET_DEVICE static LayerWords<Word> layer(const LayerWords<Word>* table, int l) {\n",
                 "const Word* words = reinterpret_cast<const Word*>(table + l);\n", layers, "}\n};")};
  }

  void launch(Kernel kernel, int shared_bytes, std::vector<Operand> all,
              std::initializer_list<Operand> more) {
    all.insert(all.end(), more);
    commands_.launch(std::move(kernel), {step_.chains, 1, 1, shared_bytes}, std::move(all));
  }

  /// A copy with a row for each unit that the link leads from.
  Operand laid_out(const Link& link, int64_t row_pitch) {
    const Operand copy = commands_.workspace(size(link.from) * row_pitch * element_);
    commands_.launch({kChainHeader, instance("lay_out_weights", type_name(step_.dtype)), 256},
                     {ceil_div(size(link.from), 32) * ceil_div(row_pitch, 32)},
                     {slot(link.weights), copy, integer(size(link.from)), integer(size(link.to)),
                      integer(row_pitch), integer(link.side)});
    return copy;
  }

  /// Places the rows of working memory from `end` on, and returns where they end.
  int64_t place_rows(int64_t end, int64_t multiple, bool in_shared_memory) {
    const auto row = [&](int layer, bool wanted) {
      return integer(wanted ? std::exchange(end, end + round_up(size(layer), multiple)) : -1);
    };
    for (int l = 0; l < step_.layer_count; ++l) {
      const GibbsLayer& layer = step_.layers[l];
      auto& rows = table_[l].rows;
      rows.state = row(l, in_shared_memory || !layer.frozen);
      rows.spare = row(l, layer.unit == UnitKind::Categorical);
      rows.bias = row(l, in_shared_memory);
      rows.base = row(l, in_shared_memory && layer.base != kNoSlot);
    }
    for (const Link& link : links_) {
      table_[link.to].rows.inputs[link.side] = row(link.to, true);
      table_[link.to].rows.seen[link.side] = row(link.from, in_shared_memory);
    }
    return end;
  }

  /// Returns false if a chain does not fit in shared memory.
  bool launch_chains() {
    constexpr int64_t kStaticBytes = 8 << 10;
    const int64_t partials = std::max(longest_, threads() * 16 / element_);
    const int64_t bytes = place_rows(partials + 2 * longest_, 1, true) * element_;
    if (bytes + kStaticBytes > commands_.device.shared_bytes) return false;
    const Operand copies = commands_.workspace(0);

    for (const Link& link : links_) {
      const bool in_place =
          link.side == 0 && pitch(link.to) == size(link.to) && alignment(link.weights) % 16 == 0;
      if (in_place)
        table_[link.to].weights[link.side] = slot(link.weights);
      else
        table_[link.to].weights_copy[link.side] =
            integer((laid_out(link, pitch(link.to)).value - copies.value) / element_);
    }
    launch(kernel(kChainHeader, "gibbs_chain", threads()), bytes, operands(),
           {copies, integer(partials), integer(longest_)});
    return true;
  }

  void launch_turns() {
    const int64_t row_bytes = step_.chains * element_;
    const Operand memory = commands_.workspace(place_rows(0, kBufferAlignment / element_, false) * row_bytes);
    const auto matrix_at = [&](Operand row) {
      return Operand{memory.kind, memory.value + row.value * row_bytes};
    };
    std::vector<std::pair<InnerProduct, Operand>> products;
    for (const Link& link : links_) {
      // A library would otherwise be given a copy for each use, whenever the weights move.
      const bool copies = uses(link) > 2;
      const InnerProduct::Factor states{false, alignment(step_.layers[link.from].state)};
      const auto weights =
          copies ? InnerProduct::Factor() : InnerProduct::Factor{link.side == 1, alignment(link.weights)};
      products.emplace_back(
          InnerProduct(step_.dtype, step_.chains, size(link.to), size(link.from), states, weights, commands_),
          copies ? laid_out(link, size(link.to)) : slot(link.weights));
    }
    const std::vector<Operand> common = operands();
    const Kernel draw = kernel("cuda/kernels/gibbs_turn.cuh", "gibbs_turn", few_threads());
    for (int64_t turn = 0; turn < step_.turns; ++turn) {
      for (size_t i = 0; i < links_.size(); ++i) {
        const auto [from, to, side, weights] = links_[i];
        const GibbsLayer& source = step_.layers[from];
        if (!step_.is_turn_of(to, turn) || (source.frozen && turn > 1)) continue;
        products[i].first.add(
            source.frozen || turn == 0 ? slot(source.state) : matrix_at(table_[from].rows.state),
            products[i].second, matrix_at(table_[to].rows.inputs[side]), commands_);
      }
      launch(draw, 0, common, {memory, integer(turn)});
    }
  }

  /// Where chains are many, small blocks fill the device as well, with less waste.
  int few_threads() const {
    return step_.chains > 2 * commands_.device.multiprocessors ? std::min(threads(), 256) : threads();
  }

  void launch_sites() {
    launch({kSitesHeader, instance("gibbs_sites", type_name(step_.dtype)), std::min(threads(), 256)}, 0,
           operands(),
           {slot(step_.layers[0].weights), commands_.workspace(2 * step_.chains * size(0) * element_)});
  }

  const RoutineStep& routine_;
  const GibbsStep step_;
  Commands& commands_;
  const int64_t element_;
  int64_t longest_ = 0;
  std::vector<LayerWords<Operand>> table_;
  std::vector<Link> links_;
};

}  // namespace

void lower(RoutineTag<Routine::Gibbs>, const RoutineStep& step, Commands& commands) {
  GibbsLowering(step, commands).run();
}

void lower(RoutineTag<Routine::Exchange>, const RoutineStep& step, Commands& commands) {
  constexpr int kThreads = 32;
  const auto [ladders, rungs] = step.attributes_as<ExchangeAttributes>();
  commands.launch(
      {kSitesHeader, instance("exchange_rungs", type_name(step.dtype)), kThreads},
      {ceil_div(ladders, kThreads)},
      {slot(step.inputs[0]), slot(step.inputs[1]), slot(step.results[0]), slot(step.results[1]),
       integer(ladders), integer(rungs), argument(step.first_argument), argument(step.first_argument + 1)});
}

void lower(RoutineTag<Routine::Statistics>, const RoutineStep& routine, Commands& commands) {
  constexpr const char* kHeader = "cuda/kernels/statistics.cuh";
  constexpr int kWarps = 16;
  const StatisticsStep step(routine);
  const int64_t rows = step.rows[0] + step.rows[1], row_bytes = rows * size_of(step.dtype);
  const Operand x = commands.workspace(step.x_size * row_bytes),
                y = commands.workspace(step.y_size * row_bytes), gains = commands.workspace(2 * row_bytes);
  std::vector<Operand> operands;
  for (SlotId input : routine.inputs) operands.push_back(slot(input));
  operands.insert(operands.end(), {x, y, gains, integer(step.rows[0]), integer(step.x_size),
                                   integer(step.y_size), integer(step.x_moments)});
  commands.launch({kHeader, instance("center_rows", type_name(step.dtype)), 256}, {rows}, operands);
  commands.launch(
      {kHeader, instance("sum_columns", type_name(step.dtype), kWarps), 32 * kWarps},
      {ceil_div(std::max(step.x_size, step.y_size), 32), 2},
      {x, y, gains, slot(step.dx), slot(step.dy), integer(rows), integer(step.x_size), integer(step.y_size)});
  InnerProduct(step.dtype, step.x_size, step.y_size, rows, {true}, {}, commands)
      .add(x, y, slot(step.dw), commands);
}

}  // namespace fl::cuda
