// Compiled kernels on disk, a file for each, under `FUSELET_CACHE_DIR` or else the user's cache directory.
// Processes may share it. A file that is damaged is a miss, and a directory that cannot be written is
// ignored. Past 512 MiB, the files that have gone unused for longest are removed.
#pragma once

#include <optional>
#include <string>

namespace fl::cuda {

std::optional<std::string> read_cached(const std::string& key);
void write_cached(const std::string& key, const std::string& value);

}  // namespace fl::cuda
