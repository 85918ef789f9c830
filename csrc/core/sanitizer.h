#pragma once

namespace fl {

/// Where this is true, memory is neither padded nor recycled, since that would hide faults from the
/// sanitizer.
#ifdef FUSELET_ADDRESS_SANITIZER
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

}  // namespace fl
