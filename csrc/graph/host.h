// How the engine shares a process with the program that hosts it.
#pragma once

#include <functional>
#include <mutex>

namespace fl {

/// The host holds a lock of its own around every call into the engine, as Python does with the GIL. A host
/// with a single thread keeps the defaults.
struct Host {
  /// Runs slow work that touches no node, letting other threads record meanwhile.
  void (*run_unlocked)(const std::function<void()>& work) = [](const std::function<void()>& work) { work(); };
  /// Called during such work. Throws if the user has interrupted.
  void (*poll)() = [] {};
};

Host& host();

/// Held while a back end runs, waits or changes its settings.
[[nodiscard]] std::unique_lock<std::mutex> lock_backends();

}  // namespace fl
