#pragma once

// Clocks that count leap seconds, as Unix time, which does not.

#include <array>
#include <cstdint>

namespace gpuwire::detail {

/// The Unix time just after each leap second since 2000.
constexpr std::array<std::int64_t, 5> kLeapSeconds{1136073600, 1230768000, 1341100800, 1435708800,
                                                   1483228800};

/// The Unix time that is `seconds` of true duration after `start`, a Unix time in 2000 or later.
constexpr std::int64_t unix_time_after(std::int64_t start, std::int64_t seconds) {
  std::int64_t time = start + seconds;
  for (const std::int64_t leap : kLeapSeconds) time -= leap > start && time >= leap ? 1 : 0;
  return time;
}

constexpr std::int64_t kUnixYear2000 = 946684800;

/// For seconds since 1970 that include the leap seconds, and times from 2000 on.
constexpr std::int64_t unix_time_of_utc_count(std::int64_t seconds) {
  constexpr std::int64_t kLeapSecondsBefore2000 = 22;
  return unix_time_after(kUnixYear2000, seconds - kLeapSecondsBefore2000 - kUnixYear2000);
}

/// For times from 2000 on.
constexpr std::int64_t unix_time_of_gps(std::int64_t seconds) {
  constexpr std::int64_t kGpsYear2000 = 630720013;
  return unix_time_after(kUnixYear2000, seconds - kGpsYear2000);
}

}  // namespace gpuwire::detail
