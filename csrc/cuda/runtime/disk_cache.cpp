#include "cuda/runtime/disk_cache.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "core/error.h"

namespace fl::cuda {
namespace {

namespace fs = std::filesystem;

std::string digest(const std::string& data) { return text(std::hex, std::hash<std::string>()(data)); }

std::optional<fs::path> file_for(const std::string& key) {
  const std::pair<const char*, const char*> places[] = {{"FUSELET_CACHE_DIR", "kernels"},
                                                        {"XDG_CACHE_HOME", "fuselet/kernels"},
                                                        {"HOME", ".cache/fuselet/kernels"}};
  for (const auto& [variable, below] : places)
    if (const char* root = std::getenv(variable); root && *root) return fs::path(root) / below / digest(key);
  return std::nullopt;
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
}

}  // namespace fl::cuda
