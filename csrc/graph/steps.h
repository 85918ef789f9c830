// The steps of a plan: all that a back end has to implement.
//
// Every size is at least 1, because the planner handles empty tensors itself. A step writes every element of
// its outputs, and they overlap none of its inputs unless its comment says so.
#pragma once

#include <cstdint>
#include <cstring>
#include <variant>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"
#include "formulas/geometry.h"
#include "graph/program.h"

namespace fl {

/// A position in `Plan::slots` and in `Launch::addresses`.
using SlotId = int;
/// A position in `Launch::arguments`.
using ArgumentId = int;

inline constexpr SlotId kNoSlot = -1;

/// A strided walk through a slot, with one stride for each axis of the step's extents.
struct Access {
  SlotId slot;
  Strides strides;
};

/// One iteration space of a map. Its axes are merged where possible and run from outermost to innermost;
/// there is always at least one. Reducing outputs have stride 0 along the reduced axes.
struct Loop {
  Shape extents;
  AxisMask reduced = 0;
  std::vector<Access> inputs;
  std::vector<Access> outputs;  ///< One for each of `Program::outputs`.
  std::vector<ArgumentId> arguments;
};

/// Runs a program over independent loops, such as one for each parameter of an optimizer. A program that
/// reduces has a single loop. An output may have an input's address and strides: all of an element's loads
/// must then take effect before its stores. One that has an input's very slot overlaps no other input.
struct MapStep {
  Program program;
  std::vector<Loop> loops;
  /// If the loops copy pieces that fill one dense array: the element at which each starts.
  std::vector<int64_t> joins_at{};
};

/// Applied to a product or convolution as it is stored: add a bias along the innermost axis, then ReLU, which
/// propagates NaN. The bias is dense and has the output's type.
struct Epilogue {
  SlotId bias = kNoSlot;
  bool relu = false;
  /// Only for convolutions, where `Traits::long_epilogues`: min(relu(sum * scale + bias + addend), ceiling).
  /// The scale is laid out like the bias, and the addend like the result.
  SlotId scale = kNoSlot, addend = kNoSlot;
  ArgumentId ceiling = -1;
};

/// A batch of matrices. One of the row and column strides is 1, and the other is at least the length of that
/// axis. The batch stride may be 0.
struct Matrix {
  SlotId slot;
  int64_t batch_stride, row_stride, column_stride;
};

/// out[batch, m, n] = a[batch, m, k] b[batch, k, n], with `out` dense. Floating types only.
struct MatmulStep {
  DType dtype;
  int64_t batch, m, n, k;
  Matrix a, b;
  SlotId out;
  Epilogue epilogue;
  bool allow_tf32;
};

/// The three passes of y = conv(x, w). Each computes one of the tensors from the other two.
enum class ConvPass : uint8_t {
  Forward,     ///< y from x and w.
  InputGrad,   ///< x from y and w; also the transposed convolution.
  WeightGrad,  ///< w from x and y. It has no epilogue.
};

/// All dense and channels-last: x[batch, depth, height, width, in_channels], y likewise, and
/// w[out_channels, depth, height, width, in_channels / groups]. Floating types only.
struct ConvStep {
  ConvPass pass;
  DType dtype;
  ConvGeometry geometry;
  SlotId x, w, y;
  Epilogue epilogue;
  bool allow_tf32;
  bool fixed_filter =
      false;  ///< A hint: no gradient is wanted for w, so it may well be the same in the next run.
  bool row_major = false;  ///< x, y and an addend are row-major instead. See `Traits::prefers_row_major`.
  double y_density = 1;    ///< A hint for the gradients: the share of y that is expected not to be zero.
};

enum class PoolPass : uint8_t {
  Max,          ///< y and `winners` from x. Either may be `kNoSlot`.
  MaxGrad,      ///< x from y and `winners`.
  Average,      ///< y from x.
  AverageGrad,  ///< x from y.
};

/// All dense and channels-last. `winners` is shaped like y and holds each maximum's tap, numbered row-major
/// over the three `kernel` sizes. As in PyTorch, the first maximum wins, except that the last NaN beats it.
/// Every window has a tap inside the input. Floating types only.
struct PoolStep {
  PoolPass pass;
  DType dtype;
  DType winner_dtype;  ///< uint8, or int32 for more than 256 taps.
  PoolGeometry geometry;
  SlotId x, y, winners;
};

/// With dense logits[rows, classes] and int64 labels[rows], which are below `classes`:
///   forward:   out[r]    = log sum_c exp(logits[r, c]) - logits[r, labels[r]]
///   backward:  out[r, c] = (softmax(logits[r])[c] - [c == labels[r]]) * loss_grad[r]
/// A row with a negative label gives zeros. float32 or float64.
struct CrossEntropyStep {
  DType dtype;
  int64_t rows, classes;
  SlotId logits, labels, out;
  SlotId loss_grad;  ///< Dense. `kNoSlot` selects the forward pass.
};

/// Moves elements between `table` and `items`. For each position in `extents`, the table's element lies
/// `index * axis_stride` past where its strides lead; its stride along `axis` is 0, or `-axis_stride` in a
/// gather that flips. Indices are int64 and valid.
struct IndexStep {
  enum class Kind : uint8_t {
    Gather,      ///< Writes `items`, which is dense.
    Scatter,     ///< Updates `table` in place. Of equal indices, the last along `axis` wins.
    ScatterAdd,  ///< Adds to `table` in place, in a fixed order. Never bool or bfloat16.
  };
  Kind kind;
  DType dtype;
  Shape extents;
  int axis;
  int64_t axis_size, axis_stride;  ///< Of the table.
  Access table, index, items;
  bool guarded = false;  ///< A scatter that must change nothing once a check has failed (`defers_checks`).
};

/// Element i of a random sequence comes from Philox 4x32-10, keyed by the seed, at a counter in
/// [counter, counter + philox_counters(count)). `formulas/random.h` has the mapping, which is the same on
/// every device.
enum class Sequence : uint8_t {
  Count,      ///< int64: 0, 1, 2, ...
  Uniform,    ///< float32 or float64 in [0, 1).
  Normal,     ///< float32 or float64.
  Bernoulli,  ///< bool, true with the given probability.
  Bits,       ///< int64 in [0, 2^63).
};

constexpr int64_t philox_counters(int64_t count) { return round_up(count, 64); }

/// Fills a dense slot. Count has no arguments, and only Bernoulli has a probability.
struct GenerateStep {
  Sequence sequence;
  DType dtype;
  int64_t count;
  SlotId out;
  ArgumentId seed, counter, probability;
};

enum class Routine : uint8_t;

/// A kernel that asks nothing of the planner but dense row-major operands. `graph/routines.h` lists them.
struct RoutineStep {
  Routine routine;
  DType dtype;  ///< Of the first input.
  Shape attributes;
  std::vector<SlotId> inputs;   ///< `kNoSlot` for one that was left out.
  std::vector<SlotId> results;  ///< `kNoSlot` for one that nothing reads, which is never the first.
  ArgumentId first_argument;

  template <class T>
  T attributes_as() const {
    T fields;
    std::memcpy(static_cast<void*>(&fields), attributes.data(), sizeof(T));
    return fields;
  }
};

using Step = std::variant<MapStep, MatmulStep, ConvStep, PoolStep, CrossEntropyStep, IndexStep, GenerateStep,
                          RoutineStep>;

/// The slots that a step touches. A slot that is updated in place is in both lists.
struct SlotUse {
  std::vector<SlotId> reads, writes;
};

SlotUse slot_use(const Step& step);
/// Makes a step use `to` wherever it used `from`.
void replace_slot(Step& step, SlotId from, SlotId to);

}  // namespace fl
