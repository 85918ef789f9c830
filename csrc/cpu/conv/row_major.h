// Convolutions of row-major images, for layers so light that a transposition would take much of their time.
//
// A task copies a block of one group's source planes into a padded form that stays in the cache, multiplies
// them by `PlaneProduct`, and copies a block of sums out to the target's planes. An `Arrangement` is that
// form.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/conv/plane_product.h"

namespace fl::cpu::FUSELET_ISA {

/// How many items make a task worth starting, while leaving every thread a few tasks.
int64_t items_in_task(double item_cycles, int64_t items, int64_t other_tasks, int threads);
/// Applies the epilogue to some elements of the target, all in one plane.
void finish_plane(const Operands<float>& operands, int64_t first, int64_t count, int64_t channel);

/// A task goes through some items, each of which is a convolution without groups.
struct Job {
  Range items;
  int64_t images;
  const Places* places;    ///< For each phase.
  bool is_direct = false;  ///< Whether their targets are in the tensor itself.

  void* lists;  ///< Scratch memory for the arrangement's own use.
  float *source, *target;
};

class Arrangement {
 public:
  virtual ~Arrangement() = default;

  virtual int64_t units(int64_t images) const = 0;
  /// Sets the job's items and places, and the source's padding. For the gradient, the target's too.
  virtual void open(Job& job, int64_t piece, int64_t unit) const = 0;
  /// The groups that the items of a piece belong to. Past the last, they start again.
  virtual Range groups_of(int64_t piece) const = 0;
  /// One of those, which serves the first lane.
  virtual int64_t group_of(int64_t item) const = 0;

  virtual void load_source(const Job& job, int64_t item, Range channels, const float* source) const = 0;
  virtual void load_target(const Job& job, int64_t item, Range channels, const float* target) const = 0;
  /// Also applies the epilogue.
  virtual void store_target(const Job& job, int64_t item, Range channels,
                            const Operands<float>& operands) const = 0;
  struct Taps {
    std::vector<int64_t> offsets;  ///< In a job's source, for a whole block of channels.
    std::vector<int64_t> weights;  ///< Each tap's first.
  };

  const Correlation problem;
  const bool is_gradient;
  const int64_t source_plane, target_plane;  ///< Pixels in the tensors.
  const int64_t taps;                        ///< Over all phases.
  const int64_t source_block, target_block;  ///< The channels of a product.
  std::vector<Taps> phases;
  int64_t vectors = 0;  ///< The most that a job has, over all phases.

  int64_t source_step, target_step;  ///< From one plane of a job to the next.
  int64_t weight_step = 1, pieces = 1, list_bytes = 0;
  double cycles;

 protected:
  Arrangement(const Correlation& problem, bool is_gradient, int64_t wanted_depth);

  /// For all of an item's products, where each has so many vectors and taps.
  double product_cycles(int64_t vectors, int64_t taps, double load_cycles) const;
  /// How much slower a job gets if it holds so many elements.
  static double crowding(int64_t elements) {
    return std::max(1.0, 0.75 + 0.5 * elements * sizeof(float) / kLevel2Bytes);
  }
};

// Each returns null where it does not apply, which never depends on the instruction set or the threads.
std::unique_ptr<Arrangement> make_rows(const Correlation& problem, bool is_gradient, int threads);
std::unique_ptr<Arrangement> make_stacks(const Correlation& problem, bool is_gradient, int threads);
/// An alternative to those two for depthwise layers, which applies to more of them with narrower vectors.
std::unique_ptr<Convolution<float>> make_sliding(const Correlation& problem, int threads);

}  // namespace fl::cpu::FUSELET_ISA
