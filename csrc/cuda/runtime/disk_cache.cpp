#include "cuda/runtime/disk_cache.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <random>
#include <vector>

#include "core/error.h"

namespace fl::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kDigestLength = 16;
/// A process looks at the cache's size with its first write, and again after each `kBytesBetweenTrims`.
constexpr uint64_t kMostBytes = 512 << 20, kBytesBetweenTrims = 16 << 20;

std::string digest(const std::string& data) {
  return text(std::hex, std::setfill('0'), std::setw(kDigestLength), std::hash<std::string>()(data));
}

bool is_digest(const std::string& name) {
  return name.size() == kDigestLength && name.find_first_not_of("0123456789abcdef") == name.npos;
}

std::optional<fs::path> file_for(const std::string& key) {
  const std::pair<const char*, const char*> places[] = {{"FUSELET_CACHE_DIR", "kernels"},
                                                        {"XDG_CACHE_HOME", "fuselet/kernels"},
                                                        {"HOME", ".cache/fuselet/kernels"}};
  for (const auto& [variable, below] : places)
    if (const char* root = std::getenv(variable); root && *root) return fs::path(root) / below / digest(key);
  return std::nullopt;
}

/// Keeps the most recently used of our files that fit. Other processes may add and remove some meanwhile.
void trim(const fs::path& directory) {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> files;
  std::error_code error, gone;
  for (fs::directory_iterator file(directory, error); file != end(file); file.increment(error)) {
    const fs::file_time_type used = file->last_write_time(gone);
    const uint64_t bytes = file->file_size(gone);
    if (!gone && is_digest(file->path().stem())) files.emplace_back(used, bytes, *file);
  }
  std::ranges::sort(files, std::greater());
  uint64_t total = 0;
  for (const auto& [used, bytes, path] : files)
    if ((total += bytes) > kMostBytes) fs::remove(path, gone);
}

}  // namespace

// A file holds the key, the value's digest and the value, with a zero byte after each of the first two.
std::optional<std::string> read_cached(const std::string& key) {
  const std::optional<fs::path> path = file_for(key);
  if (!path) return std::nullopt;
  std::ifstream file(*path, std::ios::binary);
  std::string stored_key, stored_digest;
  std::getline(file, stored_key, '\0');
  std::getline(file, stored_digest, '\0');
  if (!file || stored_key != key) return std::nullopt;
  std::string value = text(file.rdbuf());
  if (digest(value) != stored_digest) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(*path, fs::file_time_type::clock::now(), ignored);
  return value;
}

void write_cached(const std::string& key, const std::string& value) {
  const std::optional<fs::path> path = file_for(key);
  if (!path) return;
  std::error_code ignored;
  fs::create_directories(path->parent_path(), ignored);
  // Renaming is atomic, so a reader finds a whole file or none.
  const fs::path partial = fs::path(*path).replace_extension(text(std::random_device()()));
  std::ofstream file(partial, std::ios::binary);
  file << key << '\0' << digest(value) << '\0' << value;
  file.close();
  if (file) fs::rename(partial, *path, ignored);
  fs::remove(partial, ignored);

  static std::atomic<uint64_t> untrimmed = kBytesBetweenTrims;
  if ((untrimmed += key.size() + value.size()) < kBytesBetweenTrims) return;
  untrimmed = 0;
  trim(path->parent_path());
}

}  // namespace fl::cuda
