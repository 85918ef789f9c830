// A count of arithmetic, for `fuselet.summary`.
#pragma once

namespace fl::ops {

/// Those of all the products and convolutions that this thread has recorded since it was last cleared, by the
/// textbook algorithms.
inline thread_local double recorded_multiply_adds = 0;

}  // namespace fl::ops
