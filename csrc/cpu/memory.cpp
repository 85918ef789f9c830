#include "cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "core/sanitizer.h"
#include "graph/plan.h"

namespace fl::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;

/// AddressSanitizer watches the heap alone.
bool is_mapped(int64_t bytes) { return bytes >= kHugePage && !kAddressSanitizer; }

int64_t mapped_bytes(int64_t bytes) { return round_up(bytes + kBufferSlack, sysconf(_SC_PAGESIZE)); }

/// Maps more than it needs, and returns the parts before and after a range that starts on a huge page.
std::byte* map_huge_pages(int64_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const int64_t before = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* address = static_cast<std::byte*>(mapping) + before;
  if (before > 0) munmap(mapping, before);
  munmap(address + bytes, kHugePage - before);
#ifdef MADV_HUGEPAGE
  madvise(address, bytes, MADV_HUGEPAGE);
#endif
  return address;
}

}  // namespace

std::byte* allocate_memory(int64_t bytes) {
  if (bytes > physical_memory_bytes()) return nullptr;
  if (is_mapped(bytes)) return map_huge_pages(mapped_bytes(bytes));
  void* address = nullptr;
  if (posix_memalign(&address, kBufferAlignment, bytes + kBufferSlack) != 0) return nullptr;
  return static_cast<std::byte*>(address);
}

void release_memory(std::byte* address, int64_t bytes) noexcept {
  if (is_mapped(bytes))
    munmap(address, mapped_bytes(bytes));
  else
    std::free(address);
}

int64_t physical_memory_bytes() {
  static const int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return bytes;
}

std::byte* Workspace::reserve(int64_t bytes) {
  if (bytes <= bytes_) return data_;
  release();
  // A whole huge page spares the kernels' hottest memory from conflicts in the L2 cache.
  const int64_t rounded = bytes > kHugePage / 8 && !kAddressSanitizer ? round_up(bytes, kHugePage) : bytes;
  data_ = allocate_memory(rounded);
  if (!data_) fail(ErrorKind::Memory, "cpu: cannot allocate ", bytes, " bytes of workspace");
  bytes_ = rounded;
  return data_;
}

void Workspace::release() noexcept { release_memory(std::exchange(data_, nullptr), bytes_.exchange(0)); }

}  // namespace fl::cpu
