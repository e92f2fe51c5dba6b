#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuwire::detail {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// Decimal, or hexadecimal after "0x".
std::optional<std::uint64_t> parse_unsigned(std::string_view text);
/// The same with an optional binary suffix: 4K, 4KiB, 1M, 2G.
std::optional<std::uint64_t> parse_size(std::string_view text);
/// A finite number.
std::optional<double> parse_real(std::string_view text);

/// "Did you mean 'x'?" if one choice is close to `word`; otherwise a list of the choices.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);
/// The choice that is close to `word`, if any.
std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& choices);

}  // namespace gpuwire::detail
