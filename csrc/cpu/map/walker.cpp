#include "cpu/map/walker.h"

#include <cstring>

#include "cpu/elements.h"

namespace fl::cpu {
namespace {

constexpr int64_t kTilesBetweenInterruptChecks = 64;

int64_t estimate_cycles(const Program& program, const Loop& loop, const Tiling& tiling) {
  constexpr int64_t kSetupCycles = 400, kLanes = 8;
  int64_t for_each_vector = 0;
  for (const Instruction& instruction : program.code)
    for_each_vector += (instruction.opcode == Opcode::Load ? 2 : cost_of(instruction.opcode)) *
                       (size_of(instruction.dtype) == 8 ? 3 : 1);
  for (const Operand& operand : tiling.operands)
    for_each_vector += operand.placement >= Placement::Staged ? 3 : 1;
  return kSetupCycles + element_count(loop.extents) / kLanes * for_each_vector;
}

/// The side of the tile that has a total for each index. Null if the whole tile has one.
const Side* side_of_totals(const Tiling& tiling) {
  return tiling.keeps(tiling.columns) ? &tiling.columns : tiling.keeps(tiling.rows) ? &tiling.rows : nullptr;
}

int64_t totals_in_band(const Tiling& tiling) {
  const Side* side = side_of_totals(tiling);
  return side ? tiling.length(*side) : 1;
}

Shape steps_in_dense_tile(const Tiling& tiling, int64_t size) {
  Shape steps(tiling.extents.size(), 0);
  for (const Side* side : {&tiling.columns, &tiling.rows})
    for (size_t i = side->axes.size(); i-- > 0; size *= tiling.tile[side->axes[i]])
      steps[side->axes[i]] = size;
  return steps;
}

std::vector<Mover> make_movers(const Program& program, const Tiling& tiling, size_t inputs, bool streams) {
  const std::vector<Operand>& operands = tiling.operands;
  if (only_copies(program))
    return {Mover(tiling, operands[0].size, operands[1].steps, operands[0].steps, streams)};
  // Its rows are counted along one axis, which is always cut.
  Tiling period = tiling;
  for (int64_t axis : tiling.rows.axes) period.tile[axis] = 1;
  period.tile[tiling.rows.first()] = tiling.period_rows;
  period.extents[tiling.rows.first()] = tiling.period_rows + 1;
  std::vector<Mover> movers(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [slot, size, steps, placement] = operands[i];
    const Shape dense = steps_in_dense_tile(tiling, size);
    if (placement == Placement::Periodic)
      movers[i] = Mover(period, size, steps_in_dense_tile(period, size), steps);
    if (placement == Placement::Staged)
      movers[i] = i < inputs ? Mover(tiling, size, dense, steps) : Mover(tiling, size, steps, dense);
  }
  return movers;
}

/// From a tile's first row to another, in an operand's slot.
int64_t offset_of_row(const Tiling& tiling, const Operand& operand, int64_t row) {
  int64_t offset = 0;
  for (size_t i = tiling.rows.axes.size(); i-- > 0; row /= tiling.tile[tiling.rows.axes[i]])
    offset += row % tiling.tile[tiling.rows.axes[i]] * operand.steps[tiling.rows.axes[i]];
  return offset;
}

int64_t runs_in_tile(const Tiling& tiling) { return tiling.flat ? 1 : tiling.length(tiling.rows); }

std::vector<int64_t> find_run_offsets(const Tiling& tiling, const Assembly& assembly, int lanes) {
  const int64_t sums_step = tiling.keeps(tiling.rows) ? partial_sums(tiling, lanes).row_step : 0;
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < runs_in_tile(tiling); ++row) {
    for (int i = 0; i < tiling.operands.size(); ++i) {
      const Operand& operand = tiling.operands[i];
      if (operand.placement == Placement::Reduced && tiling.sums_in_machine)
        offsets.push_back(row * sums_step);
      else if (operand.placement >= Placement::Staged)
        offsets.push_back(row * tiling.length(tiling.columns) * operand.size);
      else
        offsets.push_back(std::ranges::count(assembly.filled, i) ? 0 : offset_of_row(tiling, operand, row));
    }
    offsets.resize(round_up(offsets.size(), Sweep::kPadding));
  }
  return offsets;
}

std::vector<int64_t> find_fill_offsets(const Tiling& tiling, const Assembly& assembly) {
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < runs_in_tile(tiling); ++row)
    for (int i : assembly.filled) offsets.push_back(offset_of_row(tiling, tiling.operands[i], row));
  return offsets;
}

