#include "config/numbers.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstring>
#include <ctime>
#include <utility>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

constexpr std::int64_t kNsPerSecond = 1'000'000'000;

struct Fraction {
  AxisValue numerator = 0;
  AxisValue denominator = 1;
};

Fraction in_lowest_terms(const Fraction& fraction) {
  AxisValue a = fraction.numerator;
  for (AxisValue b = fraction.denominator; b != 0;) a = std::exchange(b, a % b);
  return {fraction.numerator / a, fraction.denominator / a};
}

/// Exactly. Both of its parts are below 2^100.
std::optional<Fraction> parse_decimal(std::string_view text) {
  constexpr AxisValue kMost = AxisValue{1} << 96;
  if (const auto whole = parse_unsigned(text)) return Fraction{*whole};
  const std::string lowered = lower_case(trim(text));
  const std::vector<std::string_view> parts = split(lowered, 'e');
  const std::optional<double> exponent = parts.size() == 2 ? parse_real(parts[1]) : 0;
  if (!parse_real(text) || !exponent || std::abs(*exponent) > 30) return std::nullopt;
  Fraction value;
  int power = static_cast<int>(*exponent);
  bool after_point = false;
  for (const char letter : parts[0]) {
    if (letter == '-' || value.numerator >= kMost) return std::nullopt;
    after_point |= letter == '.';
    if (letter < '0') continue;
    value.numerator = value.numerator * 10 + (letter - '0');
    power -= after_point ? 1 : 0;
  }
  AxisValue& scaled = power > 0 ? value.numerator : value.denominator;
  for (int i = 0; i < std::abs(power); ++i, scaled *= 10) {
    if (scaled >= kMost) return std::nullopt;
  }
  return in_lowest_terms(value);
}

/// The first convergent of its continued fraction that no double tells from it.
Fraction simplest_like(const Fraction& exact) {
  const auto value_of = [](const Fraction& each) {
    return static_cast<long double>(each.numerator) / static_cast<long double>(each.denominator);
  };
  Fraction before{0, 1};
  Fraction last{1, 0};
  for (Fraction rest = exact; rest.denominator != 0;) {
    const AxisValue whole = rest.numerator / rest.denominator;
    rest = {rest.denominator, rest.numerator % rest.denominator};
    before = std::exchange(last, {whole * last.numerator + before.numerator,
                                  whole * last.denominator + before.denominator});
    if (std::abs(value_of(last) / value_of(exact) - 1) < 0x1p-52L) break;
  }
  return last;
}

std::optional<std::int64_t> to_whole_ns(std::string_view seconds) {
  const std::optional<Fraction> value = parse_decimal(seconds);
  if (!value || value->numerator / value->denominator >= INT64_MAX / kNsPerSecond ||
      value->denominator > UINT64_MAX)
    return std::nullopt;
  return static_cast<std::int64_t>(value->numerator * kNsPerSecond / value->denominator);
}

}  // namespace

std::optional<AxisValue> parse_axis_value(std::string_view text) {
  if (const auto size = parse_size(text)) return *size;
  const std::optional<Fraction> value = parse_decimal(text);
  return value && value->denominator == 1 ? std::optional(value->numerator) : std::nullopt;
}

std::optional<Ratio> parse_ratio(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '/');
  const std::optional<Fraction> above = parse_decimal(parts.front());
  const std::optional<Fraction> below =
      parts.size() == 2 ? parse_decimal(parts.back()) : Fraction{1};
  Fraction value;
  if (parts.size() > 2 || !above || !below || above->numerator == 0 || below->numerator == 0 ||
      __builtin_mul_overflow(above->numerator, below->denominator, &value.numerator) ||
      __builtin_mul_overflow(above->denominator, below->numerator, &value.denominator))
    return std::nullopt;
  value = in_lowest_terms(value);
  if (above->denominator != 1 && above->numerator >> 44 != 0) value = simplest_like(value);
  if (value.numerator > UINT64_MAX || value.denominator > UINT64_MAX) return std::nullopt;
  return Ratio{static_cast<std::uint64_t>(value.numerator),
               static_cast<std::uint64_t>(value.denominator)};
}

std::optional<std::int64_t> parse_utc(std::string_view text) {
  if (parse_real(text)) return to_whole_ns(text);
  std::string written(trim(text));
  if (written.size() == 10) written += "T00:00:00";
  if (written.size() > 10 && written[10] == ' ') written[10] = 'T';
  std::tm fields{};
  const char* rest = strptime(written.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (rest == nullptr) return std::nullopt;
  const std::size_t digits = *rest == '.' ? std::strspn(rest + 1, "0123456789") + 1 : 0;
  const auto fraction = to_whole_ns("0" + std::string(rest, digits));
  rest += digits;
  if (*rest != '\0') rest = strptime(rest, "%z", &fields);
  const std::int64_t zone = fields.tm_gmtoff;
  const int day = fields.tm_mday;
  const std::int64_t seconds = timegm(&fields) - zone;
  if (rest == nullptr || *rest != '\0' || !fraction || fields.tm_mday != day ||
      std::abs(seconds) >= INT64_MAX / kNsPerSecond)
    return std::nullopt;
  return seconds * kNsPerSecond + *fraction;
}

std::string format_ratio(const Ratio& ratio) {
  return ratio.denominator == 1 ? std::to_string(ratio.numerator)
                                : fmt::format("{}/{}", ratio.numerator, ratio.denominator);
}

std::string format_utc(std::int64_t ns) {
  const std::int64_t within = (ns % kNsPerSecond + kNsPerSecond) % kNsPerSecond;
  const std::time_t seconds = ns / kNsPerSecond - (ns % kNsPerSecond < 0 ? 1 : 0);
  std::tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &fields));
  return fmt::format("{}.{:09}Z", text.data(), within);
}

}  // namespace gpuwire::detail
