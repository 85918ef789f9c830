#include "cpu/conv/row_major.h"

namespace fl::cpu::FUSELET_ISA {
namespace {

/// What both directions share. Weights lie in the order in which the products take them.
class Products {
 public:
  explicit Products(std::unique_ptr<Arrangement> arrangement)
      : owned_(std::move(arrangement)),
        a(*owned_),
        blocks(ceil_div(a.problem.source.channels, a.source_block)) {}

  Range channels_of(int64_t block) const {
    return block_of(a.problem.source.channels, a.source_block, block);
  }

  /// A stack's last square may reach past its planes.
  int64_t scratch_size() const {
    return target_start() +
           whole_lines<float>(a.target_block * a.target_step + kLanes<float> * kLanes<float>);
  }

  Job open(int64_t images, int64_t piece, int64_t unit, float* scratch) const {
    Job job{
        .images = images, .lists = scratch, .source = scratch + lists(), .target = scratch + target_start()};
    a.open(job, piece, unit);
    return job;
  }

  /// Calls `body(the target's channels)` for each block of them.
  template <class F>
  void for_each_target_block(const F& body) const {
    const int64_t channels = a.problem.target.channels;
    for (int64_t k = 0; k < channels; k += a.target_block)
      body(Range{k, std::min(k + a.target_block, channels)});
  }

  /// Moves `weights` on to those of the next product.
  PlaneProduct product(const Job& job, size_t phase, Range sources, Range targets, float*& weights) const {
    const int64_t depth = sources.size() * a.phases[phase].weights.size();
    return {job.source,
            a.phases[phase].offsets.data(),
            job.target,
            a.target_step,
            std::exchange(weights, weights + depth * targets.size() * a.weight_step),
            a.weight_step,
            job.places[phase],
            depth,
            targets.size()};
  }

  /// The distance between two groups' weights, if each has those of so many of the source's channels.
  int64_t group_step(int64_t channels) const {
    return a.weight_step > 1 ? 1 : channels * a.taps * a.problem.target.channels;
  }
  int64_t size_of(int64_t groups, int64_t channels) const {
    return groups * channels * a.taps * a.problem.target.channels;
  }

  /// Calls `body(position in the filter, position among the laid weights)` for a block of a group's.
  template <class F>
  void for_each_weight(int64_t group, Range channels, const F& body) const {
    const Correlation& problem = a.problem;
    const int64_t first = group % problem.groups * problem.group_weights, step = a.weight_step;
    int64_t laid = 0;
    for_each_target_block([&](Range targets) {
      for (const Arrangement::Taps& phase : a.phases)
        for (int64_t c = channels.begin; c < channels.end; ++c)
          for (int64_t tap : phase.weights)
            for (int64_t k = targets.begin; k < targets.end; ++k, laid += step)
              body(first + tap + c * problem.source.weight_stride + k * problem.target.weight_stride, laid);
    });
  }

 private:
  int64_t lists() const { return whole_lines<float>(ceil_div(a.list_bytes, sizeof(float))); }
  int64_t target_start() const { return lists() + whole_lines<float>(a.source_block * a.source_step); }

  std::unique_ptr<Arrangement> owned_;

 public:
  const Arrangement& a;
  const int64_t blocks;  ///< Of the source's channels.
};

class RowMajor final : public Convolution<float>, Products {
 public:
  explicit RowMajor(std::unique_ptr<Arrangement> arrangement) : Products(std::move(arrangement)) {
    const Correlation& problem = a.problem;
    pieces = a.pieces;
    prepare_tasks = pieces * blocks;
    prepared_size = size_of(a.groups_of(pieces - 1).end, problem.source.channels);
    form = problem.form(Layout::RowMajor, a.source_block * 2 + (a.weight_step > 1));
    scratch = scratch_size() + (blocks > 1) * Carry::size(a.vectors + a.phases.size() * kMostPlaneVectors,
                                                          problem.target.channels);
    cycles = a.cycles + problem.cycles_to_prepare((a.weight_step > 1 ? 5.0 : 2.0) * prepared_size,
                                                  prepared_size * sizeof(float));
  }

  int64_t units(int64_t images) const override { return a.units(images); }

  void prepare(const Operands<float>& operands, int64_t task) const override {
    const Range groups = a.groups_of(task / blocks), channels = channels_of(task % blocks);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      float* const to = weights_of(operands, group) + size_of(a.weight_step, channels.begin);
      for_each_weight(group, channels,
                      [&](int64_t weight, int64_t laid) { to[laid] = operands.weights[weight]; });
    }
  }

  void compute(const Operands<float>& operands, int64_t piece, int64_t unit, float* memory) const override {
    const Job job = open(operands.images, piece, unit, memory);
    for (int64_t item = job.items.begin; item < job.items.end; ++item) {
      float* weights = weights_of(operands, a.group_of(item));
      for (int64_t block = 0; block < blocks; ++block) {
        if (block % 16 == 15) check_interrupt();
        const Range sources = channels_of(block);
        Carry carry{memory + scratch_size(), block == 0, block + 1 == blocks};
        a.load_source(job, item, sources, operands.source);
        for_each_target_block([&](Range targets) {
          for (size_t phase = 0; phase < a.phases.size(); ++phase) {
            PlaneProduct p = product(job, phase, sources, targets, weights);
            if (job.is_direct) {
              p.target =
                  operands.target + (item * a.problem.target.channels + targets.begin) * a.target_plane;
              p.target_step = a.target_plane;
            }
            multiply(p, carry);
            if (blocks > 1) carry.sums += Carry::size(p.places.vectors, targets.size());
          }
          if (carry.is_last) a.store_target(job, item, targets, operands);
        });
      }
    }
  }

