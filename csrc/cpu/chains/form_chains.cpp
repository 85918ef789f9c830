#include <algorithm>
#include <set>

#include "cpu/chains/chains.h"
#include "cpu/chains/image_use.h"

namespace fl::cpu {
namespace {

/// Bounds, for each thread, on a slice of one tensor and on what a chain's kernels keep between slices.
constexpr int64_t kMostSliceBytes = 2 << 20, kMostKeptBytes = 1 << 20;
/// A tensor below this size for each thread stays in the cache anyway.
constexpr int64_t kLeastShareBytes = 32 << 10;

/// The memory that some steps read and write.
class Footprint {
 public:
  void add(const Plan& plan, const SlotUse& use) {
    for (SlotId slot : use.reads) reads_.insert(plan.owner(slot));
    for (SlotId slot : use.writes) writes_.insert(plan.owner(slot));
  }

  /// Whether a step with this use must keep its order with them.
  bool orders(const Plan& plan, const SlotUse& use) const {
    const auto written = [&](SlotId slot) { return writes_.contains(plan.owner(slot)); };
    const auto touched = [&](SlotId slot) { return written(slot) || reads_.contains(plan.owner(slot)); };
    return std::ranges::any_of(use.reads, written) || std::ranges::any_of(use.writes, touched);
  }

 private:
  std::set<SlotId> reads_, writes_;
};

/// One step that can be sliced, or the sum of several.
struct Demand {
  int64_t batch = 0, efficient_images = 1, kept_bytes = 0;
  std::vector<ImageUse> uses;

  int64_t largest_image() const { return std::ranges::max(uses, {}, &ImageUse::image_bytes).image_bytes; }

  Demand operator+(const Demand& next) const {
    Demand sum{next.batch, std::max(efficient_images, next.efficient_images), kept_bytes + next.kept_bytes,
               uses};
    sum.uses.insert(sum.uses.end(), next.uses.begin(), next.uses.end());
    return sum;
  }
};

class ChainFinder {
 public:
  ChainFinder(Plan& plan, int threads, const SlicedKernelMaker& make_kernel)
      : plan_(plan), threads_(threads), make_kernel_(make_kernel), batch_of_slot_(plan.slots.size()) {}

  void run() {
    for (size_t step = 0; step < plan_.first_commit; ++step) note_batch(plan_.steps[step]);
    for (size_t step = 0; step < plan_.first_commit; ++step) place(step);
    close_chain();
    std::vector<Step> steps;
    for (size_t step : order_) steps.push_back(std::move(plan_.steps[step]));
    std::ranges::move(steps, plan_.steps.begin());
  }

 private:
  void note_batch(const Step& step) {
    if (const int64_t batch = stated_batch(step)) {
      const std::vector<ImageUse> uses = *image_uses(step, batch);
      for (const ImageUse& use : uses)
        if (use.image_bytes > 0) batch_of_slot_[use.slot] = batch;
    }
  }

  /// A map has no batch of its own, so it takes that of the images it touches.
  int64_t batch_of(const Step& step, const SlotUse& use) const {
    if (const int64_t batch = stated_batch(step)) return batch;
    for (const std::vector<SlotId>* slots : {&use.writes, &use.reads})
      for (SlotId slot : *slots)
        if (batch_of_slot_[slot]) return batch_of_slot_[slot];
    return 0;
  }

  std::optional<Demand> demand_of(size_t step, const SlotUse& use) const {
    const int64_t batch = batch_of(plan_.steps[step], use);
    if (!divides_evenly(batch, threads_)) return {};
    auto uses = image_uses(plan_.steps[step], batch);
    if (!uses) return {};
    Demand demand{.batch = batch, .uses = std::move(*uses)};
    if (demand.largest_image() * batch < threads_ * kLeastShareBytes) return {};
    const std::unique_ptr<SlicedKernel> kernel = make_kernel_(step, batch);
    if (!kernel) return {};
    demand.efficient_images = kernel->efficient_images();
    demand.kept_bytes = std::max<int64_t>(kernel->workspace_bytes() / threads_ - kThreadGapBytes, 0);
    if (!can_interleave(plan_, demand.uses) || !fits_cache(demand) ||
        demand.efficient_images * threads_ > batch)
      return {};
    return demand;
  }

  static bool fits_cache(const Demand& demand) {
    return demand.kept_bytes <= kMostKeptBytes &&
           demand.efficient_images * demand.largest_image() <= kMostSliceBytes;
  }

  bool extends_chain(const Demand& demand, const SlotUse& use) const {
    if (demand.batch != chain_.batch || postponed_footprint_.orders(plan_, use)) return false;
    const auto in_chain = [&](const ImageUse& image) {
      return image.image_bytes > 0 && std::ranges::count(chain_.uses, image.slot, &ImageUse::slot) > 0;
    };
    const Demand both = chain_ + demand;
    // A lone step gains even from strangers, which prefetch for it.
    const bool gains = members_.size() == 1 || std::ranges::any_of(demand.uses, in_chain);
    return gains && fits_cache(both) && can_interleave(plan_, both.uses);
  }

  void place(size_t step) {
    const SlotUse use = slot_use(plan_.steps[step]);
    if (const std::optional<Demand> demand = demand_of(step, use)) {
      if (!extends_chain(*demand, use)) close_chain();
      chain_ = chain_ + *demand;
      members_.push_back(step);
      chain_footprint_.add(plan_, use);
    } else if (chain_footprint_.orders(plan_, use) || postponed_footprint_.orders(plan_, use)) {
      postponed_.push_back(step);
      postponed_footprint_.add(plan_, use);
    } else {
      order_.push_back(step);
    }
  }

  void close_chain() {
    if (members_.size() > 1)
      plan_.chains.push_back({order_.size(), order_.size() + members_.size(), chain_.batch,
                              batched_slots(plan_, chain_.uses, chain_.batch)});
    order_.insert(order_.end(), members_.begin(), members_.end());
    order_.insert(order_.end(), postponed_.begin(), postponed_.end());
    members_.clear();
    postponed_.clear();
    chain_ = {};
    chain_footprint_ = postponed_footprint_ = {};
  }

  Plan& plan_;
  const int threads_;
  const SlicedKernelMaker& make_kernel_;
  std::vector<int64_t> batch_of_slot_;
  std::vector<size_t> order_;

  // The open chain, and the steps met since it opened that must follow it. Others go before it.
  Demand chain_;
  std::vector<size_t> members_, postponed_;
  Footprint chain_footprint_, postponed_footprint_;
};

}  // namespace

void form_chains(Plan& plan, int threads, const SlicedKernelMaker& make_kernel) {
  if (std::ranges::any_of(plan.steps, stated_batch)) ChainFinder(plan, threads, make_kernel).run();
  chain_rows(plan, threads, make_kernel);
  if (!plan.chains.empty()) find_scratch_slots(plan);
}

}  // namespace fl::cpu
