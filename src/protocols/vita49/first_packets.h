#pragma once

#include <array>

#include "protocols/vita49/clock.h"

namespace gpuwire::detail {

/// The stamps of a segment's first packets, which give its clock, slot size and first index.
class Vita49FirstPackets {
 public:
  /// It says what the timestamps are, until the next call.
  void set_header(const Vita49Header& header) { header_ = header; }
  /// Needs room().
  void add(const Vita49Stamp& stamp) { stamps_[count_++] = stamp; }
  void clear() { count_ = 0; }

  bool empty() const { return count_ == 0; }
  std::size_t room() const { return stamps_.size() - count_; }
  std::span<const Vita49Stamp> stamps() const { return std::span(stamps_).first(count_); }

  /// Whether waiting for more would show nothing new.
  bool are_enough(const std::optional<DataTypes>& types, std::optional<Ratio> rate) const;
  /// As Vita49Clock::learn(), with the nominal rates that the types and sample rate allow.
  const Vita49Stamp* learn(const std::optional<DataTypes>& types, std::optional<Ratio> rate,
                           Vita49Clock& clock) const;
  std::uint32_t usual_bytes() const;

  // The time index of the slot that starts with the anchor.
  /// Indices count on from the very first packet's count, unless its timestamp is far off.
  Int128 index_by_count(const Vita49Stamp& anchor, const Vita49Clock& clock,
                        std::uint32_t slot_bytes) const;
  /// Separate receivers then give one batch the same id.
  Int128 index_by_time(const Vita49Stamp& anchor, const Vita49Clock& clock,
                       std::uint32_t slot_bytes, Ratio rate) const;

 private:
  Vita49Header header_;
  std::array<Vita49Stamp, Vita49Clock::kMostFirstPackets> stamps_{};
  std::size_t count_ = 0;
};

}  // namespace gpuwire::detail
