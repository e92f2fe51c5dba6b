#pragma once

// Reads typed values from the tree, reporting problems instead of stopping at them.

#include <concepts>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "config/names.h"
#include "config/problems.h"
#include "config/tree.h"

namespace gpuwire::detail {

struct ReadContext {
  ConfigOrigin& origin;
  Problems& problems;
  bool tolerate_unknown_keys = false;
  std::string socket_protocol{};  ///< From the older key `protocol`, or empty.
};

/// A node with its path.
class Value {
 public:
  Value(const Node& node, std::string path, ReadContext& context);

  const Node& node() const { return node_; }
  const std::string& path() const { return path_; }
  ReadContext& context() const { return context_; }
  void error(std::string_view problem, std::string_view fix) const;

  // Each of these is empty once it has reported a problem or noted a placeholder.
  std::optional<std::string> text() const;
  std::optional<std::string> filled_text() const;
  std::optional<std::uint64_t> whole_number(std::uint64_t most) const;
  std::optional<std::size_t> choice(const std::vector<std::string>& names) const;

 private:
  const Node& node_;
  std::string path_;
  ReadContext& context_;
};

// read() returns whether it has set the target. Structs provide read_fields(Fields&, T&).

bool read(const Value& value, std::string& target);
bool read(const Value& value, bool& target);
bool read(const Value& value, double& target);
bool read(const Value& value, PortRange& target);

template <std::integral T>
bool read(const Value& value, T& target) {
  const auto number = value.whole_number(std::numeric_limits<T>::max());
  if (number) target = static_cast<T>(*number);
  return number.has_value();
}

template <class T>
  requires std::is_enum_v<T>
bool read(const Value& value, T& target) {
  const auto names = names_of(T{});
  const auto index = value.choice({names.begin(), names.end()});
  if (index) target = static_cast<T>(*index);
  return index.has_value();
}

template <class T>
bool read(const Value& value, Defaulted<T>& target) {
  T inner{};
  if (!read(value, inner)) return false;
  target = inner;
  return true;
}

/// The keys of one map. finish() reports those that nobody asked for.
class Fields {
 public:
  explicit Fields(const Value& map);

  const Value& value() const { return map_; }
  bool has(std::string_view key) const { return map_.node().find(key) != nullptr; }
  /// Notes `key` as known. Empty if it is absent or has no value.
  std::optional<Value> take(std::string_view key);
  void error(std::string_view key, std::string_view problem, std::string_view fix) const;

  template <class T>
  void optional(std::string_view key, T& target) {
    if (const auto child = take(key)) read(*child, target);
  }

  template <class T>
  void required(std::string_view key, T& target) {
    if (const auto child = take(key)) {
      read(*child, target);
    } else {
      require(key);
    }
  }
  /// For a key that take() did not find.
  void require(std::string_view key) { missing_.emplace_back(key); }

  void finish();

 private:
  Value map_;
  std::vector<std::string> known_;
  std::vector<std::string> missing_;
};

template <class T>
concept HasFields = requires(Fields& fields, T& target) { read_fields(fields, target); };

template <HasFields T>
bool read(const Value& value, T& target) {
  Fields fields(value);
  read_fields(fields, target);
  fields.finish();
  return true;
}

template <class T>
bool read(const Value& value, std::optional<T>& target) {
  T inner{};
  if (!read(value, inner)) return false;
  target = std::move(inner);
  return true;
}

template <class T>
bool read(const Value& value, std::vector<T>& target) {
  const Node& node = value.node();
  const bool bare = node.kind != Node::Kind::list;
  if (!bare && node.children.size() > Node::kMostItems) {
    value.error("has more than " + std::to_string(Node::kMostItems) + " items", "Use fewer.");
    return false;
  }
  target.resize(bare ? 1 : node.children.size());
  for (std::size_t i = 0; i < target.size(); ++i) {
    read(Value(bare ? node : node.children[i], item_path("", value.path(), i), value.context()),
         target[i]);
  }
  return true;
}

}  // namespace gpuwire::detail