int period_of(const Tiling& tiling, int strip) {
  const bool any = std::ranges::count(tiling.operands, Placement::Periodic, &Operand::placement) > 0 ||
                   (tiling.flat && tiling.sums_columns());
  return any ? static_cast<int>(round_up(tiling.period_elements(), strip)) : 0;
}

/// As a norm does. The reducer can then read the input where it lies.
bool sums_squares(const Program& program) {
  const auto [value, reduction] = program.outputs[0];
  return program.code.size() == 2 && program.code[0].opcode == Opcode::Load && program.outputs.size() == 1 &&
         value == 1 && program.code[1].opcode == Opcode::Mul && program.code[1].dtype == DType::Float32 &&
         (reduction == Reduction::Sum || reduction == Reduction::Mean);
}

bool tiles_can_write_reductions(const Tiling& tiling, const Assembly& assembly, int lanes) {
  const bool of_columns = tiling.keeps(tiling.columns);
  const Side &kept = of_columns ? tiling.columns : tiling.rows,
             &reduced = of_columns ? tiling.rows : tiling.columns;
  const int first = reduced.first();
  const bool one_run = tiling.keeps(kept) && first == tiling.kept_axes && tiling.bands == 1 &&
                       !tiling.sums_in_machine && tiling.tile[first] == tiling.extents[first] &&
                       tiling.length(reduced) <= Reducer::kRunLength * (of_columns ? 1 : lanes);
  return std::ranges::all_of(assembly.reductions, [&](const Assembly::ReducedOutput& output) {
    const Operand& operand = tiling.operands[output.operand];
    return one_run && (of_columns ? output.reducer.write_columns : output.reducer.write_rows) &&
           operand.steps[kept.last()] == operand.size;
  });
}

}  // namespace

CompiledLoop::CompiledLoop(const Program& program, const Loop& loop, const MapRoutines& routines,
                           bool streams)
    : CompiledLoop(
          sums_squares(program) ? Program{{program.code[0]}, {{0, program.outputs[0].reduction}}} : program,
          sums_squares(program), loop, routines, streams) {}

CompiledLoop::CompiledLoop(const Program& program, bool squares, const Loop& loop,
                           const MapRoutines& routines, bool streams)
    : routines(routines),
      tiling(choose_tiling(program, loop, routines.strip)),
      assembly(assemble(program, squares, loop, tiling, routines)),
      movers(make_movers(program, tiling, loop.inputs.size(), streams)),
      run_offsets(find_run_offsets(tiling, assembly, routines.lanes)),
      fill_offsets(find_fill_offsets(tiling, assembly)),
      partial_sums(cpu::partial_sums(tiling, routines.lanes)),
      inputs(static_cast<int>(loop.inputs.size())),
      only_copies(cpu::only_copies(program)),
      streams(streams),
      refills_runs(std::ranges::any_of(fill_offsets, std::identity())),
      needs_totals(!tiles_can_write_reductions(tiling, assembly, routines.lanes)),
      cycles(estimate_cycles(program, loop, tiling)),
      totals_capacity(round_up(totals_in_band(tiling) * tiling.bands, kCacheLine / Totals::kFieldBytes)),
      totals_bytes(assembly.reductions.size() * totals_capacity * Totals::kFields * Totals::kFieldBytes),
      scratch_bytes(
          round_up(assembly.buffer_bytes + totals_bytes + 4 * pointers() * sizeof(std::byte*), kCacheLine)) {}

TileCounts CompiledLoop::count_tiles(int64_t leading_extent) const {
  TileCounts counts;
  for (int axis = 0; axis < tiling.extents.size(); ++axis)
    (tiling.keeps(axis) ? counts.groups : counts.in_group) *=
        ceil_div(axis == tiling.leading_axis ? leading_extent : tiling.extents[axis], tiling.tile[axis]);
  return counts;
}

