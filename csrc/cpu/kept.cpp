#include "cpu/kept.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "cpu/memory.h"

namespace fl::cpu {
namespace {

/// A GAN's step uses the discriminator's weights three times.
constexpr int kUsesBeforeKeeping = 4;
constexpr size_t kFormsPerBuffer = 4;
/// All that is kept may take this fraction of the machine's memory.
constexpr int64_t kMemoryShare = 16;

std::atomic<int64_t> total_bytes = 0;

struct Release {
  int64_t bytes;

  void operator()(std::byte* data) const {
    release_memory(data, bytes);
    total_bytes -= bytes;
  }
};

using Memory = std::unique_ptr<std::byte, Release>;

Memory allocate_within_share(int64_t bytes) {
  if (total_bytes + bytes > physical_memory_bytes() / kMemoryShare) return {};
  Memory memory(allocate_memory(bytes), {bytes});
  if (memory) total_bytes += bytes;
  return memory;
}

struct Entry {
  Shape form;
  int64_t bytes = 0;
  const KernelSet* kernels = nullptr;
  int uses = 0;
  uint64_t last_launch = 0;
  Memory memory;
};

struct Entries final : Derived {
  std::array<Entry, kFormsPerBuffer> all;

  /// A new form takes the place of the one that has waited longest, unless this launch may be reading that.
  Entry* find(const Shape& form, int64_t bytes, const KernelSet* kernels, uint64_t launch) {
    for (Entry& entry : all)
      if (entry.bytes == bytes && entry.kernels == kernels && entry.form == form) return &entry;
    Entry& oldest = *std::ranges::min_element(all, {}, &Entry::last_launch);
    return oldest.last_launch == launch ? nullptr : &(oldest = {form, bytes, kernels});
  }
};

}  // namespace

const std::byte* Keeper::find(SlotId weights, const Shape& form, int64_t bytes,
                              const std::function<void(std::byte*)>& fill) const {
  if (launch_.derived.empty() || !launch_.derived[weights]) return nullptr;
  std::unique_ptr<Derived>& derived = *launch_.derived[weights];
  if (!derived) derived = std::make_unique<Entries>();
  Entry* entry = static_cast<Entries&>(*derived).find(form, bytes, &kernels_, launch_.serial);
  if (!entry) return nullptr;
  entry->last_launch = launch_.serial;
  if (!entry->memory && ++entry->uses >= kUsesBeforeKeeping) {
    entry->uses = 0;
    Memory memory = allocate_within_share(bytes);
    if (memory) fill(memory.get());  // An interrupt leaves nothing half made.
    entry->memory = std::move(memory);
  }
  return entry->memory.get();
}

int64_t kept_bytes() { return total_bytes; }

}  // namespace fl::cpu
