// One pass of one recurrent layer over all times, in float32 or float64. It leaves the input's projection and
// the weights' gradients to ordinary products.
//
// Arrays have a row for each sequence at each time, in order of time. Sequences run from longest to shortest,
// so those that a time has are the first of the batch. With G gates, H units and K = kept_by(cell):
//
//            forward                                        backward
//   given    [rows, G, H] the input's terms                 [rows, H] the gradient of y, or none
//   h, c     [batch, H] the state; none stands for zeros    its gradient, likewise
//   out      [rows, H] y                                    [rows, G, H] the gradient of the state's terms
//   extra    [rows, H] h before each time                   [rows, G, H] the gradient of the input's terms
//   kept     [rows, K, H], a result                         an input
//
// The weight is [G, H, H], and only the forward pass has a bias [G, H]. `starts` is the int64 first row of
// each time and then the count of rows, or none if every time has the whole batch.
//
// A back end may give a forward pass the input's projection to do as well. `given` is then the input, [rows,
// features], and the projection's weight [G, H, features] and its bias follow the other inputs.
#pragma once

#include <cstdint>

#include "formulas/recurrent.h"

namespace fl {

struct RecurrenceAttributes {
  struct Input {
    enum { Weight, Bias, Given, H, C, Starts, Kept, Projection, ProjectionBias };
  };
  struct Result {
    enum { Out, H, C, Extra, Kept };
  };

  Cell cell;
  int64_t times, batch, units;
  int64_t backward;
  int64_t descending;  ///< Whether this pass starts from the last time.
  int64_t features = 0;

  int64_t time_at(int64_t turn) const { return descending ? times - 1 - turn : turn; }
};

/// Calls `body<cell>()`.
template <class F>
auto with_cell(Cell cell, const F& body) {
  switch (cell) {
    case Cell::Tanh: return body.template operator()<Cell::Tanh>();
    case Cell::Relu: return body.template operator()<Cell::Relu>();
    case Cell::Lstm: return body.template operator()<Cell::Lstm>();
    default: return body.template operator()<Cell::Gru>();
  }
}

}  // namespace fl
