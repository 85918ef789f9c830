#include "cpu/map/assembler.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "cpu/kernel.h"

namespace fl::cpu {
namespace {

constexpr int kNoValue = -1, kNoOperand = -1;
constexpr Addressing kAddressingIn[kSections] = {Addressing::Still, Addressing::Repeating,
                                                 Addressing::Advancing};

std::span<const int> operands_of(const Instruction& instruction) {
  return std::span(instruction.operands).first(operand_count(instruction.opcode));
}

Section section_of(Placement placement) {
  return placement == Placement::Fixed      ? kFixedSection
         : placement == Placement::Periodic ? kPeriodicSection
                                            : kVaryingSection;
}

struct Value {
  Section section = kFixedSection;
  int uses_left = 0;
  bool leaves_section = false;
  std::optional<Location> location;
  bool temporary = false;
  bool is_mask = false;    ///< A comparison of float32 values that serves only to choose between such values.
  std::vector<int> sinks;  ///< The output operands that it has yet to be stored to.
  std::vector<int> sums;   ///< Those whose partial sums it is added to.
};

class Assembler {
 public:
  Assembler(const Program& program, const Loop& loop, const Tiling& tiling, const MapRoutines& routines)
      : program_(program), loop_(loop), tiling_(tiling), routines_(routines), values_(program.code.size()) {}

  Assembly assemble(bool squares) && {
    add_operand_buffers();
    for (int value = 0; value < values_.size(); ++value) classify(value);
    add_outputs(squares);
    for (Section section : {kFixedSection, kPeriodicSection, kVaryingSection}) assemble_section(section);
    for (int i = 0; i < is_filled_.size(); ++i)
      if (tiling_.operands[i].placement < Placement::Staged)
        (is_filled_[i] ? assembly_.filled : assembly_.in_place).push_back(i);
    return std::move(assembly_);
  }

 private:
  const Instruction& instruction(int value) const { return program_.code[value]; }
  int first_output() const { return static_cast<int>(loop_.inputs.size()); }

  uint32_t add_buffer(int64_t elements, int64_t size) {
    assembly_.buffers.push_back(assembly_.buffer_bytes);
    assembly_.buffer_bytes += round_up(round_up(elements, routines_.strip) * size, kCacheLine);
    return static_cast<uint32_t>(assembly_.buffers.size() - 1);
  }

  void add_operand_buffers() {
    for (const Operand& operand : tiling_.operands) {
      int64_t elements = operand.placement == Placement::Periodic ? tiling_.period_elements() : 1;
      // Rows that are run one by one need room for the last row's last strip.
      if (operand.placement >= Placement::Staged) elements = tiling_.tile_elements() + routines_.strip;
      if (operand.placement == Placement::Reduced && tiling_.sums_in_machine) {
        const Values sums = partial_sums(tiling_, routines_.lanes);
        elements = sums.rows * sums.columns + routines_.lanes;
      }
      add_buffer(elements, operand.size);
      is_filled_.push_back(operand.placement == Placement::Periodic);
    }
  }

  Location location_of_operand(int operand) const {
    return {static_cast<uint32_t>(operand), kAddressingIn[section_of(tiling_.operands[operand].placement)]};
  }

  void classify(int index) {
    const Instruction& source = instruction(index);
    Value& value = values_[index];
    if (source.opcode == Opcode::Load) {
      value.section = section_of(tiling_.operands[source.immediate].placement);
      value.location = location_of_operand(source.immediate);
    } else if (source.opcode == Opcode::Argument || source.opcode == Opcode::Failed) {
      value.location = {add_buffer(1, size_of(source.dtype)), Addressing::Still};
      const ArgumentId argument = source.opcode == Opcode::Argument ? loop_.arguments[source.immediate] : -1;
      assembly_.scalars.push_back({value.location->pointer(), source.dtype, argument});
    }
    for (int operand : operands_of(source)) value.section = std::max(value.section, values_[operand].section);
    value.is_mask = is_comparison(source.opcode) && instruction(source.operands[0]).dtype == DType::Float32;
    for (int operand : operands_of(source)) {
      use(operand, value.section);
      values_[operand].is_mask &= source.opcode == Opcode::Where && source.dtype == DType::Float32;
    }
  }

