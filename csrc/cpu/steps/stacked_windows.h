// Applies a sparse matrix along each axis of float32 planes, with a plane in each lane.
//
// Each lane has a run of consecutive planes, so it reads one stream and writes one. A few input lines at a
// time are stacked, combined along the width, and put in a ring. An output line combines lines of the ring,
// and a few of those at a time are unstacked. Long lines are cut into stretches.
//
// Where lines shrink much, they are folded first instead: combined while vectors still run along them, so
// that only the result is stacked. That would lose the order in which winners tie.
#pragma once

#include <limits>
#include <vector>

#include "core/dtype.h"
#include "cpu/steps/picks.h"
#include "graph/routines/resample.h"

namespace fl::cpu::FUSELET_ISA {

class StackedWindows {
 public:
  /// For `Winner`, the weights are each axis's term of a tap's number.
  enum class Result { Sum, Maximum, Winner };

  /// For images of one channel. The matrices have to outlive it.
  StackedWindows(const SparseMatrix<float>& matrices, const ResampleAttributes& sizes, Result result,
                 int threads);

  static int64_t workspace_bytes(int threads);
  /// An estimate, summed over threads. It is infinite if the windows are too large to run.
  double cycles() const { return cycles_; }

  /// With `winners`, `y` may be null.
  void run(const float* x, float* y, void* winners, DType winner_dtype, std::byte* workspace) const;

 private:
  struct Stretch {
    Range outputs, inputs;
  };
  /// `planes` of each lane's, some outputs along their outermost axis, and a stretch of those lines.
  struct Job {
    int lanes;
    int64_t first_plane, planes, lane_pitch;
    Range band, lines;
    Stretch stretch;
  };
  struct Outputs;

  bool cut_lines(int64_t most_outputs);
  double plane_cycles(bool folds) const;
  Job job_of(int64_t task) const;
  template <class Cell>
  void run_by_ring(const Job& job, const Outputs& outputs, const float* x, Vec<float>* scratch) const;
  template <class Cell>
  void run_folded(const Job& job, const Outputs& outputs, const float* x, Vec<float>* scratch) const;

  SparseMatrix<float> depths_, heights_, widths_;
  ResampleAttributes sizes_;
  Result result_;
  bool is_flat_;  ///< Whether the height is the outermost axis.
  bool folds_;
  int64_t each_;                               ///< The planes of a lane.
  int64_t input_chunk_, output_chunk_, ring_;  ///< In lines.
  std::vector<Stretch> stretches_;
  int64_t blocks_, bands_;  ///< How many pieces each lane's planes and each plane's lines are cut into.
  int threads_;
  double cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace fl::cpu::FUSELET_ISA
