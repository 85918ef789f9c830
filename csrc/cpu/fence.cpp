#include "cpu/fence.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>
#include <optional>

#include "core/error.h"
#include "core/sanitizer.h"
#include "cpu/chains/image_use.h"
#include "graph/describe.h"

namespace fl::cpu {
namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool kFences = true;
#else
constexpr bool kFences = kAddressSanitizer;
#endif

/// Ends the process as the sanitizer's own findings do. An exception could pass for a refusal of bad input.
[[noreturn]] void report(const Step& step, const auto&... fault) {
  std::fputs(text("ERROR: the step '", describe(step), "' wrote ", fault..., "\n").c_str(), stderr);
  std::abort();
}

/// A heap block, and the slack that may be read after it. Both start as NaN.
class Block {
 public:
  explicit Block(int64_t bytes) : bytes_(bytes), data_(new (kAlignment) std::byte[bytes + kBufferSlack]) {
    std::memset(data_, kFill, bytes + kBufferSlack);
  }
  Block(const Block&) = delete;
  ~Block() { operator delete[](data_, kAlignment); }

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

  /// The sanitizer cannot forbid writes where it allows reads.
  void check_slack(const Step& step, const auto&... name) const {
    if (std::count(data_ + bytes_, data_ + bytes_ + kBufferSlack, std::byte{kFill}) != kBufferSlack)
      report(step, "past the ", bytes_, " bytes of ", name...);
  }

 private:
  static constexpr std::align_val_t kAlignment{kBufferAlignment};
  static constexpr int kFill = 0xFF;

  int64_t bytes_;
  std::byte* data_;
};

/// Copies of the slots that one call of a kernel uses.
class Copies {
 public:
  Copies(const Frame& frame, const Plan& plan, const Step& step)
      : frame_(frame), step_(step), addresses_(plan.slots.size()) {}

  /// Gives `slot` its place in a copy of the first `bytes` of `whole`, which is itself or its owner.
  void add(SlotId slot, SlotId whole, int64_t bytes, bool writes) {
    const auto [entry, fresh] = copies_.try_emplace(whole, bytes);
    Copy& copy = entry->second;
    if (fresh) std::memcpy(copy.block.data(), frame_.addresses[whole], bytes);
    copy.writes |= writes;
    addresses_[slot] = copy.block.data() + (frame_.addresses[slot] - frame_.addresses[whole]);
  }

  Frame frame(const Block& workspace) const {
    Frame frame = frame_;
    frame.addresses = addresses_.data();
    frame.workspace = workspace.data();
    return frame;
  }

  void write_back() const {
    for (const auto& [slot, copy] : copies_) {
      copy.block.check_slack(step_, "slot ", slot);
      if (!copy.writes && std::memcmp(frame_.addresses[slot], copy.block.data(), copy.block.bytes()) != 0)
        report(step_, "to slot ", slot, ", which it should only read");
    }
    for (const auto& [slot, copy] : copies_)
      if (copy.writes) std::memcpy(frame_.addresses[slot], copy.block.data(), copy.block.bytes());
  }

 private:
  struct Copy {
    explicit Copy(int64_t bytes) : block(bytes) {}
    Block block;
    bool writes = false;
  };

  const Frame& frame_;
  const Step& step_;
  std::vector<std::byte*> addresses_;  ///< Null for a slot that the call has no business with.
  std::map<SlotId, Copy> copies_;
};

class FencedKernel final : public Kernel {
 public:
  FencedKernel(std::unique_ptr<Kernel> kernel, const Plan& plan, const Step& step)
      : kernel_(std::move(kernel)), plan_(plan), step_(step) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }

  void run(const Frame& frame) const override {
    Copies copies(frame, plan_, step_);
    // Parts of one slot may interleave, so their owner is copied as one.
    const auto add = [&](SlotId slot, bool writes) {
      const SlotId owner = plan_.owner(slot);
      copies.add(slot, owner, plan_.slots[owner].bytes, writes);
    };
    const SlotUse use = slot_use(step_);
    for (SlotId slot : use.reads) add(slot, false);
    for (SlotId slot : use.writes) add(slot, true);
    const Block workspace(workspace_bytes());
    kernel_->run(copies.frame(workspace));
    workspace.check_slack(step_, "its workspace");
    copies.write_back();
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  const Plan& plan_;
  const Step& step_;
};

class FencedSlicedKernel final : public SlicedKernel {
 public:
  FencedSlicedKernel(std::unique_ptr<SlicedKernel> kernel, const Plan& plan, const Step& step, int64_t batch)
      : kernel_(std::move(kernel)),
        plan_(plan),
        step_(step),
        batch_(batch),
        uses_(*image_uses(step, batch)) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  int64_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  int64_t efficient_images() const override { return kernel_->efficient_images(); }
  bool fetches_ahead() const override { return kernel_->fetches_ahead(); }

  void prepare(const Frame& frame) const override {
    workspace_.emplace(workspace_bytes());
    const Copies copies = copy(frame, 0, false);
    kernel_->prepare(copies.frame(*workspace_));
    copies.write_back();
  }

  void run_slice(const Frame& frame, const Slice& slice) const override {
    const Copies copies = copy(frame, slice.images, false);
    const Block scratch(scratch_bytes());
    Slice own = slice;
    own.scratch = scratch.data();
    kernel_->run_slice(copies.frame(*workspace_), own);
    scratch.check_slack(step_, "its scratch memory");
    copies.write_back();
  }

  void finish(const Frame& frame) const override {
    const Copies copies = copy(frame, 0, true);
    kernel_->finish(copies.frame(*workspace_));
    workspace_->check_slack(step_, "its workspace");
    workspace_.reset();
    copies.write_back();
  }

 private:
  /// Of so many images of each slot that has a batch axis, and of the whole of the others.
  Copies copy(const Frame& frame, int64_t images, bool finishing) const {
    Copies copies(frame, plan_, step_);
    for (const auto& [slot, image_bytes, writes] : uses_) {
      const int64_t bytes = plan_.slots[slot].bytes;
      // A strided slot ends before its last image's room does.
      const int64_t missing = std::max<int64_t>(batch_ * image_bytes - bytes, 0);
      if (image_bytes == 0)
        copies.add(slot, slot, bytes, writes && finishing);
      else if (images > 0)
        copies.add(slot, slot, images * image_bytes - missing, writes);
    }
    return copies;
  }

  std::unique_ptr<SlicedKernel> kernel_;
  const Plan& plan_;
  const Step& step_;
  int64_t batch_;
  std::vector<ImageUse> uses_;
  mutable std::optional<Block> workspace_;  ///< From `prepare` to `finish`.
};

}  // namespace

std::unique_ptr<Kernel> fenced(std::unique_ptr<Kernel> kernel, const Plan& plan, const Step& step) {
  if (!kFences) return kernel;
  return std::make_unique<FencedKernel>(std::move(kernel), plan, step);
}

std::unique_ptr<SlicedKernel> fenced(std::unique_ptr<SlicedKernel> kernel, const Plan& plan, const Step& step,
                                     int64_t batch) {
  if (!kFences || !kernel) return kernel;
  return std::make_unique<FencedSlicedKernel>(std::move(kernel), plan, step, batch);
}

}  // namespace fl::cpu
