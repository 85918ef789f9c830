// What a node of the graph computes, apart from where its inputs come from.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/dtype.h"
#include "core/hash.h"
#include "core/shape.h"
#include "graph/steps.h"

namespace fl {

/// Shapes are logical: (batch, channels, spatial...) for convolution and pooling. Layout is the planner's
/// choice.
enum class Op : uint8_t {
  Stored,       ///< Evaluated, or uploaded from the host.
  Failed,       ///< A result of a plan that failed.
  Placeholder,  ///< Stands for any tensor while a formula is being captured.

  /// Variant: an Opcode. Inputs broadcast to the shape. A Cast to the input's own type is a copy, which is
  /// row-major if it has an attribute. Argument is a constant. A Check's attribute is its CheckKind.
  Elementwise,
  Reduce,  ///< Variant: a Reduction. Attribute: an AxisMask of axes longer than 1, which stay with size 1.

  Reshape,
  Permute,  ///< Attributes: the axes.
  Slice,    ///< Attributes: SliceAttributes. Argument: the start.

  SliceUpdate,  ///< Variant: a SliceWrite. (base, update): base with a slice changed. Otherwise as Slice.
  Concat,       ///< Attribute: the axis.
  /// Variant: an IndexStep::Kind. Attribute: the axis. Gather takes (table, index) and the scatters take
  /// (table, index, items). The index broadcasts to the items, which may cover only a corner of the table.
  Index,
  Matmul,        ///< (a, b), both of rank 2 or 3; a batch of 1 broadcasts. Attributes: MatmulAttributes.
  Conv,          ///< Variant: a ConvPass. Inputs: (x, w), (y, w) or (x, y). Attributes: ConvAttributes.
  Pool,          ///< Variant: a PoolPass. Inputs: (x), (y) or (y, winners). Attributes: PoolGeometry.
  PoolWinners,   ///< (x). Attributes: PoolGeometry.
  CrossEntropy,  ///< (logits, labels), or (logits, labels, loss_grad) for the backward pass.
  Composite,     ///< Stands for several nodes. Attribute: the id of `Node::composite`.
  Generate,      ///< Variant: a Sequence. Arguments: as in GenerateStep.
  /// One result of a routine. Variant: a Routine. Attributes: a RoutineHeader, then the routine's own. Each
  /// result has all the inputs and arguments, and later results end with the first, whose step they join.
  Routine,
};

constexpr bool is_view(Op op) { return op == Op::Reshape || op == Op::Permute || op == Op::Slice; }

enum class SliceWrite : uint8_t { Replace, Add };

struct SliceAttributes {
  int64_t axis, step;
};

struct MatmulAttributes {
  int64_t transpose_a, transpose_b, allow_tf32;
};

struct ConvAttributes {
  ConvGeometry geometry;
  int64_t allow_tf32;
  int64_t fixed_filter = 0;
};

struct RoutineHeader {
  int64_t result, results, inputs;
  int64_t given;  ///< A bit for each input that was not left out. Past 64 inputs, more words follow.
};

/// The part of an operation's structure that its shape does not tell.
using Attributes = Shape;

template <class T>
  requires std::has_unique_object_representations_v<T>
Attributes pack(const T& fields) {
  Attributes words(sizeof(T) / sizeof(int64_t));
  std::memcpy(words.data(), &fields, sizeof(T));
  return words;
}

/// One of the enumerations that refine an Op.
struct Variant {
  Variant() = default;
  template <class Enum>
    requires std::is_enum_v<Enum>
  Variant(Enum value) : code(static_cast<uint8_t>(value)) {}

  uint8_t code = 0;
};

struct Operation {
  Op op;
  Variant variant;
  DType dtype;
  Shape shape;
  Attributes attributes;

  template <class Enum>
  Enum variant_as() const {
    return static_cast<Enum>(variant.code);
  }

  template <class T>
  T attributes_as() const {
    T fields;
    std::memcpy(static_cast<void*>(&fields), attributes.data(), sizeof(T));
    return fields;
  }

  bool is(Opcode opcode) const { return op == Op::Elementwise && variant_as<Opcode>() == opcode; }
  bool is_later_result() const { return op == Op::Routine && attributes_as<RoutineHeader>().result > 0; }
  bool has_arguments() const {
    return is(Opcode::Argument) || op == Op::Slice || op == Op::SliceUpdate || op == Op::Routine ||
           (op == Op::Generate && variant_as<Sequence>() != Sequence::Count);
  }
  int64_t size() const { return element_count(shape); }
  int64_t bytes() const { return size() * size_of(dtype); }

  /// Equal words mean equal operations.
  void describe(Words& words) const {
    words.push_back(int64_t(op) | variant.code << 8 | int64_t(dtype) << 16 | shape.size() << 24 |
                    attributes.size() << 32);
    for (int64_t size : shape) words.push_back(size);
    for (int64_t attribute : attributes) words.push_back(attribute);
  }
};

}  // namespace fl
