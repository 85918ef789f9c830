// The generated code has this outline. Names end in the position of their instruction, input or output.
//
//   if (self.has_work) {
//     load the inputs that do not change along the walk, and the first steps of those that do (`in`)
//     compute the values that do not change along the walk (`v`, one for each lane)
//     repeat: compute the other values, store (`out`) or reduce (`r`) them, and load the next steps
//   }
//   merge the reducers and store their results
#include "cuda/steps/map_source.h"

#include <algorithm>
#include <map>

namespace fl::cuda {
namespace {

/// For each thread in one pass of merging, so that a block's totals fit shared memory.
constexpr int kMostTotalBytes = 128;
constexpr const char* kEachLane = "#pragma unroll\nfor (int lane = 0; lane < kLanes; ++lane) {\n";

const char* formula_name(Opcode opcode) {
  switch (opcode) {
#define FUSELET_CASE(Name, formula, ...) \
  case Opcode::Name: return "formulas::" #formula;
    FUSELET_FORMULAS(FUSELET_CASE)
#undef FUSELET_CASE
    default: return nullptr;
  }
}

class Writer {
 public:
  Writer(const Program& program, const Loop& loop, const MapLayout& layout, Commands& commands)
      : program_(program),
        loop_(loop),
        layout_(layout),
        commands_(commands),
        input_types_(input_types(program, loop.inputs.size())) {
    for (const Instruction& instruction : program.code) {
      bool walks = instruction.opcode == Opcode::Load && layout.walks(loop.inputs[instruction.immediate]);
      for (int i = 0; i < operand_count(instruction.opcode); ++i) walks |= walks_[instruction.operands[i]];
      walks_.push_back(walks);
    }
    for (size_t i = 0; i < program.outputs.size(); ++i)
      (program.outputs[i].reduction == Reduction::None ? stored_ : reduced_).push_back(i);
  }

  MapSource write() {
    write_self();
    for (int i : reduced_) out_ << reducer_type(i) << " r" << i << "[kLanes];\n";
    out_ << "if (self.has_work) {\n";
    write_coordinates(layout_.fixed_axes, "self.fixed");
    write_loads();
    write_fixed_values();
    write_walk();
    out_ << "}\n";
    write_merges();
    source_.body = out_.str();
    return std::move(source_);
  }

 private:
  /// Operands with the same `role` share a parameter.
  std::string parameter(const std::string& type, Operand operand, const std::string& role) {
    const auto [entry, is_new] = names_.try_emplace(type + role, text('a', source_.operands.size()));
    if (is_new) {
      source_.declarations.push_back(text(type, ' ', entry->second));
      source_.operands.push_back(operand);
    }
    return entry->second;
  }

  std::string size(int64_t value, const std::string& role) {
    return parameter(index_type(), integer(value), role);
  }
  const char* index_type() const { return layout_.wide_index ? "long long" : "unsigned"; }

  std::string stride(const Access& access, size_t axis) {
    const int64_t value = access.strides[axis];
    const bool is_constant = value == 0 || (value == 1 && axis + 1 == loop_.extents.size());
    return is_constant ? text(value) : size(value, text("stride ", axis, ' ', value));
  }

  /// In terms of the coordinates `c0`, `c1`, ...
  std::string address(const Access& access, DType dtype) {
    std::string offset = "Index(0)";
    for (size_t axis = 0; axis < access.strides.size(); ++axis)
      if (access.strides[axis] != 0) offset += text(" + c", axis, " * ", stride(access, axis));
    return text(parameter(text(type_name(dtype), '*'), slot(access.slot), text(access.slot)), " + (", offset,
                ')');
  }

  void write_coordinates(const Axes& axes, std::string position) {
    for (size_t i = axes.size(); i-- > 1;) {
      const std::string extent = size(loop_.extents[axes[i]], text("extent ", axes[i]));
      out_ << "const Index c" << axes[i] << " = " << position << " % " << extent << ";\n";
      position += " / " + extent;
    }
    if (!axes.empty()) out_ << "const Index c" << axes[0] << " = " << position << ";\n";
  }