Walker::Walker(const CompiledLoop& loop, const Frame& frame, std::byte* scratch, int64_t leading_extent,
               int64_t first_tile)
    : loop_(loop),
      tiling_(loop.tiling),
      operands_(static_cast<int>(tiling_.operands.size())),
      period_(period_of(tiling_, loop.routines.strip)),
      extents_(tiling_.extents),
      position_(extents_.size(), 0),
      buffers_(scratch),
      own_totals_(scratch + loop.assembly.buffer_bytes),
      pointers_(reinterpret_cast<std::byte**>(own_totals_ + loop.totals_bytes)),
      addresses_(pointers_ + loop.pointers()),
      origins_(addresses_ + loop.pointers()),
      filled_from_(origins_ + loop.pointers()) {
  extents_[tiling_.leading_axis] = leading_extent;
  for (int i = 0; i < loop.assembly.buffers.size(); ++i) origins_[i] = pointers_[i] = buffer(i);
  for (int i = 0; i < operands_; ++i) {
    addresses_[i] = frame.addresses[tiling_.operands[i].slot];
    filled_from_[i] = nullptr;
  }
  may_repeat_ = std::find_first_of(addresses_, addresses_ + loop.inputs, addresses_ + loop.inputs,
                                   addresses_ + operands_) == addresses_ + loop.inputs;
  for (size_t axis = extents_.size() - 1; first_tile > 0; --axis) {
    const int64_t tiles = ceil_div(extents_[axis], tiling_.tile[axis]);
    position_[axis] = first_tile % tiles * tiling_.tile[axis];
    first_tile /= tiles;
    for (int i = 0; i < operands_; ++i) addresses_[i] += position_[axis] * tiling_.operands[i].steps[axis];
  }
  fill_scalars(frame.arguments);
  if (tiling_.sums_in_machine) clear_partial_sums();
}

Walker::~Walker() {
  if (loop_.streams) loop_.routines.end_streams();
}

void Walker::fill_scalars(const Argument* arguments) const {
  for (const auto& [pointer, dtype, id] : loop_.assembly.scalars) {
    Argument argument = id < 0 ? Argument{0} : arguments[id];
    if (dtype == DType::Bool) argument.integer = argument.integer != 0;
    with_element_type(dtype, [&, to = buffer(pointer), floating = is_floating(dtype)]<class T>() {
      const T value = floating ? static_cast<T>(argument.real) : static_cast<T>(argument.integer);
      loop_.routines.fill(sizeof(T), to, reinterpret_cast<const std::byte*>(&value));
    });
  }
}

void Walker::advance() {
  for (int axis = static_cast<int>(extents_.size()) - 1; axis >= 0; --axis) {
    const bool wraps = position_[axis] + tiling_.tile[axis] >= extents_[axis];
    const int64_t move = wraps ? -position_[axis] : tiling_.tile[axis];
    if (move == 0) continue;
    position_[axis] += move;
    for (int i = 0; i < operands_; ++i) addresses_[i] += move * tiling_.operands[i].steps[axis];
    if (!wraps) return;
  }
}

void Walker::run_groups(int64_t groups, int64_t tiles_in_group) {
  if (!loop_.needs_totals) return run_tiles(groups, nullptr);
  for (int64_t group = 0; group < groups; ++group) {
    if (group > 0) advance();
    clear(own_totals_);
    run_tiles(tiles_in_group, own_totals_);
    write(own_totals_);
  }
}

void Walker::run_tiles(int64_t tiles, std::byte* totals) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    if (tile > 0) advance();
    if (++tiles_run_ % kTilesBetweenInterruptChecks == 0) check_interrupt();
    run_tile(totals);
    if (!tiling_.sums_in_machine) continue;
    terms_ += rows_;
    if (!tiling_.sums_columns() || terms_ >= Reducer::kRunLength * tiling_.period_rows || tile + 1 == tiles)
      add_partial_sums(totals);
  }
}

