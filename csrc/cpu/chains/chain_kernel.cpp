#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/chains/chains.h"
#include "cpu/chains/image_use.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

/// What a slice of the chain's largest tensor should come to. Several are live at once, beside a
/// convolution's weights and scratch memory, and what it prefetches.
constexpr int64_t kSliceBytes = 64 << 10;

int64_t padded(int64_t bytes) { return round_up(bytes + kBufferSlack, kBufferAlignment); }

/// The workspace holds each member's own, and then for each part: a table of the slots' addresses, the slices
/// of the scratch slots, and the members' scratch memory.
class ChainKernel final : public Kernel {
 public:
  ChainKernel(const Plan& plan, const Chain& chain, int threads, const SlicedKernelMaker& make_kernel)
      : batch_(chain.batch), parts_(threads) {
    int64_t member_scratch = 0, least_images = 1, image_step = 1, largest_image = 0;
    for (size_t step = chain.first; step < chain.end; ++step) {
      const SlicedKernel& kernel =
          *members_.emplace_back(Member{make_kernel(step, batch_), kept_bytes_}).kernel;
      kept_bytes_ += padded(kernel.workspace_bytes());
      member_scratch = std::max(member_scratch, kernel.scratch_bytes());
      least_images = std::max(least_images, kernel.efficient_images());
      // A power of two may be a vector of images, which a slice should not split.
      if (const uint64_t images = kernel.efficient_images(); images >= 4 && std::has_single_bit(images))
        image_step = std::max<int64_t>(image_step, images);
      const std::vector<ImageUse> uses = *image_uses(plan.steps[step], batch_);
      for (const ImageUse& use : uses) {
        auto slot = std::ranges::find(slots_, use.slot, &ChainSlot::id);
        if (slot == slots_.end()) slot = slots_.insert(slot, {use.slot, use.image_bytes, use.writes, step});
        slot->last_step = step;
        largest_image = std::max(largest_image, use.image_bytes);
      }
    }
    const int64_t fitting = kSliceBytes / largest_image / image_step * image_step;
    slice_images_ = std::min(std::max(round_up(least_images, image_step), fitting), ceil_div(batch_, parts_));
    member_scratch_offset_ = place_scratch_slots(plan, padded(plan.slots.size() * sizeof(std::byte*)));
    part_bytes_ = member_scratch_offset_ + padded(member_scratch) + kThreadGapBytes;
    assign_fetches(chain.first);
  }

  int64_t workspace_bytes() const override { return kept_bytes_ + parts_ * part_bytes_; }

  void run(const Frame& frame) const override {
    for (const Member& member : members_) member.kernel->prepare(member.frame(frame, frame.addresses));
    parallel(parts_, [&](int part) { run_part(frame, part); });
    for (const Member& member : members_) member.kernel->finish(member.frame(frame, frame.addresses));
  }

 private:
  struct Fetch {
    SlotId slot;
    int64_t image_bytes;
    bool of_next_slice;
  };

  struct Member {
    std::unique_ptr<SlicedKernel> kernel;
    int64_t workspace_offset;
    std::vector<Fetch> fetches{};

    Frame frame(const Frame& whole, std::byte* const* addresses) const {
      return {addresses, whole.arguments, whole.workspace + workspace_offset, whole.keeper};
    }
  };

  struct ChainSlot {
    SlotId id;
    int64_t image_bytes;
    bool is_result;  ///< Of its first step.
    size_t first_step, last_step = 0;
    int64_t scratch_offset = -1;  ///< Negative unless it is a scratch slot.
  };

  /// Places them from `offset` on, each over a dead one of its size if it can, and returns where they end.
  int64_t place_scratch_slots(const Plan& plan, int64_t offset) {
    std::vector<const ChainSlot*> tenants;
    for (ChainSlot& slot : slots_) {
      if (plan.slots[slot.id].kind != Slot::Kind::Scratch) continue;
      const auto dead = std::ranges::find_if(tenants, [&](const ChainSlot* tenant) {
        return tenant->last_step < slot.first_step && tenant->image_bytes == slot.image_bytes;
      });
      if (dead != tenants.end()) {
        slot.scratch_offset = std::exchange(*dead, &slot)->scratch_offset;
      } else {
        slot.scratch_offset = std::exchange(offset, offset + padded(slice_images_ * slot.image_bytes));
        tenants.push_back(&slot);
      }
    }
    return offset;
  }

  /// A slot in memory is prefetched by the last member that can, before the first that uses it. That may be
  /// in the slice before. Those members see to their own results.
  void assign_fetches(size_t first_step) {
    for (const ChainSlot& slot : slots_) {
      const size_t user = slot.first_step - first_step, count = members_.size();
      if (slot.scratch_offset >= 0 || slot.image_bytes == 0) continue;
      if (slot.is_result && members_[user].kernel->fetches_ahead()) continue;
      for (size_t back = 1; back <= count; ++back) {
        Member& member = members_[(user + count - back) % count];
        if (!member.kernel->fetches_ahead()) continue;
        if (member.fetches.size() < Upcoming::kMostStretches)
          member.fetches.push_back({slot.id, slot.image_bytes, back > user});
        break;
      }
    }
  }

  /// `images` are those that the part has yet to finish.
  Upcoming upcoming_of(const Member& member, const Frame& frame, Range images) const {
    Upcoming upcoming;
    for (const auto [slot, image_bytes, of_next_slice] : member.fetches) {
      const int64_t first = images.begin + of_next_slice * slice_images_;
      if (first < images.end)
        upcoming.stretches[upcoming.count++] = {frame.addresses[slot] + first * image_bytes,
                                                std::min(slice_images_, images.end - first) * image_bytes};
    }
    return upcoming;
  }

  void run_part(const Frame& frame, int part) const {
    std::byte* const memory = frame.workspace + kept_bytes_ + part * part_bytes_;
    auto** addresses = reinterpret_cast<std::byte**>(memory);
    const Range images = share(batch_, parts_, part);
    for (int64_t first = images.begin; first < images.end; first += slice_images_) {
      for (const ChainSlot& slot : slots_)
        addresses[slot.id] = slot.scratch_offset >= 0 ? memory + slot.scratch_offset
                                                      : frame.addresses[slot.id] + first * slot.image_bytes;
      Slice slice{std::min(slice_images_, images.end - first),
                  part,
                  first == images.begin,
                  memory + member_scratch_offset_,
                  {}};
      for (const Member& member : members_) {
        slice.upcoming = upcoming_of(member, frame, {first, images.end});
        member.kernel->run_slice(member.frame(frame, addresses), slice);
      }
      check_interrupt();
    }
  }

  std::vector<Member> members_;
  std::vector<ChainSlot> slots_;
  int64_t batch_;
  int parts_;
  int64_t slice_images_, kept_bytes_ = 0, member_scratch_offset_, part_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_chain_kernel(const Plan& plan, const Chain& chain, int threads,
                                          const SlicedKernelMaker& make_kernel) {
  return std::make_unique<ChainKernel>(plan, chain, threads, make_kernel);
}

}  // namespace fl::cpu
