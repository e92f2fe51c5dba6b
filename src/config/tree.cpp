#include "config/tree.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "config/derived.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

void mark_as_override(Node& node) {
  node.line = Node::kFromOverride;
  for (Node& child : node.children) mark_as_override(child);
}

[[noreturn]] void refuse_override(std::string_view assignment, std::string_view problem,
                                  const std::string& advice) {
  throw Error(Layer::config, fmt::format("--set {}: {}", assignment, problem), advice);
}

/// A list's item is chosen by index or by name; a map gains the key if it lacks it.
Node& descend(Node& node, std::string_view step, std::string_view assignment) {
  const auto index = parse_unsigned(step);
  if (node.kind == Node::Kind::list) {
    std::vector<std::string> names;
    for (Node& item : node.children) {
      const Node* name = item.find("name");
      if (name != nullptr && name->text == step) return item;
      if (name != nullptr) names.push_back(name->text);
    }
    if (index && *index < node.children.size()) return node.children[*index];
    if (!index && node.children.size() == 1) return descend(node.children[0], step, assignment);
    refuse_override(assignment, fmt::format("'{}' has no item '{}'", node.key, step),
                    fmt::format("Give an index below {}, or a name. {}", node.children.size(),
                                names.empty() ? "" : suggest(step, names)));
  }
  // A list of one may be written as a bare item.
  const Node* name = node.find("name");
  if (index == 0U || (name != nullptr && name->text == step && node.find(step) == nullptr)) {
    return node;
  }
  if (node.kind == Node::Kind::scalar) {
    refuse_override(assignment, fmt::format("'{}' is a value and has no '{}'", node.key, step),
                    "End the path at the value.");
  }
  node.kind = Node::Kind::map;
  if (Node* child = node.find(lower_case(step))) return *child;
  Node& added = node.children.emplace_back();
  added.key = lower_case(step);
  added.line = Node::kFromOverride;
  return added;
}

}  // namespace

const Node* Node::find(std::string_view wanted) const {
  return kind == Kind::map ? find_by(children, &Node::key, wanted) : nullptr;
}

Node* Node::find(std::string_view wanted) {
  return kind == Kind::map ? find_by(children, &Node::key, wanted) : nullptr;
}

std::string_view root_key_of(const Node& document) {
  for (const char* key : {"daqiri", "gpuwire", "advanced_network"}) {
    if (document.find(key) != nullptr) return key;
  }
  return "gpuwire";
}

void apply_override(Node& document, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  std::string path(trim(assignment.substr(0, equals)));
  std::erase(path, ']');
  std::replace(path.begin(), path.end(), '[', '.');
  auto steps = split(path, '.');
  if (equals == std::string_view::npos || std::count(steps.begin(), steps.end(), "") != 0) {
    refuse_override(assignment, "not of the form KEY.PATH=VALUE",
                    "For example: --set interfaces.0.rx.queues.0.batch_size=128");
  }

  // The root key and `cfg` may be left out.
  const std::string_view root = root_key_of(document);
  const std::string first = lower_case(steps[0]);
  steps[0] = first;
  if (steps[0] == "daqiri" || steps[0] == "gpuwire" || steps[0] == root) {
    steps[0] = root;
  } else if (document.find(steps[0]) == nullptr && !steps[0].starts_with("bench_")) {
    if (steps[0] != "cfg") steps.insert(steps.begin(), "cfg");
    steps.insert(steps.begin(), root);
  }
  Node* target = &document;
  for (const std::string_view step : steps) target = &descend(*target, step, assignment);

  const std::string_view text = trim(assignment.substr(equals + 1));
  Node value;
  if (text.find_first_of("[{\"'") == 0) {
    value = parse_yaml(text, "--set " + path);
  } else if (!text.empty()) {
    value.kind = Node::Kind::scalar;
    value.text = text;
  }
  value.key = target->key;
  mark_as_override(value);
  *target = std::move(value);
}

}  // namespace gpuwire::detail
