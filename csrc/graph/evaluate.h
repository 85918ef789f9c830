// Turns pending nodes into stored ones.
//
// If an evaluation fails, provisional values go back to what they replaced in place, or else raise when they
// are used. All others stay pending.
#pragma once

#include <functional>

#include "graph/node.h"

namespace fl {

/// Evaluates everything pending on a device that is still referenced. It does not wait for a GPU.
void evaluate(Device device);
void evaluate_all();
/// Makes `value` stored. If it is not, this evaluates all that is pending on its device.
void evaluate(const Value& value);
/// If `value` is stored, rearranges it at once to have its axes in that order in memory. It evaluates nothing
/// else.
void store_in_order(const Value& value, const Axes& order);

/// Evaluates everything and waits for every device.
void synchronize();
/// Calls `wait`, which blocks on the back end, and then raises the failure of any check that was deferred.
void wait_for(Device device, const std::function<void(Backend&)>& wait);

/// If it turns out later that the latest launch on a device has changed nothing, because of a deferred check,
/// `action` is called with that device before the error is raised.
void undo_on_failure(const std::function<void(Device)>& action);

/// Returns to the devices all memory that holds no value.
void release_cached_memory();

}  // namespace fl