  void use(int value, Section section) {
    ++values_[value].uses_left;
    values_[value].leaves_section |= section != values_[value].section;
  }

  void add_sink(int value, int operand) {
    values_[value].sinks.push_back(operand);
    values_[value].is_mask = false;
    use(value, kVaryingSection);
  }

  void add_outputs(bool squares) {
    for (int i = 0; i < program_.outputs.size(); ++i)
      if (program_.outputs[i].reduction == Reduction::None)
        add_sink(program_.outputs[i].value, first_output() + i);
    // The first to read a tile waits for memory, which the dearest one can best put to use.
    std::vector<bool> added(program_.outputs.size());
    for (int i = 0; i < program_.outputs.size(); ++i) {
      const auto [value, reduction] = program_.outputs[i];
      if (reduction != Reduction::Variance) continue;
      add_reduction(i, routines_.reducer(reduction, instruction(value).dtype, false));
      added[i] = true;
      const size_t mean =
          std::ranges::find(program_.outputs, Output{value, Reduction::Mean}) - program_.outputs.begin();
      if (mean == added.size() || added[mean] || instruction(value).dtype != DType::Float32) continue;
      add_reduction(mean, routines_.mean_after_variance);
      added[mean] = true;
    }
    for (int i = 0; i < program_.outputs.size(); ++i)
      if (const auto [value, reduction] = program_.outputs[i]; reduction != Reduction::None && !added[i])
        add_reduction(i, routines_.reducer(reduction, instruction(value).dtype, squares));
  }

  void add_reduction(int output, const Reducer& reducer) {
    const int value = program_.outputs[output].value, operand = first_output() + output;
    if (tiling_.sums_in_machine) {
      values_[value].sums.push_back(operand);
      use(value, kVaryingSection);
      return assembly_.reductions.push_back({reducer, operand, operand});
    }
    const Instruction& source = instruction(value);
    const bool is_input = source.opcode == Opcode::Load && values_[value].section == kVaryingSection;
    if (!is_input && values_[value].sinks.empty()) add_sink(value, operand);
    assembly_.reductions.push_back({reducer, operand, is_input ? source.immediate : values_[value].sinks[0]});
  }

  void assemble_section(Section section) {
    code_ = &assembly_.code[section];
    held_ = kNoValue;
    std::vector<int> order;
    for (int value = 0; value < values_.size(); ++value)
      if (values_[value].section == section && !values_[value].location) order.push_back(value);
    if (section == kVaryingSection) {
      prefetch_next_rows();
      claim_updated_state();
      detach_stored_inputs();
      for (int value = 0; value < values_.size(); ++value)
        if (values_[value].location) emit_sums(value);
    }
    for (size_t i = 0; i < order.size(); ++i)
      compute(order[i], i + 1 < order.size() ? order[i + 1] : kNoValue);
    if (section == kVaryingSection) store_remaining_outputs();
    if (!code_->empty()) code_->push_back({routines_.stop});
  }

  bool is_direct(int operand) const { return tiling_.operands[operand].placement == Placement::Direct; }
  bool is_direct_input(int value) const {
    const std::optional<Location>& location = values_[value].location;
    return location && location->pointer() < first_output() && is_direct(location->pointer());
  }

  bool is_updated_in_place(int output) const {
    return std::ranges::count(loop_.inputs, tiling_.operands[output].slot, &Access::slot) > 0;
  }

  /// An output that has an input's slot lies on top of that one alone. Any other might lie on any input.
  bool may_overlap(int input, int output) const {
    const Operand &read = tiling_.operands[input], &written = tiling_.operands[output];
    return is_updated_in_place(output) ? read.slot == written.slot : read.size == written.size;
  }

  /// An output is stored only once no input that may lie under it is left to read.
  bool may_store(int operand) const {
    if (!is_direct(operand)) return true;
    for (int value = 0; value < values_.size(); ++value)
      if (values_[value].uses_left > 0 && is_direct_input(value) &&
          may_overlap(values_[value].location->pointer(), operand))
        return false;
    return true;
  }

