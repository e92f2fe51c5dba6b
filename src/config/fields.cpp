#include "config/fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "config/derived.h"

namespace gpuwire::detail {

Value::Value(const Node& node, std::string path, ReadContext& context)
    : node_(node), path_(std::move(path)), context_(context) {
  context_.origin.lines[path_] = node_.line;
}

void Value::error(std::string_view problem, std::string_view fix) const {
  context_.problems.error(path_, problem, fix);
}

std::optional<std::string> Value::text() const {
  if (node_.kind == Node::Kind::scalar) return std::string(trim(node_.text));
  if (node_.kind == Node::Kind::null) {
    error("has no value", "Give it one, or remove it.");
  } else {
    error(node_.kind == Node::Kind::list ? "is a list" : "is a map", "Give a single value.");
  }
  return std::nullopt;
}

std::optional<std::string> Value::filled_text() const {
  auto written = text();
  if (!written || !is_placeholder(*written)) return written;
  context_.origin.unfilled[path_] = *written;
  return std::nullopt;
}

std::optional<std::uint64_t> Value::whole_number(std::uint64_t most) const {
  const auto written = filled_text();
  if (!written) return std::nullopt;
  const auto number = parse_size(*written);
  if (number && *number <= most) return number;
  error(fmt::format("'{}' is {}", *written,
                    number || written->starts_with('-') ? "out of range" : "not a whole number"),
        fmt::format("Give a whole number from 0 to {}.", most));
  return std::nullopt;
}

std::optional<std::size_t> Value::choice(const std::vector<std::string>& names) const {
  const auto written = filled_text();
  if (!written) return std::nullopt;
  const auto found = std::find(names.begin(), names.end(), lower_case(*written));
  if (found != names.end()) return found - names.begin();
  std::vector<std::string> choices = names;
  std::erase(choices, "");
  error(fmt::format("'{}' is not one of {}", *written, join(choices)),
        nearest(*written, choices) ? suggest(*written, choices) : "Choose one of those.");
  return std::nullopt;
}

bool read(const Value& value, std::string& target) {
  const auto text = value.text();
  if (text) target = *text;
  return text.has_value();
}

bool read(const Value& value, bool& target) {
  const auto index = value.choice({"false", "true", "no", "yes", "off", "on"});
  if (index) target = *index % 2 == 1;
  return index.has_value();
}

bool read(const Value& value, double& target) {
  const auto text = value.filled_text();
  if (!text) return false;
  const auto number = parse_real(*text);
  if (number) {
    target = *number;
  } else {
    value.error(fmt::format("'{}' is not a number", *text), "Write it like 0.25 or 1e-3.");
  }
  return number.has_value();
}

bool read(const Value& value, PortRange& target) {
  const auto text = value.filled_text();
  if (!text) return false;
  const auto ends = split(*text, '-');
  const auto first = parse_unsigned(ends.front());
  const auto last = parse_unsigned(ends.back());
  if (ends.size() > 2 || !first || !last || *first > *last || *last > UINT16_MAX) {
    value.error(fmt::format("'{}' is not a port or a range of ports", *text),
                "Give a number up to 65535, or a rising range such as 1000-1010.");
    return false;
  }
  target = {static_cast<std::uint16_t>(*first), static_cast<std::uint16_t>(*last)};
  return true;
}

Fields::Fields(const Value& map) : map_(map) {
  const Node::Kind kind = map.node().kind;
  if (kind == Node::Kind::scalar || kind == Node::Kind::list) {
    map.error(kind == Node::Kind::list ? "is a list" : "is a single value",
              "Give it keys and values, indented below it.");
  }
}

std::optional<Value> Fields::take(std::string_view key) {
  known_.emplace_back(key);
  const Node* child = map_.node().find(key);
  if (child == nullptr) return std::nullopt;
  const Value value(*child, child_path(map_.path(), key), map_.context());
  return child->kind == Node::Kind::null ? std::nullopt : std::optional(value);
}

void Fields::error(std::string_view key, std::string_view problem, std::string_view fix) const {
  map_.context().problems.error(child_path(map_.path(), key), problem, fix);
}

void Fields::finish() {
  if (map_.node().kind == Node::Kind::list) return;
  ReadContext& context = map_.context();
  std::map<std::string_view, int> seen;
  for (const Node& child : map_.node().children) {
    const std::string path = child_path(map_.path(), child.key);
    const auto [earlier, is_first] = seen.emplace(child.key, child.line);
    if (is_first && std::count(known_.begin(), known_.end(), child.key) != 0) continue;

    context.origin.lines[path] = child.line;
    const auto meant = nearest(child.key, known_);
    if (!is_first) {
      error(child.key, fmt::format("repeats the key on line {}", earlier->second), "Keep one.");
    } else if (context.tolerate_unknown_keys && (!meant || has(*meant) || missing_.empty())) {
      context.problems.warn(path, "unknown key, ignored. " + suggest(child.key, known_));
    } else {
      error(child.key, "unknown key", suggest(child.key, known_));
      if (meant && !has(*meant)) context.problems.excuse(child_path(map_.path(), *meant));
    }
  }
  for (const std::string& key : missing_) {
    error(key, has(key) ? "has no value" : "is missing",
          fmt::format("Give a value for '{}'.", key));
  }
}

}  // namespace gpuwire::detail
