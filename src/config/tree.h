#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/export.h"

namespace gpuwire::detail {

/// A YAML value with aliases and merge keys expanded. Repeated keys are kept, for the reader to
/// report.
struct GPUWIRE_TOOLS_API Node {
  enum class Kind { null, scalar, list, map };
  static constexpr int kFromOverride = -1;
  static constexpr int kNoLine = -2;  ///< It was never text.
  static constexpr int kDeepest = 64;
  static constexpr std::size_t kMostItems = 16384;  ///< In a list that is read.
  static constexpr std::size_t kMostBytes = std::size_t{48} << 20;

  Kind kind = Kind::null;
  std::string key{};  ///< In a map.
  std::string text{};
  std::vector<Node> children{};
  int line = 0;  ///< From 1, or one of those above.

  const Node* find(std::string_view wanted) const;
  Node* find(std::string_view wanted);
};

/// The key of the section that holds `cfg`, or "gpuwire" if there is none.
GPUWIRE_TOOLS_API std::string_view root_key_of(const Node& document);

/// Throws Error for text that is not YAML, or too large. `file` is for messages.
Node parse_yaml(std::string_view text, const std::string& file);

/// Applies "KEY.PATH=VALUE" to a document. Throws Error.
void apply_override(Node& document, std::string_view assignment);

}  // namespace gpuwire::detail
