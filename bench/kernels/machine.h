// What the machine can do at best, measured with the current instruction set and thread count.
#pragma once

#include <cstdint>
#include <functional>

namespace fl::bench {

/// The median time of a call, in seconds, over about `seconds`.
double median_seconds(double seconds, const std::function<void()>& work);

double peak_flops();
/// Bytes read and written a second by a copy that touches `bytes` in all, so it meets the same cache as a
/// step of that size.
double peak_bandwidth(int64_t bytes);

}  // namespace fl::bench
