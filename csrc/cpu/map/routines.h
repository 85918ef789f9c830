// The parts of a map that are compiled for each instruction set.
//
// A map's program runs on a small machine, a strip of eight vectors' worth of elements at a time. Each
// operation is a function that ends by jumping to the next, and the latest float32 result travels between
// them in eight vector registers, the accumulator. A chain of cheap float32 operations therefore stores
// nothing, and a program's loads, arithmetic and stores overlap as they would in a compiled loop.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>

#include "graph/backend.h"

namespace fl::cpu {

/// Which strip of a buffer is the current one. The values are shifts that select a field of the cursor.
enum class Addressing : uint8_t {
  Advancing = 0,   ///< The next one each time.
  Repeating = 16,  ///< The same, but back to the first after a period.
  Still = 32,      ///< Always the first.
};

/// Packed into one word, because loads are what limits the machine.
class Location {
 public:
  Location() = default;
  Location(uint32_t pointer, Addressing addressing)
      : bits_(pointer << 8 | static_cast<uint32_t>(addressing)) {}

  /// A position in the table of pointers.
  uint32_t pointer() const { return bits_ >> 8; }
  int cursor_shift() const { return bits_ & 63; }

 private:
  uint32_t bits_ = 0;
};

/// Stands for a function whose real type depends on the instruction set.
using Handler = void (*)();

struct Operation {
  Handler handler;
  Location operands[3];
  Location result;
  bool stores = true;  ///< If not, the result is only left in the accumulator.
  int immediate = 0;   ///< The kind of a check, or the bytes that a prefetch looks ahead.
};

/// Thrown by `Opcode::Check`.
struct CheckError : std::exception {
  explicit CheckError(CheckFailure failure) : failure(failure) {}
  CheckFailure failure;
};

/// What the machine covers in one call: elements [begin, end) of each of some runs. They are below 2^16.
struct Sweep {
  /// Tables of pointers are padded to a multiple of this.
  static constexpr int kPadding = 4;

  int begin, end;
  /// Where the last strip starts. It may overlap the one before, or reach past the end.
  int last;
  int period;  ///< A multiple of the strip, whose end no strip straddles. Zero for none.
  int runs = 1;
  /// For each run, the first so many pointers are set to their origins plus the next so many offsets.
  int moving = 0;
  std::byte* const* origins = nullptr;
  const int64_t* offsets = nullptr;
};

/// Whether a step that reads and writes so many bytes does better to write past the caches. That spares
/// reading the lines that are about to be overwritten.
inline bool pays_to_stream(int64_t bytes, int threads) {
  constexpr int64_t kSharedCache = 48 << 20, kShareOfCache = 4 << 20;
  return bytes >= std::max(kSharedCache, threads * kShareOfCache);
}

/// How a stack of matrices lies in memory, in elements.
struct Spacing {
  int64_t plane, row, column;
};

/// Moves elements of `size` bytes, bit for bit.
struct Copy {
  int64_t size;
  Spacing to, from;
  int64_t next = 0;      ///< From the source to the one that is likely to follow it.
  bool streams = false;  ///< Long rows go past the caches.
};

/// Rows that follow one another, each put together from a few runs of bytes.
struct SplicedRows {
  static constexpr int kMostRuns = 4;
  /// A run may be read, and written, up to this many bytes too far.
  static constexpr int kSpill = 32;
  struct Run {
    int source;
    int64_t from, bytes, row_step = 0;
  };

  int64_t rows;
  int runs_in_row;
  Run runs[kMostRuns];
};

/// Running results of one reduction, in double precision or int64. Each has up to `kFields` fields.
struct Totals {
  static constexpr int kFields = 4, kFieldBytes = 8;
  std::byte* data;
  int64_t capacity;

  template <class T>
  T* field(int index) const {
    return reinterpret_cast<T*>(data) + index * capacity;
  }
  Totals from(int64_t first) const { return {data + first * kFieldBytes, capacity}; }
};

/// Values to reduce, with contiguous rows. `position` is that of the first along the reduced axis.
struct Values {
  const std::byte* data;
  int64_t row_step, rows, columns, position;
};

struct Reducer {
  static constexpr int64_t kMaxColumns = 1024;
  /// How many values a lane combines before it joins the total.
  static constexpr int64_t kRunLength = 32;

  void (*clear)(Totals totals, int64_t count);
  /// Adds column i to total i, for up to `kMaxColumns`.
  void (*add_columns)(Totals totals, const Values& values);
  /// Adds row i to total i, for as many.
  void (*add_rows)(Totals totals, const Values& values);
  void (*merge)(Totals totals, Totals others, int64_t count);
  /// `terms` is the number of values in each total.
  void (*write)(std::byte* out, int64_t step, Totals totals, int64_t count, int64_t terms);
  /// Writes the contiguous results of columns no longer than a run, which need no totals. May be null.
  void (*write_columns)(std::byte* out, const Values& values);
  /// The same for rows no longer than a run of vectors.
  void (*write_rows)(std::byte* out, const Values& values);
};

/// Where an operation on the accumulator finds an operand.
enum class Source : uint8_t {
  Strip,        ///< In memory.
  HalfStrip,    ///< In memory, in a strip that never changes and has two equal halves.
  Scalar,       ///< In memory, as one element.
  Accumulator,  ///< At most one operand.
};
using Sources = std::array<Source, 3>;

struct MapRoutines {
  int strip;  ///< In elements, of any type.
  int lanes;  ///< In a vector of float32.

  void (*run)(const Operation* code, std::byte** pointers, const Sweep& sweep);
  /// Ends a program.
  Handler stop;
  /// Does nothing. Some processors mispredict the jumps of a handler that follows itself, so this goes
  /// between.
  Handler spacer;
  /// These prefetch a later strip of their float32 operand.
  Handler prefetch, prefetch_for_writing;
  /// A float32 operation that leaves its result in the accumulator.
  /// `Opcode::Load` copies its operand. Null if the operation has no such form.
  /// Comparisons give, and `Opcode::Where` takes, masks of 32 bits in place of bools.
  Handler (*in_registers)(Opcode opcode, Sources sources);
  /// Adds a float32 operand, which it leaves in the accumulator, to a strip of partial sums, or if it
  /// `folds`, to one vector of them. It skips the elements that a sweep repeats or does not cover.
  Handler (*summing)(Source source, bool folds);
  /// An operation from memory to memory, which loses the accumulator. `operand` is the last one's type.
  Handler (*in_memory)(Opcode opcode, DType result, DType operand);

  /// A float32 Sum or Mean can take the `squares` of its values.
  Reducer (*reducer)(Reduction reduction, DType dtype, bool squares);
  /// For a float32 Mean that comes right after a Variance of the same values, and need not read them.
  Reducer mean_after_variance;
  void (*copy)(const Copy& how, std::byte* to, const std::byte* from, int64_t planes, int64_t rows,
               int64_t columns);
  void (*splice)(std::byte* to, std::byte* const* sources, std::span<const SplicedRows> parts);
  /// Other threads may not see what a copy has streamed until its own has called this.
  void (*end_streams)();
  /// Fills a strip with one element of `size` bytes.
  void (*fill)(int64_t size, std::byte* strip, const std::byte* element);
};

}  // namespace fl::cpu
