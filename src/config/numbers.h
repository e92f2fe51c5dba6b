#pragma once

// Numbers that must be read exactly, and that a double or 64 bits cannot hold.

#include <optional>
#include <string>
#include <string_view>

#include "base/export.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// Decimal, perhaps with an exponent as in 1e12, or hexadecimal after "0x".
std::optional<AxisValue> parse_axis_value(std::string_view text);

/// A number above 0, or two with a slash between. In lowest terms. A decimal with all the digits of
/// a double is taken for the simplest fraction that rounds to it.
std::optional<Ratio> parse_ratio(std::string_view text);

/// Seconds since 1970, or a date and time as in ISO 8601. Returns nanoseconds since 1970.
GPUWIRE_TOOLS_API std::optional<std::int64_t> parse_utc(std::string_view text);

/// As parse_ratio() reads it.
GPUWIRE_TOOLS_API std::string format_ratio(const Ratio& ratio);
/// ISO 8601, to the nanosecond.
GPUWIRE_TOOLS_API std::string format_utc(std::int64_t ns);

}  // namespace gpuwire::detail
