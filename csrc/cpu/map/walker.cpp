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

/// The axis of the tile that has a total for each index, or -1 if the whole tile has one.
int axis_of_totals(const Tiling& tiling) {
  return tiling.keeps(tiling.column_axis) ? tiling.column_axis
         : tiling.keeps(tiling.row_axis)  ? tiling.row_axis
                                          : -1;
}

int64_t totals_in_band(const Tiling& tiling) {
  const int axis = axis_of_totals(tiling);
  return axis < 0 ? 1 : tiling.tile[axis];
}

/// As a norm does. The reducer can then read the input where it lies.
bool sums_squares(const Program& program) {
  const auto [value, reduction] = program.outputs[0];
  return program.code.size() == 2 && program.code[0].opcode == Opcode::Load && program.outputs.size() == 1 &&
         value == 1 && program.code[1].opcode == Opcode::Mul && program.code[1].dtype == DType::Float32 &&
         (reduction == Reduction::Sum || reduction == Reduction::Mean);
}

bool tiles_can_write_reductions(const Tiling& tiling, const Assembly& assembly) {
  const bool one_run =
      tiling.kept_axes + 1 == tiling.extents.size() && tiling.keeps(tiling.column_axis) &&
      tiling.bands == 1 &&
      tiling.extents[tiling.row_axis] <= std::min(tiling.tile[tiling.row_axis], Reducer::kRunLength);
  return std::ranges::all_of(assembly.reductions, [&](const Assembly::ReducedOutput& output) {
    const Operand& operand = tiling.operands[output.operand];
    return one_run && output.reducer.write_columns && operand.column_step == operand.size;
  });
}

}  // namespace

CompiledLoop::CompiledLoop(const Program& program, const Loop& loop, const MapRoutines& routines)
    : CompiledLoop(
          sums_squares(program) ? Program{{program.code[0]}, {{0, program.outputs[0].reduction}}} : program,
          sums_squares(program), loop, routines) {}

CompiledLoop::CompiledLoop(const Program& program, bool squares, const Loop& loop,
                           const MapRoutines& routines)
    : routines(routines),
      tiling(choose_tiling(program, loop, routines.strip)),
      assembly(assemble(program, squares, loop, tiling, routines)),
      inputs(static_cast<int>(loop.inputs.size())),
      only_copies(program.code.size() == 1 && inputs == 1 && program.outputs.size() == 1 &&
                  !reduces(program)),
      needs_totals(!tiles_can_write_reductions(tiling, assembly)),
      cycles(estimate_cycles(program, loop, tiling)),
      totals_capacity(round_up(totals_in_band(tiling) * tiling.bands, kCacheLine / Totals::kFieldBytes)),
      totals_bytes(assembly.reductions.size() * totals_capacity * Totals::kFields * Totals::kFieldBytes),
      scratch_bytes(round_up(assembly.buffer_bytes + totals_bytes +
                                 (assembly.buffers.size() + 2 * tiling.operands.size()) * sizeof(std::byte*),
                             kCacheLine)) {}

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
      period_(tiling_.flat ? round_up(tiling_.period_elements(), loop.routines.strip) : loop.routines.strip),
      extents_(tiling_.extents),
      position_(extents_.size(), 0),
      buffers_(scratch),
      own_totals_(scratch + loop.assembly.buffer_bytes),
      pointers_(reinterpret_cast<std::byte**>(own_totals_ + loop.totals_bytes)),
      addresses_(pointers_ + loop.assembly.buffers.size()),
      filled_from_(addresses_ + operands_) {
  extents_[tiling_.leading_axis] = leading_extent;
  for (int i = 0; i < loop.assembly.buffers.size(); ++i) pointers_[i] = buffer(i);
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
  }
}

Block Walker::in_slot(int operand) const {
  const Operand& o = tiling_.operands[operand];
  return {addresses_[operand], o.row_step, o.column_step, o.tile_step};
}

Block Walker::in_tile(int operand) const {
  if (tiling_.operands[operand].placement == Placement::Direct) return in_slot(operand);
  const int64_t size = tiling_.operands[operand].size;
  return {buffer(operand), columns_ * size, size};
}

void Walker::run_tile(std::byte* totals) {
  rows_ = span(tiling_.row_axis);
  columns_ = span(tiling_.column_axis);
  const auto copy = loop_.routines.copy;
  if (loop_.only_copies) return copy(tiling_.operands[0].size, in_slot(1), in_slot(0), rows_, columns_);

  for (int i = 0; i < loop_.inputs; ++i)
    if (const Operand& input = tiling_.operands[i]; input.placement == Placement::Staged)
      copy(input.size, in_tile(i), in_slot(i), rows_, columns_);
  reduce(totals, true);
  if (!loop_.assembly.code[kVaryingSection].empty()) {
    for (int64_t row = 0; row < (tiling_.flat ? 1 : rows_); ++row) {
      point_at_row(row);
      run_elements(tiling_.flat ? rows_ * columns_ : columns_);
    }
  }
  reduce(totals, false);
  for (int i = loop_.inputs; i < operands_; ++i)
    if (const Operand& output = tiling_.operands[i]; output.placement == Placement::Staged)
      copy(output.size, in_slot(i), in_tile(i), rows_, columns_);
}

