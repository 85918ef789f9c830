#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace fl {

/// A description flattened to words, for use as a key that is compared in full.
using Words = std::vector<int64_t>;

struct WordsHash {
  size_t operator()(const Words& words) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
  }
};

}  // namespace fl
