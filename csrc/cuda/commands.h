// What a step turns into on the GPU: kernel launches and library calls. Each kind of step has a `lower`
// function in steps/, which runs once for a plan, with the device's context current.
#pragma once

#include <cuda.h>

#include <bit>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"
#include "graph/plan.h"

namespace fl::cuda {

struct DeviceInfo {
  int index;
  int architecture;  ///< 90 for sm_90.
  int multiprocessors;
  int shared_bytes;    ///< The most shared memory that a block can have.
  bool use_libraries;  ///< If not, our own kernels take every shape.
};

/// A `__device__` function in namespace `fl::cuda`, which NVRTC compiles into a kernel of its own. Every
/// distinct kernel costs a compilation, so a size is a template argument only where that makes it faster.
struct Kernel {
  std::string header;    ///< Such as "cuda/kernels/pool.cuh".
  std::string function;  ///< With its template arguments, such as "max_pool<float, 4>".
  int threads;           ///< In a block, which has one dimension.
  /// Source that `function` may name, such as a struct of constants. It is private to this kernel.
  std::string definitions;
  int min_blocks = 1;                 ///< Limits registers so that this many blocks fit on a multiprocessor.
  bool contracts = true;              ///< Whether a * b + c may be rounded once.
  bool lets_successors_start = true;  ///< Before it ends. They still wait for its results.
};

struct Grid {
  int64_t x = 1, y = 1, z = 1;  ///< In blocks. CUDA allows 2^31 - 1 along x and 65535 along the others.
  int shared_bytes = 0;         ///< What `dynamic_shared` points to.
};

/// 64 bits for one parameter of a kernel's function, which may be a pointer, an integer or a real number.
struct Operand {
  enum class Kind : uint8_t { Constant, Slot, Argument, Workspace, Counters, Table, Status, Serial };
  Kind kind;
  int64_t value;

  bool operator==(const Operand&) const = default;
};

inline Operand integer(int64_t value) { return {Operand::Kind::Constant, value}; }
inline Operand real(double value) { return integer(std::bit_cast<int64_t>(value)); }
/// The slot's address in each launch, or null for `kNoSlot`.
inline Operand slot(SlotId id) { return id == kNoSlot ? integer(0) : Operand{Operand::Kind::Slot, id}; }
/// The run-time scalar, or 0 for a negative id.
inline Operand argument(ArgumentId id) { return id < 0 ? integer(0) : Operand{Operand::Kind::Argument, id}; }
/// The device's `Status`, through which kernels report a failed check.
inline Operand status() { return {Operand::Kind::Status, 0}; }
/// `Launch::serial`.
inline Operand serial() { return {Operand::Kind::Serial, 0}; }

struct KernelLaunch {
  Kernel kernel;
  Grid grid;
  std::vector<Operand> operands;
  /// If the launch is independent of the rest of its step, the slots that it touches.
  std::optional<SlotUse> own_use;
};

/// Queues work on `stream`, given one address for each operand. It runs for each plain launch and each graph
/// capture, so it must neither allocate nor wait.
using LibraryFunction = std::function<void(CUstream stream, std::span<void* const> addresses)>;

struct LibraryCall {
  std::vector<Operand> operands;
  LibraryFunction function;
};

using Command = std::variant<KernelLaunch, LibraryCall>;

inline std::vector<Operand>& operands_of(Command& command) {
  return std::visit([](auto& alternative) -> std::vector<Operand>& { return alternative.operands; }, command);
}

/// Collects the commands of one step. They run in order, and may overlap with those of independent steps.
class Commands {
 public:
  Commands(const Plan& plan, const DeviceInfo& device) : plan(plan), device(device) {}

  void launch(Kernel kernel, Grid grid, std::vector<Operand> operands) {
    list.push_back(KernelLaunch{std::move(kernel), grid, std::move(operands)});
  }
  /// Operands are slots and workspaces. A slot keeps `Slot::alignment`.
  void call(std::vector<Operand> operands, LibraryFunction function) {
    list.push_back(LibraryCall{std::move(operands), std::move(function)});
  }

  /// Uninitialised memory for this step alone, aligned like a buffer.
  Operand workspace(int64_t bytes) {
    const int64_t offset = workspace_bytes;
    workspace_bytes += round_up(bytes, kBufferAlignment);
    return {Operand::Kind::Workspace, offset};
  }
  /// `count` unsigned integers for this step alone. They are zero, and the kernel must leave them zero.
  Operand counters(int64_t count) {
    const int64_t first = counter_count;
    counter_count += count;
    return {Operand::Kind::Counters, first};
  }
  /// An array of `Word` in device memory, for more operands than a parameter list holds.
  Operand table(std::span<const Operand> operands) {
    const int64_t first = std::ssize(table_entries);
    table_entries.insert(table_entries.end(), operands.begin(), operands.end());
    return {Operand::Kind::Table, first};
  }

  const Plan& plan;
  const DeviceInfo& device;
  std::vector<Command> list;
  std::vector<Operand> table_entries;
  int64_t workspace_bytes = 0, counter_count = 0;
};

/// What kernels call the type.
constexpr const char* type_name(DType dtype) {
  constexpr const char* names[kDTypeCount] = {"bool",     "unsigned char", "int",   "long long",
                                              "bfloat16", "float",         "double"};
  return names[static_cast<int>(dtype)];
}

/// Spells "name<a, b, ...>".
template <class First, class... Rest>
std::string instance(const char* name, const First& first, const Rest&... rest) {
  return text(name, '<', std::boolalpha, first, text(", ", std::boolalpha, rest)..., '>');
}

void lower(const MapStep& step, Commands& commands);
void lower(const MatmulStep& step, Commands& commands);
void lower(const ConvStep& step, Commands& commands);
void lower(const PoolStep& step, Commands& commands);
void lower(const CrossEntropyStep& step, Commands& commands);
void lower(const IndexStep& step, Commands& commands);
void lower(const GenerateStep& step, Commands& commands);
void lower(const RoutineStep& step, Commands& commands);

}  // namespace fl::cuda
