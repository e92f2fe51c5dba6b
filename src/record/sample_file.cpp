#include "record/sample_file.h"

#include <filesystem>

#include "base/text.h"
#include "record/old_files.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {
namespace {

constexpr std::string_view kSigmfData = ".sigmf-data";

}  // namespace

bool is_npy(const std::string& path) {
  return lower_case(path).ends_with(".npy");
}

bool is_sigmf(const std::string& path) {
  return path.ends_with(kSigmfData);
}

bool is_hdf5(const std::string& path) {
  const std::string ending = lower_case(std::filesystem::path(path).extension().string());
  return ending == ".h5" || ending == ".hdf5" || ending == ".nxs";
}

std::vector<std::string> sample_file_paths(const std::string& path) {
  if (is_hdf5(path)) return {path};
  std::vector<std::string> paths{path, path + ".gaps.csv", path + ".meta.json"};
  if (is_sigmf(path))
    paths.push_back(path.substr(0, path.size() - kSigmfData.size()) + ".sigmf-meta");
  return paths;
}

std::string path_with_part(const std::string& path, const std::string& part) {
  std::filesystem::path stem(path);
  const std::string extension = stem.extension();
  return stem.replace_extension().string() + "." + part + extension;
}

std::string keep_old_sample_files(const std::string& path) {
  const std::vector<std::string> old = sample_file_paths(path);
  if (std::ranges::none_of(old, holds_data)) return {};
  // A link stays, so that the new file goes where it leads.
  const std::string target =
      std::filesystem::is_symlink(path) ? std::filesystem::weakly_canonical(path).string() : path;
  for (unsigned attempt = 0;; ++attempt) {
    const std::vector<std::string> kept = sample_file_paths(name_for_keeping(target, attempt));
    const auto exists = [](const std::string& each) { return std::filesystem::exists(each); };
    if (std::ranges::any_of(kept, exists)) continue;
    if (exists(target) && !rename_unless_taken(target, kept[0])) continue;
    for (std::size_t i = 1; i < std::min(old.size(), kept.size()); ++i) {
      if (exists(old[i])) rename_unless_taken(old[i], kept[i]);
    }
    return kept[0];
  }
}

bool have_same_layout(const BatchLayout& a, const BatchLayout& b) {
  const auto type_of = [](const StreamFormat& format) {
    return format.types ? std::pair(format.types->output_type, format.types->complex)
                        : std::pair(SampleType::uint8, false);
  };
  return a.shape == b.shape && a.mask_shape == b.mask_shape &&
         type_of(a.format) == type_of(b.format);
}

}  // namespace gpuwire::detail
