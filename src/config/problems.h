#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/export.h"

namespace gpuwire::detail {

/// Where a config came from. Paths look like "interfaces[0].rx.queues[1].batch_size".
struct ConfigOrigin {
  std::string file;
  std::map<std::string, int, std::less<>> lines;
  /// Placeholders where a number or a choice belongs. Those in text stay in the config itself.
  std::map<std::string, std::string> unfilled;
};

GPUWIRE_TOOLS_API std::string child_path(std::string_view parent, std::string_view key);
std::string item_path(std::string_view parent, std::string_view key, std::size_t index);
/// "file:line: path", or as much of it as is known.
std::string locate(const ConfigOrigin* origin, std::string_view path);

/// Gathers what is wrong with a config, so that one error can list it all.
class Problems {
 public:
  explicit Problems(std::shared_ptr<const ConfigOrigin> origin) : origin_(std::move(origin)) {}

  /// Only the first error for a path, or for what lies under it, is kept. The hundredth throws.
  void error(const std::string& path, std::string_view problem, std::string_view fix);
  void warn(const std::string& path, std::string_view problem);
  /// Drops later errors for `path`, whose cause has been reported elsewhere.
  void excuse(const std::string& path) { reported_.insert(path); }
  /// Whether the value at `path` is wrong or unfilled, so that nothing should be concluded from it.
  bool is_unsound(std::string_view path) const;

  void throw_if_any() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  struct Entry {
    int line;
    std::string message;
    std::string fix;
  };

  std::shared_ptr<const ConfigOrigin> origin_;
  std::set<std::string, std::less<>> reported_;
  std::vector<Entry> errors_;
  std::vector<std::string> warnings_;
};

}  // namespace gpuwire::detail
