// What the graph keeps for each device.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/backend.h"
#include "graph/buffer.h"
#include "graph/node.h"
#include "graph/plan_cache.h"

namespace fl {

/// Launches that had been queued when the host learned that a check had failed in the first of them.
struct FailedLaunches {
  uint64_t first, last;
  std::shared_ptr<const Error> error;
};

/// Takes back the host's own record of a launch whose checks have not been confirmed yet.
struct Undo {
  uint64_t serial;
  std::function<void(Device)> action;
};

struct Runtime {
  Runtime(Device device, std::unique_ptr<Backend> backend);

  const Device device;
  const std::unique_ptr<Backend> backend;
  const Traits traits;
  const int64_t memory_bytes;

  BufferPool pool;
  Ref<Buffer> arena;  ///< Shared by all plans.
  PlanCache plans;

  RingLink pending;
  int64_t pending_count = 0;
  int64_t fresh_bytes = 0;  ///< Uploaded since the last evaluation, and perhaps pinned by pending nodes.

  uint64_t launches = 0;
  std::vector<FailedLaunches> failed_launches;
  std::vector<Undo> undos;
};

/// Starts the device's back end on first use.
Runtime& runtime_of(Device device);
/// The devices that have been used.
const std::vector<Runtime*>& active_runtimes();

}  // namespace fl
