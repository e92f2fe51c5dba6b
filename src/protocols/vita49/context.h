#pragma once

#include <optional>
#include <span>

#include "base/export.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// What a stream's context packets have said of its samples.
struct Vita49Context {
  /// The fields that update() reads end within so many bytes.
  static constexpr std::uint32_t kMostBytes = 116;

  std::optional<Ratio> sample_rate;
  std::optional<double> frequency;
  std::optional<double> bandwidth;
  std::optional<double> gain;
  std::optional<std::uint32_t> payload_format;  ///< Its first word.

  /// Takes the fields that a packet's payload has, and keeps the others.
  GPUWIRE_TOOLS_API void update(std::span<const std::byte> payload);
  /// Empty for a format that no sample type describes.
  GPUWIRE_TOOLS_API std::optional<SampleType> type() const;
  bool is_complex() const { return (payload_format.value_or(0) >> 29 & 1) != 0; }
  std::optional<WireType> wire_type() const;
  /// Whether a field that both have differs.
  bool contradicts(const Vita49Context& other) const;
};

}  // namespace gpuwire::detail