  void write_self() {
    // A flat loop has one tile, one thread wide, and saying so saves each thread two divisions.
    const auto tiling = [&](int64_t value, const char* role) {
      return layout_.fixed_axes.empty() ? text(value) : size(value, role);
    };
    const bool is_whole = layout_.fixed_axes.empty() && !layout_.reduces;
    out_ << "using Index = " << index_type() << ";\nconstexpr int kLanes = " << layout_.lanes
         << ", kUnroll = " << layout_.unroll << ";\nconst "
         << instance("MapThread", "Index", "kLanes", layout_.columns) << " self(block, "
         << tiling(layout_.fixed_count, "fixed") << ", " << size(layout_.walk_count, "walk") << ", "
         << (is_whole ? "1" : size(layout_.fixed_threads, "fixed threads")) << ", "
         << (is_whole ? text(layout_.threads) : size(layout_.walk_threads, "walk threads")) << ", "
         << size(layout_.splits, "splits") << ", " << tiling(layout_.tiles, "tiles") << ");\n";
  }

  /// Opens a block for each step of the walk that is in flight.
  void open_steps() {
    out_ << "#pragma unroll\nfor (int step = 0; step < kUnroll; ++step) {\n"
            "const Index at = first + step * self.step;\nif (at < self.walk_count) {\n";
    write_coordinates(layout_.walked_axes, "at");
  }

  std::string loaded(size_t input) {
    const Access& access = loop_.inputs[input];
    const std::string from = address(access, input_types_[input]);
    if (moves_packs(commands_.plan, access, input_types_[input], layout_.lanes))
      return text("load<kLanes>(", from, ')');
    return text("load_strided<kLanes>(", from, ", ", stride(access, access.strides.size() - 1), ')');
  }

  void write_loads() {
    std::vector<size_t> walking;
    for (size_t i = 0; i < loop_.inputs.size(); ++i) {
      out_ << instance("Pack", type_name(input_types_[i]), "kLanes") << " in" << i;
      if (layout_.walks(loop_.inputs[i])) {
        walking.push_back(i);
        out_ << "[kUnroll];\n";
      } else {
        out_ << " = " << loaded(i) << ";\n";
      }
    }
    out_ << "Index first = self.first;\nconst auto load_steps = [&] {\n";
    open_steps();
    for (size_t i : walking) out_ << "in" << i << "[step] = " << loaded(i) << ";\n";
    out_ << "}\n}\n};\nload_steps();\n";
  }

  std::string value(int position) const { return text('v', position, walks_[position] ? "" : "[lane]"); }
  const char* is_live() const { return layout_.ragged ? "at + lane < self.walk_count" : "true"; }
  std::string status_parameter() { return parameter("Status*", status(), ""); }

  std::string expression(int position) {
    const Instruction& instruction = program_.code[position];
    const char* arithmetic = type_name(arithmetic_type(instruction.dtype));
    std::string operands;
    for (int i = 0; i < operand_count(instruction.opcode); ++i)
      operands += (i ? ", " : "") + value(instruction.operands[i]);
    switch (instruction.opcode) {
      case Opcode::Load: return text("in", instruction.immediate, walks_[position] ? "[step]" : "", "[lane]");
      case Opcode::Argument:
        return parameter(arithmetic, argument(loop_.arguments[instruction.immediate]),
                         text("argument ", instruction.immediate));
      case Opcode::Failed: return status_parameter() + "->failed != 0";
      case Opcode::Cast: {
        const DType from = arithmetic_type(program_.code[instruction.operands[0]].dtype);
        return text(instance("formulas::cast", arithmetic, type_name(from)), '(', operands, ')');
      }
      case Opcode::Check: {
        const std::string status = status_parameter();
        return text("check(", operands, ", ", instruction.immediate, ", ",
                    walks_[position] ? is_live() : "true", ", ", status, ", ",
                    parameter("long long", serial(), "serial"), ')');
      }
      // Nothing else is contracted, so a value has the same bits in every map that recomputes it.
      case Opcode::MulAdd: return text("fma(", operands, ')');
      default: return text(formula_name(instruction.opcode), '(', operands, ')');
    }
  }

  void write_fixed_values() {
    for (size_t i = 0; i < walks_.size(); ++i)
      if (!walks_[i]) out_ << type_name(program_.code[i].dtype) << " v" << i << "[kLanes];\n";
    out_ << kEachLane;
    for (size_t i = 0; i < walks_.size(); ++i)
      if (!walks_[i]) out_ << value(i) << " = " << expression(i) << ";\n";
    out_ << "}\n";
  }

  DType type_of_output(int i) const { return output_type(program_, program_.outputs[i]); }

