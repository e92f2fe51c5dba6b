#include "configs.h"

#include <filesystem>

#include "base/text.h"
#include "config/load.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

using detail::Node;

class TreeMaker {
 public:
  Node make(nb::handle value, const std::string& key, int depth) {
    // A container may hold itself, or another one many times over.
    if (depth > Node::kDeepest || (bytes_ += sizeof(Node) + key.size()) > Node::kMostBytes)
      raise(PyExc_ValueError, "the config is nested too deeply, or too large");
    Node node{.key = detail::lower_case(key), .line = Node::kNoLine};
    if (value.is_none()) return node;
    if (nb::isinstance(value, mapping_)) {
      node.kind = Node::Kind::map;
      for (const nb::handle name : nb::list(value))
        node.children.push_back(make(value[name], nb::cast<std::string>(nb::str(name)), depth + 1));
    } else if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {
      node.kind = Node::Kind::list;
      for (const nb::handle item : nb::tuple(value)) {
        node.children.push_back(make(item, key, depth + 1));
        node.children.back().key.clear();
      }
    } else if (PyUnicode_Check(value.ptr()) || nb::isinstance(value, real_)) {
      node.kind = Node::Kind::scalar;
      node.text = nb::cast<std::string>(nb::str(value));
      bytes_ += node.text.size();
    } else {
      raise(PyExc_TypeError,
            fmt::format("the config's '{}' is a {}; use dicts, lists, strings and numbers", key,
                        nb::type_name(value.type()).c_str()));
    }
    return node;
  }

 private:
  nb::object mapping_ = nb::module_::import_("collections.abc").attr("Mapping");
  nb::object real_ = nb::module_::import_("numbers").attr("Real");
  std::size_t bytes_ = 0;
};

Node under(const char* key, Node child) {
  child.key = key;
  return {.kind = Node::Kind::map, .children = {std::move(child)}, .line = Node::kNoLine};
}

}  // namespace

Node to_tree(nb::handle value) {
  return TreeMaker().make(value, {}, 0);
}

Config to_config(nb::handle config, const std::vector<std::string>& overrides) {
  if (std::filesystem::path path; nb::try_cast(config, path)) {
    if (path.native().find('\n') != std::string::npos)
      raise(PyExc_ValueError, "a string is a config's path; turn YAML text into a dict first");
    const WithoutGil unlocked;
    return load_config(path, overrides);
  }
  Node tree = nb::hasattr(config, "keys") ? to_tree(config) : Node{};
  if (tree.kind != Node::Kind::map) {
    raise(PyExc_TypeError, fmt::format("config must be a path or a dict, not {}",
                                       nb::type_name(config.type()).c_str()));
  }
  if (tree.find(detail::root_key_of(tree)) == nullptr) {
    if (tree.find("cfg") == nullptr) tree = under("cfg", std::move(tree));
    tree = under("gpuwire", std::move(tree));
  }
  return detail::config_of(std::move(tree), overrides);
}

}  // namespace gpuwire::python
