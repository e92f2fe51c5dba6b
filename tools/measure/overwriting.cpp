#include "measure/overwriting.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <zlib.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "record/old_files.h"
#include "record/pipe.h"
#include "record/sample_file.h"

namespace gpuwire::detail {
namespace {

std::atomic<bool> is_forced{false};

constexpr std::size_t kLongestConfig = std::size_t{1} << 20;
constexpr std::string_view kChecksumComment =
    "# `inspect` replaces this file only if it is unchanged: ";
constexpr const char* kCaptureAttribute = "user.gpuwire.made_from_capture";

bool is_page(const std::string& path) {
  const std::string start = start_of(path, 512);
  return start.starts_with("<!doctype html>") &&
         start.find(R"(<meta name="generator" content="gpuwire">)") != std::string::npos;
}

bool is_unchanged_config(const std::string& path) {
  const std::string text = start_of(path, kLongestConfig);
  const std::size_t comment = text.rfind(kChecksumComment);
  return comment != std::string::npos && text == with_checksum_comment(text.substr(0, comment));
}

/// Any later write changes it.
std::string size_and_time_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{} {}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool is_recording_from_capture(const std::string& path) {
  std::array<char, 64> value{};
  const ssize_t length = getxattr(path.c_str(), kCaptureAttribute, value.data(), value.size());
  return length > 0 && std::string_view(value.data(), length) == size_and_time_of(path);
}

bool is_output_from_capture(const std::string& path) {
  const std::string beside = path + ".meta.json";
  if (!holds_data(beside)) return false;
  // Only the top level matters, and deep nesting would overflow the stack.
  const auto is_shallow = [](int depth, auto&&...) { return depth <= 1; };
  const auto metadata = nlohmann::json::parse(std::ifstream(beside), is_shallow, false);
  std::error_code absent;
  const std::uintmax_t bytes = std::filesystem::file_size(path, absent);
  return metadata.is_object() && metadata.value("source", nlohmann::json()) == "capture" &&
         (absent || metadata.value("file_bytes", nlohmann::json()) == bytes);
}

/// Whether it is one of the files beside the samples that were made from a capture.
bool is_beside_output_from_capture(const std::string& path) {
  for (const auto& [ending, of_samples] :
       {std::pair(".gaps.csv", ""), {".meta.json", ""}, {".sigmf-meta", ".sigmf-data"}}) {
    if (path.ends_with(ending))
      return is_output_from_capture(path.substr(0, path.rfind(ending)) + of_samples);
  }
  return false;
}

}  // namespace

void allow_any_overwrite() {
  is_forced = true;
}

bool is_any_overwrite_allowed() {
  return is_forced;
}

std::string start_of(const std::string& path, std::size_t bytes) {
  if (!holds_data(path)) return {};
  std::string start(bytes, '\0');
  std::ifstream file(path);
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

bool is_result_file(const std::string& path) {
  return start_of(path, 64).starts_with(
      fmt::format("{{\n  \"schema\": {},\n  \"command\": ", kResultSchema));
}

bool can_be_made_again(const std::string& path) {
  return !holds_data(path) || is_result_file(path) || is_page(path) || is_unchanged_config(path) ||
         is_recording_from_capture(path) || is_output_from_capture(path) ||
         is_beside_output_from_capture(path);
}

void require_replaceable(const std::string& path) {
  if (is_forced || can_be_made_again(path)) return;
  throw Error(Layer::config,
              path + " already holds data, which gpuwire may not be able to make again",
              "Choose another name, or add --force to replace it.");
}

std::string with_checksum_comment(const std::string& config) {
  return fmt::format("{}{}{:08x}\n", config, kChecksumComment,
                     crc32_z(0, reinterpret_cast<const Bytef*>(config.data()), config.size()));
}

void mark_as_made_from_capture(const std::string& path) {
  const std::string value = size_and_time_of(path);
  setxattr(path.c_str(), kCaptureAttribute, value.data(), value.size(), 0);
}

std::string move_aside(const std::string& path) {
  const bool has_samples = holds_data(path);
  if (is_forced ||
      (!has_samples && std::ranges::all_of(sample_file_paths(path), can_be_made_again)))
    return {};
  const std::string kept = keep_old_sample_files(path);
  return has_samples ? fmt::format("moved the earlier {} to {}", path, kept)
                     : fmt::format("moved the files that an earlier run left beside {} to {}.*",
                                   path, kept);
}

}  // namespace gpuwire::detail
