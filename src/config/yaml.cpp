// YAML text to a tree, from yaml-cpp's events. Its own trees take far more memory than ours, and
// its LoadAll() never ends on a stray comma.

#include <fmt/core.h>
#include <iconv.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "base/text.h"
#include "config/tree.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const std::string& file) : file_(file) {}

  Node take() { return std::move(document_); }

 private:
  using Mark = YAML::Mark;
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;

  /// A node, with what a copy of it costs.
  struct SizedNode {
    Node node;
    std::size_t bytes = sizeof(Node);
    std::size_t height = 0;
  };
  struct Open {
    SizedNode so_far;
    Anchor anchor = YAML::NullAnchor;
    std::optional<Node> key{};
  };

  static SizedNode make(Node::Kind kind, const Mark& mark, const std::string& text = "") {
    return {{.kind = kind, .text = text, .line = mark.line + 1}, sizeof(Node) + text.size()};
  }

  void OnDocumentStart(const Mark& mark) override {
    if (std::exchange(document_at_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray character");
    anchors_.clear();
  }
  void OnDocumentEnd() override {}
  void OnNull(const Mark& mark, Anchor anchor) override {
    add(count_bytes_of(make(Node::Kind::null, mark)), anchor);
  }
  void OnScalar(const Mark& mark, const std::string& /*tag*/, Anchor anchor,
                const std::string& text) override {
    add(count_bytes_of(make(Node::Kind::scalar, mark, text)), anchor);
  }
  void OnAlias(const Mark& mark, Anchor anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) refuse(mark.line + 1, "an alias is inside its own anchor");
    add(count_bytes_of(found->second), YAML::NullAnchor);
  }
  void OnSequenceStart(const Mark& mark, const std::string& /*tag*/, Anchor anchor,
                       Style /*style*/) override {
    open_.push_back({count_bytes_of(make(Node::Kind::list, mark)), anchor});
  }
  void OnMapStart(const Mark& mark, const std::string& /*tag*/, Anchor anchor,
                  Style /*style*/) override {
    open_.push_back({count_bytes_of(make(Node::Kind::map, mark)), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override {
    merge(open_.back().so_far.node);
    close();
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    add(std::move(closed.so_far), closed.anchor);
  }

  void add(SizedNode item, Anchor anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = count_bytes_of(item);
    if (open_.empty()) return set_document(std::move(item.node));
    Open& parent = open_.back();
    parent.so_far.bytes += item.bytes;
    parent.so_far.height = std::max(parent.so_far.height, item.height + 1);
    if (parent.so_far.node.kind == Node::Kind::map) {
      if (!parent.key) return void(parent.key = std::move(item.node));
      item.node.key = lower_case(parent.key->text);
      item.node.line = parent.key->line;
      parent.key.reset();
    }
    parent.so_far.node.children.push_back(std::move(item.node));
  }

  void set_document(Node node) {
    if (node.kind == Node::Kind::null) return;
    if (document_.kind != Node::Kind::null) {
      throw Error(Layer::config, fmt::format("{}:{}: a second YAML document", file_, node.line),
                  "Remove the '---' before it, or move it to a file of its own.");
    }
    document_ = std::move(node);
  }

  /// The map's own keys win, then those of earlier merges.
  void merge(Node& map) const {
    if (map.find("<<") == nullptr) return;
    std::vector<Node> merged;
    std::set<std::string> keys;
    for (Node& child : std::exchange(map.children, {})) {
      if (child.key != "<<") {
        keys.insert(child.key);
        map.children.push_back(std::move(child));
      } else if (child.kind == Node::Kind::list) {
        std::move(child.children.begin(), child.children.end(), std::back_inserter(merged));
      } else {
        merged.push_back(std::move(child));
      }
    }
    for (Node& other : merged) {
      if (other.kind != Node::Kind::map)
        refuse(other.line, "'<<' merges something that is not a map");
      for (Node& child : other.children) {
        if (keys.insert(child.key).second) map.children.push_back(std::move(child));
      }
    }
  }

  SizedNode count_bytes_of(const SizedNode& item) {
    if (open_.size() + item.height > Node::kDeepest)
      refuse(item.node.line, fmt::format("nested more than {} deep", Node::kDeepest));
    if ((used_ += item.bytes) > Node::kMostBytes)
      refuse(item.node.line, "too large once its aliases are expanded");
    return item;
  }

  [[noreturn]] void refuse(int line, std::string_view problem) const {
    throw Error(Layer::config, fmt::format("{}:{}: {}", file_, line, problem),
                "Check the anchors (&name) and aliases (*name) there.");
  }

  const std::string& file_;
  Node document_;
  int document_at_ = -1;
  std::vector<Open> open_;
  std::map<Anchor, SizedNode> anchors_;
  std::size_t used_ = 0;
};

/// yaml-cpp reads UTF-16 too, but the checks before it do not.
std::string from_utf16(std::string text, const std::string& file) {
  if (!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff")) return text;
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t left = text.size();
  std::size_t room = converted.size();
  iconv_t converter = iconv_open("UTF-8", text[0] == '\xff' ? "UTF-16LE" : "UTF-16BE");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &left, &out, &room);
    iconv_close(converter);
  }
  if (left != 0)
    throw Error(Layer::config, file + " cannot be read as UTF-16", "Save it again, as UTF-8.");
  converted.resize(converted.size() - room);
  return converted;
}

/// yaml-cpp takes these for text or for blanks and misplaces what follows, so look for them first.
void refuse_false_spaces(std::string_view text, const std::string& file) {
  const std::string no_break = "\xc2\xa0";
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const std::string_view code = line.substr(0, line.find('#'));
    const std::size_t content = code.find_first_not_of(" \t\r");
    if (content == std::string_view::npos) continue;
    const bool tab = code.find('\t') < content;
    if (tab || code.substr(content).starts_with(no_break) ||
        code.find(":" + no_break) != std::string_view::npos) {
      throw Error(Layer::config,
                  fmt::format("{}:{}: {}", file, number,
                              tab ? "indented with a tab" : "has a no-break space"),
                  "Use ordinary spaces there.");
    }
  }
}

}  // namespace

Node parse_yaml(std::string_view text, const std::string& file) {
  std::string lines = from_utf16(std::string(text), file);
  // YAML allows lines to end in a bare CR, and yaml-cpp does not.
  if (lines.find('\n') == std::string::npos) std::replace(lines.begin(), lines.end(), '\r', '\n');
  // Zeros mean UTF-16 without a mark.
  if (lines.find('\0') == std::string::npos) refuse_false_spaces(lines, file);
  std::istringstream stream(std::move(lines));
  TreeBuilder builder(file);
  try {
    for (YAML::Parser parser(stream); parser.HandleNextDocument(builder);) {
    }
  } catch (const YAML::Exception& error) {
    throw Error(Layer::config,
                fmt::format("{}:{}: not valid YAML: {}", file, error.mark.line + 1, error.msg),
                "Check the indentation, quotes and brackets on that line and the one before.");
  }
  return builder.take();
}

}  // namespace gpuwire::detail
