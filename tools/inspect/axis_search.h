#pragma once

// Finds which of a header's numbers is time, and which tell the sources apart.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::detail {

/// A number that each packet, or each heap, has.
struct Column {
  std::vector<std::uint64_t> values;
  std::uint32_t bits = 0;
  int oddness = 0;  ///< Of two that fit equally well, the lower is the likelier.
};

struct TimeFit {
  std::size_t column = 0;
  Ratio step;
  bool is_exact = false;                 ///< Otherwise its values jitter.
  bool wraps = false;                    ///< In the capture.
  std::optional<std::uint64_t> modulus;  ///< If that is not the column's own.
  std::optional<std::size_t> carry;      ///< A column that rises by one at each wrap.
  double cycle = 0;                      ///< In steps.
  std::vector<std::int64_t> indices;
  std::size_t distinct = 0;
  std::int64_t furthest_back = 0;
};

struct SourceFit {
  std::size_t column = 0;
  std::vector<std::uint64_t> values;  ///< In order.
};

struct FoundAxes {
  TimeFit time;
  std::vector<SourceFit> sources;
  std::vector<std::uint64_t> cells;  ///< A number for each row's source.

  /// These give the keys of an axis that follow its `fields` or `item`.
  std::string time_keys() const;
  static std::string keys_of(const SourceFit& source);
  /// For people.
  std::string describe_time() const;
  static std::string describe(const SourceFit& source);
  /// Empty if nothing is in doubt.
  std::optional<std::string> doubt() const;
};

/// Up to three ways to give each row a slot of its own, the likeliest first. Time must take at
/// least `fewest_times` values.
std::vector<FoundAxes> find_axes(const std::vector<Column>& columns, std::size_t fewest_times);

}  // namespace gpuwire::detail