  /// The hardware cannot foresee the jump from a piece of one row to that of the next. A reducer that reads
  /// an input alone would get the prefetches in one burst, which stalls it.
  void prefetch_next_rows() {
    const int axis = tiling_.columns.first();
    if (program_.code.size() == 1) return;
    if (tiling_.length(tiling_.rows) == 1 || tiling_.tile[axis] == tiling_.extents[axis]) return;
    for (int i = 0; i < tiling_.operands.size(); ++i) {
      const int64_t ahead = tiling_.operands[i].steps[tiling_.rows.last()];
      if (is_direct(i) && tiling_.operands[i].size == sizeof(float) && ahead > 0 && std::in_range<int>(ahead))
        emit({.handler = routines_.prefetch,
              .operands = {location_of_operand(i)},
              .immediate = static_cast<int>(ahead)});
    }
  }

  /// Every core has read the weights that an optimizer updates, and stores would take their lines back one by
  /// one.
  void claim_updated_state() {
    constexpr int kBytesAhead = 1024;
    for (int i = first_output(); i < tiling_.operands.size(); ++i)
      if (is_direct(i) && tiling_.operands[i].size == sizeof(float) && is_updated_in_place(i))
        emit({.handler = routines_.prefetch_for_writing,
              .operands = {location_of_operand(i)},
              .immediate = kBytesAhead});
  }

  /// An input that is also an output's value must be read before any other output can overwrite it.
  void detach_stored_inputs() {
    if (program_.outputs.size() == 1) return;
    for (int index = 0; index < values_.size(); ++index) {
      if (values_[index].sinks.empty() || !is_direct_input(index)) continue;
      const Location copy = allocate(index);
      emit_copy(index, copy);
      values_[index].location = copy;
    }
  }

  Location allocate(int index) {
    Value& value = values_[index];
    if (value.leaves_section)
      return {add_buffer(value.section == kPeriodicSection ? tiling_.period_elements() : 1,
                         value.is_mask ? sizeof(float) : size_of(instruction(index).dtype)),
              kAddressingIn[value.section]};
    value.temporary = true;
    if (free_.empty()) return {add_buffer(1, sizeof(double)), Addressing::Still};
    const Location location = free_.back();
    free_.pop_back();
    return location;
  }

  /// Where `user` can take `value` from the accumulator.
  int position_to_hold(int user, int value) const {
    if (user == kNoValue || !in_registers(user, {})) return kNoOperand;
    const std::span<const int> operands = operands_of(instruction(user));
    const auto found = std::ranges::find(operands, value);
    return found == operands.end() ? kNoOperand : static_cast<int>(found - operands.begin());
  }

  Handler in_registers(int value, Sources sources) const {
    const Instruction& source = instruction(value);
    const bool takes_bools = source.opcode == Opcode::Where && !values_[source.operands[0]].is_mask;
    const bool fits = (source.dtype == DType::Float32 && !takes_bools) || values_[value].is_mask;
    return fits ? routines_.in_registers(source.opcode, sources) : nullptr;
  }

  Source source_in_memory(int value) const {
    if (values_[value].section == kFixedSection) return Source::Scalar;
    const bool short_rows = routines_.strip / 2 % tiling_.length(tiling_.columns) == 0;
    return values_[value].section == kPeriodicSection && short_rows ? Source::HalfStrip : Source::Strip;
  }

  void emit(const Operation& operation) {
    if (!code_->empty() && code_->back().handler == operation.handler) code_->push_back({routines_.spacer});
    code_->push_back(operation);
  }

  void need_whole_strip(int value) {
    if (instruction(value).opcode == Opcode::Load && values_[value].section == kFixedSection)
      is_filled_[instruction(value).immediate] = true;
  }

