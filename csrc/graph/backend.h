// The interface between the graph and a device. A back end knows plans and raw memory, and nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/device.h"
#include "graph/plan.h"

namespace fl {

/// A run-time scalar: `real` where it is used as a floating type, and `integer` otherwise.
union Argument {
  int64_t integer;
  double real;
};

/// The first `Opcode::Check` that failed.
struct CheckFailure {
  int kind;  ///< The instruction's immediate.
  int64_t value, bound;
  uint64_t serial;  ///< Of the launch that it failed in.
};

/// What a back end has made from the contents of a buffer, such as packed weights. The graph destroys it when
/// they change or die, on any thread.
struct Derived {
  virtual ~Derived() = default;
};

struct Launch {
  std::span<std::byte* const> addresses;  ///< One for each slot.
  std::span<const Argument> arguments;
  std::byte* arena;
  uint64_t serial;  ///< Counts the launches, from 1.
  /// Throws if the user has interrupted. A back end that computes on the calling thread calls it there, about
  /// every 50 ms, until it reaches `Plan::first_commit`.
  std::function<void()> poll;
  /// For each slot, where its buffer keeps what is derived from it. Null unless it is an input whose contents
  /// only commits can change.
  std::span<std::unique_ptr<Derived>* const> derived;
};

class Executable {
 public:
  virtual ~Executable() = default;
  /// Runs the plan, or queues it. Unless checks are deferred, a failed one ends the run before the first
  /// commit. If this throws, no commit step has run. Scratch memory is the back end's own business.
  virtual void run(const Launch& launch) = 0;
};

/// What the planner should know about a back end.
struct Traits {
  /// Runs are asynchronous, so the host learns of a failed check late. Commit steps then read
  /// `Opcode::Failed` and keep the old state, and a run's other results are discarded afterwards.
  bool defers_checks = false;
  /// A step has a high fixed cost, so small expressions are recomputed inside the maps that broadcast them.
  bool costly_steps = false;
  /// Products, convolutions and pooling take bfloat16.
  bool native_bfloat16 = false;
  /// Independent steps may overlap. A freed arena range rests for this many steps before it is reused.
  int reuse_distance = 0;
  /// Convolutions take all the terms of an `Epilogue`.
  bool long_epilogues = false;
  /// Whether a convolution runs faster on row-major images as they are than after transposing so many of
  /// their elements. It is null if image kernels are at their best with the channels last.
  bool (*prefers_row_major)(const ConvStep& step, int64_t transposed_elements) = nullptr;
  bool aligns_to_elements =
      false;  ///< Inputs need no more alignment, so a result may stay in a part of a buffer.
};

/// All work on one device takes effect in the order of the calls, so memory may be reused as soon as its last
/// use is queued. Calls never overlap, except that `allocate`, `release`, `private_bytes` and `upload` may
/// come from another thread during any call.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Traits traits() const = 0;
  /// Stands for all the settings that `compile` depends on, such as the thread count.
  virtual uint64_t configuration() const = 0;
  /// No single tensor can be larger than this many bytes.
  virtual int64_t memory_bytes() const = 0;

  /// Returns memory aligned to `kBufferAlignment`, or null if there is none. The graph caches it.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* address, int64_t bytes) noexcept = 0;
  /// The memory that it holds for speed alone: scratch memory, and what is `Derived`.
  virtual int64_t private_bytes() const { return 0; }
  virtual void release_scratch() {}
  /// The caller may reuse `host` as soon as this returns.
  virtual void upload(std::byte* device, const std::byte* host, int64_t bytes) = 0;
  /// Returns when `host` is filled.
  virtual void download(std::byte* host, const std::byte* device, int64_t bytes) = 0;

  /// Called before slots are placed in the arena. May reorder independent steps before the first commit, join
  /// steps into chains, and turn arena slots into scratch slots.
  virtual void arrange(Plan&) {}
  /// `plan` outlives the result.
  virtual std::unique_ptr<Executable> compile(const Plan& plan) = 0;
  /// Returns when all queued work is done.
  virtual void synchronize() = 0;
  /// Returns a failure that is known by now, if any, and clears it; work queued before this call has then
  /// finished. Without a failure it does not wait. Called after each run, download and synchronize.
  virtual std::optional<CheckFailure> take_failure() = 0;
};

using BackendFactory = std::function<std::unique_ptr<Backend>(int index)>;

/// The factory is called on the first use of each device of that kind, and throws if it cannot be used.
void register_backend(DeviceKind kind, BackendFactory factory);
Backend& backend_of(Device device);

}  // namespace fl