 private:
  float* weights_of(const Operands<float>& operands, int64_t group) const {
    return operands.prepared + group * group_step(a.problem.source.channels);
  }
};

/// A piece is one of the arrangement's, and a block of the source's channels.
class RowMajorGradient final : public WeightGradient<float>, Products {
 public:
  explicit RowMajorGradient(std::unique_ptr<Arrangement> arrangement) : Products(std::move(arrangement)) {
    pieces = a.pieces * blocks;
    sums_size = size_of(a.groups_of(0).size(), a.source_block);
    scratch = scratch_size();
    cycles = a.cycles + 3.0 * pieces * sums_size;
  }

  int64_t units(int64_t images) const override { return a.units(images); }

  void accumulate(const Operands<float>& operands, int64_t piece, int64_t unit, bool first, float* sums,
                  float* memory) const override {
    if (first) std::fill_n(sums, sums_size, 0.f);
    const Job job = open(operands.images, piece / blocks, unit, memory);
    const Range sources = channels_of(piece % blocks);
    for (int64_t item = job.items.begin; item < job.items.end; ++item) {
      float* weights = sums_of(sums, piece, a.group_of(item));
      a.load_source(job, item, sources, operands.source);
      for_each_target_block([&](Range targets) {
        a.load_target(job, item, targets, operands.target);
        add_weight_gradient(product(job, 0, sources, targets, weights));
      });
    }
  }

  void emit(int64_t piece, float* sums, float* weights) const override {
    const Range groups = a.groups_of(piece / blocks);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const float* const from = sums_of(sums, piece, group);
      const bool is_repeat = group >= a.problem.groups;
      for_each_weight(group, channels_of(piece % blocks), [&](int64_t weight, int64_t laid) {
        weights[weight] = is_repeat ? weights[weight] + from[laid] : from[laid];
      });
    }
  }

 private:
  float* sums_of(float* sums, int64_t piece, int64_t group) const {
    return sums + (group - a.groups_of(piece / blocks).begin) * group_step(a.source_block);
  }
};

template <class Algorithm>
std::unique_ptr<Algorithm> make_faster(const Correlation& problem, bool is_gradient, int threads) {
  std::unique_ptr<Algorithm> best;
  if (problem.phases.empty() || problem.taps() > kMostTapsInOneSum) return best;
  for (const auto make : {make_rows, make_stacks}) {
    auto arrangement = make(problem, is_gradient, threads);
    if (!arrangement) continue;
    auto other = std::make_unique<Algorithm>(std::move(arrangement));
    if (!best || other->cycles < best->cycles) best = std::move(other);
  }
  return best;
}

}  // namespace

Arrangement::Arrangement(const Correlation& problem, bool is_gradient, int64_t wanted_depth)
    : problem(problem),
      is_gradient(is_gradient),
      source_plane(volume(problem.source.size) / problem.source.size[0]),
      target_plane(volume(problem.target.size) / problem.target.size[0]),
      taps(problem.taps()),
      source_block(even_block(problem.source.channels, wanted_depth / taps)),
      target_block(even_block(problem.target.channels, is_gradient ? kMostGradientPlanes : kMostPlanes)) {}

double Arrangement::product_cycles(int64_t vectors, int64_t phase_taps, double load_cycles) const {
  const int64_t sources = problem.source.channels, targets = problem.target.channels;
  const double each = std::max(0.53, load_cycles / target_block + 0.2 * is_gradient * (target_block > 1));
  if (is_gradient) return targets * sources * phase_taps * (vectors * each * 1.1 + (weight_step > 1 ? 2 : 4));
  return targets * round_up(vectors, plane_vectors(target_block)) *
         (sources * phase_taps * each + 1.5 * ceil_div(sources, source_block));
}

int64_t items_in_task(double item_cycles, int64_t items, int64_t other_tasks, int threads) {
  constexpr double kTaskCycles = 40000;
  const int64_t most = threads == 1 ? items : items / ceil_div(4 * threads, other_tasks);
  return even_block(items, std::min<int64_t>(kTaskCycles / item_cycles, most));
}

void finish_plane(const Operands<float>& operands, int64_t first, int64_t count, int64_t channel) {
  const Ending<float>& ending = operands.ending;
  const float scale = ending.scale ? ending.scale[channel] : 1,
              bias = ending.bias ? ending.bias[channel] : -0.f;
  const Ending<float> rest{.addend = ending.addend, .relu = ending.relu, .ceiling = ending.ceiling};
  for (int64_t i = first; i < first + count; i += kLanes<float>) {
    const int lanes = std::min<int64_t>(kLanes<float>, first + count - i);
    float* const at = operands.target + i;
    Tile<float, 1, 1> pixels{{{(lanes == kLanes<float> ? load(at) : load_first(at, lanes)) * scale + bias}}};
    rest.apply(pixels, 0, [&](int) { return i; });
    store_lanes(at, pixels.sums[0][0], lanes);
  }
}

std::unique_ptr<Convolution<float>> make_row_major(const Correlation& problem, int threads) {
  std::unique_ptr<Convolution<float>> best = make_faster<RowMajor>(problem, false, threads);
  if (best) keep_faster(best, make_sliding(problem, threads));
  return best;
}

std::unique_ptr<WeightGradient<float>> make_row_major_gradient(const Correlation& forward, int threads) {
  return make_faster<RowMajorGradient>(forward, true, threads);
}

}  // namespace fl::cpu::FUSELET_ISA