void Walker::run_tile(std::byte* totals) {
  const Spans spans{span(tiling_.rows.first()), span(tiling_.columns.first())};
  if (loop_.only_copies) return loop_.movers[0].move(loop_.routines, addresses_[1], addresses_[0], spans);

  rows_ = spans.rows * tiling_.rows.inner, columns_ = spans.columns * tiling_.columns.inner;
  for (int i : loop_.assembly.in_place) origins_[i] = addresses_[i];
  const bool same_spans = std::exchange(spans_, spans) == spans;
  for (int i = 0; i < loop_.inputs; ++i) {
    if (tiling_.operands[i].placement != Placement::Staged) continue;
    if (std::exchange(filled_from_[i], addresses_[i]) != addresses_[i] || !same_spans)
      loop_.movers[i].move(loop_.routines, origins_[i], addresses_[i], spans);
  }
  if (!tiling_.sums_in_machine) reduce(totals, true);
  if (!loop_.assembly.code[kVaryingSection].empty()) run_machine(spans);
  if (!tiling_.sums_in_machine) reduce(totals, false);
  for (int i = loop_.inputs; i < operands_; ++i)
    if (tiling_.operands[i].placement == Placement::Staged)
      loop_.movers[i].move(loop_.routines, addresses_[i], origins_[i], spans);
}

void Walker::run_machine(Spans spans) {
  const int runs = tiling_.flat ? 1 : rows_, count = tiling_.flat ? rows_ * columns_ : columns_;
  const int strip = loop_.routines.strip, rest = count & (strip - 1), whole = count - rest;
  // The machine touches whole strips, so the last overlaps the one before if it can.
  const bool overlaps = may_repeat_ && whole > 0 && (period_ == 0 || count <= period_);
  const int end = overlaps ? count : whole, together = end < count || loop_.refills_runs ? 1 : runs;
  Sweep sweep{0,       end,      end - strip,
              period_, together, static_cast<int>(round_up(operands_, Sweep::kPadding)),
              origins_};
  for (int run = 0; run < runs; run += together) {
    sweep.offsets = &loop_.run_offsets[run * sweep.moving];
    if (run == 0 || loop_.refills_runs) refill(run, spans);
    if (end > 0) loop_.routines.run(loop_.assembly.code[kVaryingSection].data(), pointers_, sweep);
    if (end < count) run_rest_in_buffers(sweep.offsets, whole, rest);
  }
}

/// Fills the fixed and periodic operands that have moved, and repeats the code that depends on them.
void Walker::refill(int run, Spans spans) {
  bool fixed_changed = !std::exchange(hoisted_, true), periodic_changed = false;
  const int64_t* offset = loop_.fill_offsets.data() + run * loop_.assembly.filled.size();
  for (int i : loop_.assembly.filled) {
    std::byte* const source = addresses_[i] + *offset++;
    if (std::exchange(filled_from_[i], source) == source) continue;
    const int64_t size = tiling_.operands[i].size;
    if (tiling_.operands[i].placement == Placement::Fixed) {
      loop_.routines.fill(size, buffer(i), source);
      fixed_changed = true;
    } else {
      loop_.movers[i].move(loop_.routines, buffer(i), source, {tiling_.period_rows, spans.columns});
      periodic_changed = true;
    }
  }
  if (fixed_changed) run_section(kFixedSection, 0, loop_.routines.strip);
  if (fixed_changed || periodic_changed) run_section(kPeriodicSection, 0, tiling_.period_elements());
}

void Walker::run_section(Section section, int begin, int end) const {
  const std::vector<Operation>& code = loop_.assembly.code[section];
  if (!code.empty())
    loop_.routines.run(code.data(), pointers_, {begin, end, (end - 1) & -loop_.routines.strip, period_});
}

void Walker::run_rest_in_buffers(const int64_t* offsets, int whole, int rest) {
  const auto is_direct = [&](int i) { return tiling_.operands[i].placement == Placement::Direct; };
  for (int i = 0; i < operands_; ++i) {
    pointers_[i] = origins_[i] + offsets[i];
    if (!is_direct(i)) continue;
    const int64_t size = tiling_.operands[i].size;
    if (i < loop_.inputs) std::memcpy(buffer(i), pointers_[i] + whole * size, rest * size);
    pointers_[i] = buffer(i) - whole * size;
  }
  run_section(kVaryingSection, whole, whole + rest);
  for (int i = loop_.inputs; i < operands_; ++i)
    if (const int64_t size = tiling_.operands[i].size; is_direct(i))
      std::memcpy(origins_[i] + offsets[i] + whole * size, buffer(i), rest * size);
}

