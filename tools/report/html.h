#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace gpuwire::detail {

/// Markup. Text gets in only by being escaped, so nothing in a result file can become a tag.
class Html {
 public:
  Html() = default;

  /// Fills the {} of a pattern with numbers, other Html, and text, which it escapes.
  template <class... Parts>
  static Html of(const char* pattern, const Parts&... parts) {
    Html html;
    html.markup_ = fmt::format(fmt::runtime(pattern), safe(parts)...);
    return html;
  }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  static std::string_view safe(const Html& html) { return html.markup_; }
  static double safe(double number) { return number; }
  static std::string safe(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
      const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
      escaped += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
    }
    return escaped;
  }

  std::string markup_;
};

}  // namespace gpuwire::detail
