#include "config/load.h"

#include <fmt/core.h>

#include "base/posix.h"
#include "config/defaults.h"
#include "config/schema.h"
#include "config/sdp.h"
#include "config/validate.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{4} << 20;

std::string read_file(const std::string& path) {
  return read_whole_file(path, kMaxFileBytes, Layer::config,
                         "Give the path of a YAML config; examples/ has some.");
}

const Node& find_cfg(const Node& document, const std::string& file) {
  const auto is_root = [key = root_key_of(document)](const Node& node) {
    return node.key == "gpuwire" || node.key == "daqiri" || node.key == key;
  };
  const auto refuse = [&](const Node& where, std::string_view problem, const std::string& advice) {
    return Error(Layer::config, fmt::format("{}:{}: {}", file, std::max(where.line, 1), problem),
                 advice);
  };
  const Node* root = nullptr;
  for (const Node& section : document.children) {
    if (!is_root(section)) continue;
    if (root != nullptr) throw refuse(section, section.key + ": a second root key", "Keep one.");
    root = &section;
  }
  if (root == nullptr) {
    for (const Node& section : document.children) {
      if (const auto meant = nearest(section.key, {"gpuwire", "daqiri", "advanced_network"})) {
        throw refuse(section, section.key + ": unknown root key", "Did you mean '" + *meant + "'?");
      }
    }
    throw refuse(document, "there is no 'gpuwire:' or 'daqiri:' section",
                 "Start the config with 'gpuwire:', and 'cfg:' under it; examples/ has some.");
  }
  const Node* cfg = root->find("cfg");
  for (const Node& child : root->children) {
    if (&child == cfg) continue;
    throw refuse(child, fmt::format("{}.{}: unknown or repeated key", root->key, child.key),
                 "Only 'cfg:' belongs here; indent the settings under it.");
  }
  if (cfg == nullptr) throw refuse(*root, root->key + ".cfg: is missing", "Add 'cfg:' under it.");
  return *cfg;
}

Document read_tree(Node tree, const std::string& file, const std::vector<std::string>& overrides,
                   bool with_workload) {
  find_cfg(tree, file);  // An override must not hide that this is no config.
  for (const std::string& assignment : overrides) apply_override(tree, assignment);

  const auto origin = std::make_shared<ConfigOrigin>();
  origin->file = file;
  Problems problems(origin);
  ReadContext context{*origin, problems};
  Document document;
  document.config = read_config(Value(find_cfg(tree, file), "", context));
  document.config.origin = origin;
  document.defaults = fill_defaults(document.config);
  if (with_workload) document.workload = read_workload(tree, context);
  check_config(document.config, problems);
  resolve_workload(document.workload, document.config, problems);
  problems.throw_if_any();
  document.warnings = problems.warnings();
  return document;
}

Document read_document(std::string_view text, const std::string& file,
                       const std::vector<std::string>& overrides, bool with_workload) {
  const std::string from_sdp = is_sdp(text) ? yaml_of_sdp(text, file) : "";
  return read_tree(parse_yaml(from_sdp.empty() ? text : from_sdp, file), file, overrides,
                   with_workload);
}

}  // namespace

Config config_of(Node tree, const std::vector<std::string>& overrides) {
  return read_tree(std::move(tree), "<dict>", overrides, false).config;
}

Document load_document(const std::string& path, const std::vector<std::string>& overrides) {
  return read_document(read_file(path), path, overrides, true);
}

Document parse_document(std::string_view yaml, const std::vector<std::string>& overrides) {
  return read_document(yaml, "<text>", overrides, true);
}

}  // namespace gpuwire::detail

namespace gpuwire {

Config load_config(const std::string& path, const std::vector<std::string>& overrides) {
  return detail::read_document(detail::read_file(path), path, overrides, false).config;
}

Config parse_config(std::string_view yaml, const std::vector<std::string>& overrides) {
  return detail::read_document(yaml, "<text>", overrides, false).config;
}

}  // namespace gpuwire
