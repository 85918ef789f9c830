// The thread pool. One thread at a time hands it work, and takes a share itself.
//
// A region costs about as much as a barrier, so a kernel with phases opens one region for each. Its pieces
// never wait for one another: that lets whichever threads get a core finish it. An exception stops the region
// and is rethrown to the caller. A region inside another runs on the thread that opens it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace fl::cpu {

/// A reference to a callable that takes an index and a part.
class Task {
 public:
  template <class F>
  explicit Task(const F& function)
      : function_(&function),
        call_([](const void* f, int64_t index, int part) { (*static_cast<const F*>(f))(index, part); }) {}

  void operator()(int64_t index, int part) const { call_(function_, index, part); }

 private:
  const void* function_;
  void (*call_)(const void*, int64_t, int);
};

void run_parts(int parts, Task task);
void run_indices(int parts, int64_t count, Task task);

/// Calls `body(part)` once for each part, each on a thread of its own if it can. Use it where the result
/// depends on how the work is cut, as a sum does.
template <class F>
void parallel(int parts, const F& body) {
  if (parts == 1) return body(0);
  run_parts(parts, Task([&](int64_t, int part) { body(part); }));
}

/// Calls `body(index, part)` for each index below `count`, checking for an interrupt in between. Each part
/// starts on its own `share` and then helps the others, so `part` may pick scratch memory and nothing else.
/// A call should take between a microsecond and a few milliseconds.
template <class F>
void parallel_for(int parts, int64_t count, const F& body) {
  if (count == 1) return body(0, 0);
  run_indices(parts, count, Task(body));
}

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

/// One of `parts` nearly equal pieces of [0, count).
inline Range share(int64_t count, int64_t parts, int64_t part) {
  const int64_t each = count / parts, extra = count % parts;
  return {part * each + std::min(part, extra), (part + 1) * each + std::min(part + 1, extra)};
}

/// How many of `threads` are worth using on work that takes one of them about `cycles`.
inline int useful_threads(int threads, int64_t cycles) {
  constexpr int64_t kCyclesToRepayAThread = 4000;
  return static_cast<int>(std::clamp<int64_t>(cycles / kCyclesToRepayAThread, 1, threads));
}

/// Throws if the user has interrupted, or another part of the region has thrown. It takes some 30 ns. Any
/// loop that may run for long outside `parallel_for` calls it every few milliseconds.
void check_interrupt();

/// While it lives, `check_interrupt` on this thread calls `poll` about every 50 ms.
class InterruptScope {
 public:
  explicit InterruptScope(const std::function<void()>& poll);
  InterruptScope(const InterruptScope&) = delete;
  ~InterruptScope();
};

}  // namespace fl::cpu
