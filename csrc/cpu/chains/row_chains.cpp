// Chains of maps alone. Softmax and layer norm sweep their rows several times, with a reduction of each row
// in between. Such maps have no batch of their own, so the rows of the first serve as one.
#include <algorithm>

#include "cpu/chains/chains.h"
#include "cpu/chains/image_use.h"

namespace fl::cpu {
namespace {

/// A tensor below the first size for each thread stays in the cache anyway, and a slice above the second does
/// not stay even in the shared one.
constexpr int64_t kLeastShareBytes = 256 << 10, kMostSliceBytes = 4 << 20;

class RowChainFinder {
 public:
  RowChainFinder(const Plan& plan, int threads, const SlicedKernelMaker& make_kernel)
      : plan_(plan), threads_(threads), make_kernel_(make_kernel) {}

  void find_between(size_t first, size_t end, std::vector<Chain>& chains) const {
    while (first < end) {
      const Chain chain = longest_from(first, end);
      first = std::max(chain.end, first + 1);
      if (chain.end > chain.first + 1) chains.push_back(chain);
    }
  }

 private:
  static constexpr size_t kMostSteps = 32;

  /// Zero unless the step reduces each of many rows.
  int64_t rows_of(const Step& step) const {
    const auto* map = std::get_if<MapStep>(&step);
    if (!map) return 0;
    const Loop& loop = map->loops[0];
    const bool is_large = element_count(loop.extents) * int64_t{sizeof(float)} >= threads_ * kLeastShareBytes;
    return is_large && loop.reduced && !has_axis(loop.reduced, 0) ? loop.extents[0] : 0;
  }

  Chain longest_from(size_t first, size_t end) const {
    Chain chain{first, first, rows_of(plan_.steps[first])};
    if (!divides_evenly(chain.batch, threads_)) return chain;
    std::vector<ImageUse> uses;
    for (; chain.end < std::min(end, first + kMostSteps); ++chain.end) {
      const Step& step = plan_.steps[chain.end];
      const auto own = std::holds_alternative<MapStep>(step) ? image_uses(step, chain.batch) : std::nullopt;
      if (!own) break;
      uses.insert(uses.end(), own->begin(), own->end());
      if (std::ranges::max(uses, {}, &ImageUse::image_bytes).image_bytes > kMostSliceBytes ||
          !can_interleave(plan_, uses) || !make_kernel_(chain.end, chain.batch))
        break;
      chain.batched = batched_slots(plan_, uses, chain.batch);
    }
    return chain;
  }

  const Plan& plan_;
  const int threads_;
  const SlicedKernelMaker& make_kernel_;
};

}  // namespace

void chain_rows(Plan& plan, int threads, const SlicedKernelMaker& make_kernel) {
  const RowChainFinder finder(plan, threads, make_kernel);
  std::vector<Chain> chains;
  size_t first = 0;
  for (const Chain& chain : plan.chains) {
    finder.find_between(first, chain.first, chains);
    first = chains.emplace_back(chain).end;
  }
  finder.find_between(first, plan.first_commit, chains);
  plan.chains = std::move(chains);
}

}  // namespace fl::cpu
