#pragma once

#include <cstdint>
#include <optional>

namespace gpuwire {

/// A stretch of a stream with one clock and one description. Each batch lies in one segment. A new
/// one begins when the sender restarts, announces a change, or returns after a long outage.
///
/// A member is empty unless the stream or the config gives it.
struct Segment {
  std::uint64_t number = 0;               ///< Counts from 0 in each stage.
  std::optional<double> sample_rate{};    ///< In Hz. A complex sample counts as one.
  std::optional<double> frequency{};      ///< The centre of the band, in Hz.
  std::optional<double> bandwidth{};      ///< In Hz.
  std::optional<double> gain{};           ///< In dB.
  std::optional<std::uint32_t> width{};   ///< Of an image, in pixels.
  std::optional<std::uint32_t> height{};  ///< Of an image, in rows.
  /// GenICam's code for a camera's pixel format.
  std::optional<std::uint32_t> pixel_format{};

  bool operator==(const Segment&) const = default;
};

}  // namespace gpuwire