Totals Walker::totals_of(std::byte* totals, size_t reduction) const {
  return {totals + reduction * loop_.totals_capacity * Totals::kFields * Totals::kFieldBytes,
          loop_.totals_capacity};
}

/// Inputs are reduced before the machine runs, because it may overwrite them. Without totals, the results
/// are written at once.
void Walker::reduce(std::byte* all_totals, bool from_inputs) const {
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r) {
    const auto& [reducer, operand, source] = loop_.assembly.reductions[r];
    if ((source < loop_.inputs) != from_inputs) continue;
    const Operand& values = tiling_.operands[source];
    const bool in_rows = values.placement == Placement::Direct && !tiling_.flat;
    const Values block{
        origins_[source],
        in_rows ? values.steps[tiling_.rows.last()] : tiling_.length(tiling_.columns) * values.size, rows_,
        columns_};
    if (!all_totals) {
      (tiling_.keeps(tiling_.columns) ? reducer.write_columns : reducer.write_rows)(addresses_[operand],
                                                                                    block);
      continue;
    }
    const Totals totals = totals_of(all_totals, r);
    const int64_t position = position_.back(), bands = tiling_.bands;
    if (tiling_.keeps(tiling_.columns)) {
      const int64_t rest = rows_ % bands, whole = rows_ - rest;
      reducer.add_columns(totals,
                          {block.data, bands * block.row_step, whole / bands, bands * columns_, position});
      if (rest > 0) reducer.add_columns(totals, {block.data + whole * block.row_step, 0, 1, rest * columns_});
    } else if (tiling_.keeps(tiling_.rows)) {
      reducer.add_rows(totals, {block.data, block.row_step, rows_, columns_, position});
    } else if (tiling_.flat) {
      reducer.add_rows(totals, {block.data, 0, 1, rows_ * columns_});
    } else {
      for (int64_t row = 0; row < rows_; ++row)
        reducer.add_rows(totals, {block.data + row * block.row_step, 0, 1, columns_});
    }
  }
}

void Walker::add_partial_sums(std::byte* totals) {
  Values sums = loop_.partial_sums;
  if (tiling_.sums_columns()) sums.columns = columns_;
  if (tiling_.keeps(tiling_.rows)) sums.rows = rows_;
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r) {
    const auto& [reducer, operand, source] = loop_.assembly.reductions[r];
    sums.data = buffer(operand);
    (tiling_.sums_columns() ? reducer.add_columns : reducer.add_rows)(totals_of(totals, r), sums);
  }
  clear_partial_sums();
}

void Walker::clear_partial_sums() {
  for (const Assembly::ReducedOutput& output : loop_.assembly.reductions)
    std::memset(buffer(output.operand), 0, loop_.partial_sums.rows * loop_.partial_sums.row_step);
  terms_ = 0;
}

void Walker::clear(std::byte* totals) const {
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r)
    loop_.assembly.reductions[r].reducer.clear(totals_of(totals, r), loop_.totals_capacity);
}

void Walker::merge(std::byte* totals, std::byte* others) const {
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r)
    loop_.assembly.reductions[r].reducer.merge(totals_of(totals, r), totals_of(others, r),
                                               loop_.totals_capacity);
}

void Walker::write(std::byte* all_totals) const {
  int64_t terms = 1;
  for (size_t axis = tiling_.kept_axes; axis < extents_.size(); ++axis) terms *= extents_[axis];
  const Side* side = side_of_totals(tiling_);
  const int64_t count = side ? length(*side) : 1;
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r) {
    const auto& [reducer, operand, source] = loop_.assembly.reductions[r];
    const Totals totals = totals_of(all_totals, r);
    for (int64_t band = 1; band < tiling_.bands; ++band)
      reducer.merge(totals, totals.from(band * count), count);
    reducer.write(addresses_[operand], side ? tiling_.operands[operand].steps[side->last()] : 0, totals,
                  count, terms);
  }
}

}  // namespace fl::cpu
