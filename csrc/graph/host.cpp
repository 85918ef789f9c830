#include "graph/host.h"

#include <pthread.h>

namespace fl {
namespace {

std::mutex& backend_mutex() {
  static std::mutex* mutex = [] {
    // The thread that held the lock does not exist in a forked child.
    pthread_atfork(nullptr, nullptr, [] { mutex = new std::mutex; });
    return new std::mutex;
  }();
  return *mutex;
}

}  // namespace

Host& host() {
  static Host instance;
  return instance;
}

std::unique_lock<std::mutex> lock_backends() {
  std::unique_lock lock(backend_mutex(), std::try_to_lock);
  if (!lock) host().run_unlocked([&] { lock.lock(); });
  return lock;
}

}  // namespace fl