/// Also refills the fixed and periodic operands that have moved, and repeats the code that depends on them.
void Walker::point_at_row(int64_t row) {
  const int strip = loop_.routines.strip;
  bool fixed_changed = !std::exchange(hoisted_, true), periodic_changed = false;
  for (int i = 0; i < operands_; ++i) {
    const Operand& operand = tiling_.operands[i];
    if (operand.placement >= Placement::Direct) {
      const Block block = in_tile(i);
      pointers_[i] = block.data + row * block.row_step;
      continue;
    }
    std::byte* const source = addresses_[i] + row * operand.row_step;
    if (std::exchange(filled_from_[i], source) == source) continue;
    if (operand.placement == Placement::Fixed) {
      loop_.routines.fill(operand.size, pointers_[i], source);
      fixed_changed = true;
    } else {
      loop_.routines.copy(operand.size, in_tile(i), in_slot(i), tiling_.period_rows, columns_);
      periodic_changed = true;
    }
  }
  if (fixed_changed) run_section(kFixedSection, 0, strip);
  if (fixed_changed || periodic_changed) run_section(kPeriodicSection, 0, tiling_.period_elements());
}

void Walker::run_section(Section section, int64_t begin, int64_t end) const {
  const std::vector<Operation>& code = loop_.assembly.code[section];
  if (!code.empty()) loop_.routines.run(code.data(), pointers_, begin, end, period_);
}

void Walker::run_elements(int64_t count) {
  const int64_t rest = count & (loop_.routines.strip - 1), whole = count - rest;
  if (whole > 0) run_section(kVaryingSection, 0, whole);
  if (rest == 0) return;
  // The machine touches whole strips, so the last overlaps the one before if it can.
  if (may_repeat_ && whole > 0 && (!tiling_.flat || count <= period_))
    run_section(kVaryingSection, count - loop_.routines.strip, count);
  else
    run_rest_in_buffers(whole, rest);
}

void Walker::run_rest_in_buffers(int64_t whole, int64_t rest) {
  const auto for_each_direct = [&](int first, int last, const auto& body) {
    for (int i = first; i < last; ++i)
      if (tiling_.operands[i].placement == Placement::Direct) body(i, tiling_.operands[i].size);
  };
  for_each_direct(0, operands_, [&](int i, int64_t size) {
    filled_from_[i] = pointers_[i] + whole * size;
    if (i < loop_.inputs) std::memcpy(buffer(i), filled_from_[i], rest * size);
    pointers_[i] = buffer(i) - whole * size;
  });
  run_section(kVaryingSection, whole, whole + rest);
  for_each_direct(loop_.inputs, operands_,
                  [&](int i, int64_t size) { std::memcpy(filled_from_[i], buffer(i), rest * size); });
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
    const Block block = in_tile(source);
    if (!all_totals) {
      reducer.write_columns(addresses_[operand], {block.data, block.row_step, rows_, columns_});
      continue;
    }
    const Totals totals = totals_of(all_totals, r);
    const int64_t position = position_.back(), bands = tiling_.bands;
    if (tiling_.keeps(tiling_.column_axis)) {
      const int64_t rest = rows_ % bands, whole = rows_ - rest;
      reducer.add_columns(totals,
                          {block.data, bands * block.row_step, whole / bands, bands * columns_, position});
      if (rest > 0) reducer.add_columns(totals, {block.data + whole * block.row_step, 0, 1, rest * columns_});
    } else if (tiling_.keeps(tiling_.row_axis)) {
      reducer.add_rows(totals, {block.data, block.row_step, rows_, columns_, position});
    } else if (tiling_.flat) {
      reducer.add_rows(totals, {block.data, 0, 1, rows_ * columns_});
    } else {
      for (int64_t row = 0; row < rows_; ++row)
        reducer.add_rows(totals, {block.data + row * block.row_step, 0, 1, columns_});
    }
  }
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
  const int axis = axis_of_totals(tiling_);
  const int64_t count = axis < 0 ? 1 : span(axis);
  for (size_t r = 0; r < loop_.assembly.reductions.size(); ++r) {
    const auto& [reducer, operand, source] = loop_.assembly.reductions[r];
    const Totals totals = totals_of(all_totals, r);
    for (int64_t band = 1; band < tiling_.bands; ++band)
      reducer.merge(totals, totals.from(band * count), count);
    reducer.write(addresses_[operand], axis < 0 ? 0 : tiling_.operands[operand].steps[axis], totals, count,
                  terms);
  }
}

}  // namespace fl::cpu
