// YAML text to a tree, from yaml-cpp's events. Its own trees take far more memory than ours, and
// its LoadAll() never ends on a stray comma.

#include <fmt/core.h>
#include <iconv.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <istream>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "config/tree.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

class TreeBuilder final : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const std::string& file) : file_(file) {}

  /// How many nodes the parser has reported.
  std::size_t nodes() const { return nodes_; }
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
    ++nodes_;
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
  std::size_t nodes_ = 0;
};

/// Gives yaml-cpp the text. It keeps every token of a bracketed value in memory before it reports
/// any of them, in case that value turns out to be a key. This ends the text if it reads too far
/// ahead.
class LimitedText final : public std::streambuf {
 public:
  LimitedText(std::string text, const TreeBuilder& builder)
      : text_(std::move(text)), builder_(builder) {
    // The document itself would be such a value, if it is JSON. After this mark it cannot be a key.
    const std::size_t start = text_.find_first_not_of(" \r\n\xef\xbb\xbf");
    if (start != std::string::npos && text_[start] == '{') text_.insert(start, "--- ");
    setg(text_.data(), text_.data(), text_.data());
  }

  /// The line at which it was cut off, if it was.
  std::optional<std::ptrdiff_t> cut_line() const {
    if (marks_ <= kMostMarks) return std::nullopt;
    return std::count(eback(), egptr(), '\n') + 1;
  }

 private:
  static constexpr std::size_t kMostMarks = std::size_t{1} << 17;
  static constexpr std::size_t kPieceBytes = 4096;

  int_type underflow() override {
    if (marks_ <= kMostMarks && std::exchange(nodes_, builder_.nodes()) != builder_.nodes())
      marks_ = 0;
    const std::string_view piece = std::string_view(text_).substr(egptr() - eback(), kPieceBytes);
    for (const char each : piece) {
      if (each == '\n') is_in_comment_ = false;
      if (each == '#' && last_ == '\n') is_in_comment_ = true;
      if (each != ' ') last_ = each;
      marks_ +=
          !is_in_comment_ && std::string_view("[]{},:?&*!\"'").find(each) != std::string_view::npos
              ? 1
              : 0;
    }
    if (piece.empty() || marks_ > kMostMarks) return traits_type::eof();
    setg(eback(), egptr(), egptr() + piece.size());
    return traits_type::to_int_type(*gptr());
  }

  std::string text_;
  const TreeBuilder& builder_;
  std::size_t nodes_ = 0;
  std::size_t marks_ = 0;  ///< The characters that can begin a token, since the last node.
  char last_ = '\n';       ///< The last character that was not a space.
  bool is_in_comment_ = false;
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
  TreeBuilder builder(file);
  LimitedText limited(std::move(lines), builder);
  std::istream stream(&limited);
  const auto refuse_if_cut = [&] {
    if (!limited.cut_line()) return;
    throw Error(Layer::config,
                fmt::format("{}:{}: a value in brackets is too long", file, *limited.cut_line()),
                "Look for a bracket that is not closed, or write the value as an indented block.");
  };
  try {
    for (YAML::Parser parser(stream); parser.HandleNextDocument(builder);) {
    }
  } catch (const YAML::Exception& error) {
    refuse_if_cut();
    throw Error(Layer::config,
                fmt::format("{}:{}: not valid YAML: {}", file, error.mark.line + 1, error.msg),
                "Check the indentation, quotes and brackets on that line and the one before.");
  }
  refuse_if_cut();
  return builder.take();
}

}  // namespace gpuwire::detail