  void compute(int index, int next) {
    const Instruction& source = instruction(index);
    const std::span<const int> operands = operands_of(source);
    const int held = position_to_hold(index, held_);
    Sources sources{};
    for (int i = 0; i < operands.size(); ++i)
      sources[i] = i == held ? Source::Accumulator : source_in_memory(operands[i]);
    Operation operation{.handler = in_registers(index, sources), .immediate = source.immediate};
    held_ = operation.handler ? index : kNoValue;
    if (!operation.handler)
      operation.handler =
          routines_.in_memory(source.opcode, source.dtype, instruction(operands.back()).dtype);
    require(operation.handler, "map: opcode ", static_cast<int>(source.opcode), " cannot give ",
            source.dtype);

    for (int i = 0; i < operands.size(); ++i) {
      if (i != held) operation.operands[i] = *values_[operands[i]].location;
      --values_[operands[i]].uses_left;
      if (held_ != index || values_[index].section != kVaryingSection) need_whole_strip(operands[i]);
    }
    Value& value = values_[index];
    if (value.section == kVaryingSection && !value.sinks.empty() && may_store(value.sinks[0])) {
      value.location = location_of_operand(value.sinks[0]);
      value.sinks.erase(value.sinks.begin());
      --value.uses_left;
    } else if (held_ != index || outlives_accumulator(index, next)) {
      value.location = allocate(index);
    }
    operation.stores = value.location.has_value();
    operation.result = value.location.value_or(Location{});
    emit(operation);

    for (int operand : operands) release_if_dead(operand);
    if (value.section == kVaryingSection) emit_sums(index);
  }

  bool outlives_accumulator(int index, int next) const {
    const Value& value = values_[index];
    const int64_t uses_at_once = std::ssize(value.sums) + (position_to_hold(next, index) != kNoOperand);
    return value.leaves_section || value.uses_left > uses_at_once;
  }

  void release_if_dead(int index) {
    Value& value = values_[index];
    if (value.uses_left == 0 && std::exchange(value.temporary, false)) free_.push_back(*value.location);
  }

  void emit_sums(int index) {
    Value& value = values_[index];
    const bool folds = !tiling_.sums_columns();
    const Addressing addressing = folds          ? Addressing::Still
                                  : tiling_.flat ? Addressing::Repeating
                                                 : Addressing::Advancing;
    for (int operand : value.sums) {
      need_whole_strip(index);
      const Source source = std::exchange(held_, index) == index ? Source::Accumulator : Source::Strip;
      emit({routines_.summing(source, folds),
            {value.location.value_or(Location{})},
            {static_cast<uint32_t>(operand), addressing}});
      --value.uses_left;
    }
    release_if_dead(index);
  }

  void emit_copy(int value, Location to) {
    need_whole_strip(value);
    const DType dtype = instruction(value).dtype;
    const Handler handler =
        dtype == DType::Float32
            ? routines_.in_registers(Opcode::Load, {held_ == value ? Source::Accumulator : Source::Strip})
            : routines_.in_memory(Opcode::Load, dtype, dtype);
    emit({handler, {*values_[value].location}, to});
    held_ = dtype == DType::Float32 ? value : kNoValue;
  }

  void store_remaining_outputs() {
    for (int value = static_cast<int>(values_.size()) - 1; value >= 0; --value)
      for (int operand : values_[value].sinks) emit_copy(value, location_of_operand(operand));
  }

  const Program& program_;
  const Loop& loop_;
  const Tiling& tiling_;
  const MapRoutines& routines_;
  Assembly assembly_;
  std::vector<Value> values_;
  std::vector<bool> is_filled_;  ///< By operand.
  std::vector<Location> free_;
  std::vector<Operation>* code_ = nullptr;
  int held_ = kNoValue;  ///< The value in the accumulator.
};

}  // namespace

Values partial_sums(const Tiling& tiling, int lanes) {
  const int64_t rows = tiling.keeps(tiling.rows) ? tiling.length(tiling.rows)
                       : tiling.sums_columns()   ? tiling.period_rows
                                                 : 1;
  const int64_t columns = tiling.sums_columns() ? tiling.length(tiling.columns) : lanes;
  return {nullptr, columns * int64_t{sizeof(float)}, rows, columns};
}

Assembly assemble(const Program& program, bool squares, const Loop& loop, const Tiling& tiling,
                  const MapRoutines& routines) {
  return Assembler(program, loop, tiling, routines).assemble(squares);
}

}  // namespace fl::cpu
