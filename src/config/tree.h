#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuwire::detail {

/// A YAML value with aliases and merge keys expanded. Repeated keys are kept, for the reader to
/// report.
struct Node {
  enum class Kind { null, scalar, list, map };
  static constexpr int kFromOverride = -1;

  Kind kind = Kind::null;
  std::string key;  ///< In a map.
  std::string text;
  std::vector<Node> children;
  int line = 0;  ///< From 1, or kFromOverride.

  const Node* find(std::string_view wanted) const;
  Node* find(std::string_view wanted);
};

/// Throws Error for text that is not YAML, or too large. `file` is for messages.
Node parse_yaml(std::string_view text, const std::string& file);

/// Applies "KEY.PATH=VALUE" to a document. Throws Error.
void apply_override(Node& document, std::string_view assignment);

}  // namespace gpuwire::detail
