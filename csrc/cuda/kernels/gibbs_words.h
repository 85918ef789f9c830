// How the host describes a Gibbs step to its kernels. `W` is an `Operand` on the host and a `Word` on the
// device.
#pragma once

#include "formulas/gibbs.h"

namespace fl::cuda {

/// The changed units that a thread reads at once.
inline constexpr int kListStep = 4;
/// The most layers that `gibbs_chain` holds, and that a kernel is written out for.
inline constexpr int kFewLayers = 12;

/// One entry of the step's table.
template <class W>
struct LayerWords {
  W attributes, first_unit;
  W bias, base, state, clamp, new_state, mean;
  /// What leads here from each side has a row for each unit there, `weight_pitch` long. It is in `weights`,
  /// or at the offset `weights_copy` among the step's copies if that is not negative.
  W weights[2], weights_copy[2], weight_pitch;

  /// Where the layer's rows lie in a chain's working memory, in elements. Negative if there is none.
  struct Rows {
    W state, spare, inputs[2];
    W seen[2];  ///< The neighbours' states that the inputs stand for.
    W bias, base;
  } rows;
};

}  // namespace fl::cuda