  void write_walk() {
    out_ << "while (true) {\n";
    open_steps();
    for (int i : stored_)
      out_ << instance("Pack", type_name(type_of_output(i)), "kLanes") << " out" << i << ";\n";
    out_ << kEachLane;
    for (size_t i = 0; i < walks_.size(); ++i)
      if (walks_[i])
        out_ << "const " << type_name(program_.code[i].dtype) << " v" << i << " = " << expression(i) << ";\n";
    for (int i : stored_) out_ << "out" << i << "[lane] = " << value(program_.outputs[i].value) << ";\n";
    for (int i : reduced_)
      out_ << "if (" << is_live() << ") r" << i << "[lane].add(" << value(program_.outputs[i].value)
           << (layout_.columns ? ", at);\n" : ", at + lane);\n");
    out_ << "}\n";
    for (int i : stored_)
      out_ << (layout_.ragged ? "store_first(" : "store(") << address(loop_.outputs[i], type_of_output(i))
           << ", out" << i << (layout_.ragged ? ", self.walk_count - at);\n" : ");\n");
    out_ << "}\n}\nfirst += kUnroll * self.step;\nif (first >= self.walk_count) break;\nload_steps();\n}\n";
  }

  std::string reducer_type(int i) const {
    constexpr const char* names[] = {"",    "Sum", "Mean",   "Variance", "Product",
                                     "Max", "Min", "ArgMax", "ArgMin"};
    const Output& output = program_.outputs[i];
    return instance(names[static_cast<int>(output.reduction)], type_name(program_.code[output.value].dtype));
  }

  /// An upper bound, padding included.
  int64_t total_bytes(int i) const {
    const Output& output = program_.outputs[i];
    if (output.reduction == Reduction::Variance) return 4 * size_of(program_.code[output.value].dtype);
    return output.reduction >= Reduction::ArgMax ? 16 : 8;
  }

  /// Merges these outputs in one pass. Returns what is left to do after the last split.
  std::string write_merge(std::span<const int> outputs, int64_t bytes) {
    const int64_t results = layout_.fixed_threads * (layout_.columns ? layout_.lanes : 1);
    const int64_t groups = layout_.columns ? std::min(layout_.walk_threads, layout_.threads / 32)
                                           : ceil_div(layout_.walk_threads, 32);
    source_.shared_bytes = std::max<int64_t>(source_.shared_bytes, groups * results * bytes);

    const std::string write = text("write", outputs[0]);
    out_ << "const auto " << write << " = result_writer(self, [=](Index fixed, const auto& totals) {\n";
    write_coordinates(layout_.fixed_axes, "fixed");
    std::string totals = "totals", reducers, types;
    for (int i : outputs) {
      out_ << "*(" << address(loop_.outputs[i], type_of_output(i)) << ") = " << totals
           << ".first.result(self.walk_count);\n";
      totals += ".rest";
      reducers += text(", r", i);
      types += text(types.empty() ? "" : ", ", reducer_type(i));
    }
    out_ << "});\n";
    if (layout_.splits == 1) {
      out_ << "merge_block(self, " << write << reducers << ");\n";
      return "";
    }
    const Operand memory = commands_.workspace(layout_.tiles * layout_.splits * results * bytes);
    const std::string partials = parameter(instance("TotalsOf", types) + '*', memory, write);
    out_ << "merge_block(self, partial_writer(self, " << partials << ')' << reducers << ");\n";
    return text("merge_splits(self, ", partials, ", ", write, ");\n");
  }

  void write_merges() {
    std::string after_splits;
    for (std::span<const int> left = reduced_; !left.empty();) {
      size_t count = 0;
      int64_t bytes = 0;
      while (count < left.size() && (bytes + total_bytes(left[count])) * layout_.lanes <= kMostTotalBytes)
        bytes += total_bytes(left[count++]);
      after_splits += write_merge(left.first(count), bytes);
      left = left.subspan(count);
    }
    if (after_splits.empty()) return;
    out_ << "if (!arrives_last(" << parameter("unsigned*", commands_.counters(layout_.tiles), "counters")
         << " + self.tile, self.splits)) return;\n"
         << after_splits;
  }

  const Program& program_;
  const Loop& loop_;
  const MapLayout& layout_;
  Commands& commands_;
  const std::vector<DType> input_types_;
  std::vector<bool> walks_;  ///< For each instruction, whether its value changes along the walk.
  std::vector<int> stored_, reduced_;
  std::map<std::string, std::string> names_;
  std::ostringstream out_;
  MapSource source_;
};

}  // namespace

MapSource write_loop(const Program& program, const Loop& loop, const MapLayout& layout, Commands& commands) {
  return Writer(program, loop, layout, commands).write();
}

}  // namespace fl::cuda
