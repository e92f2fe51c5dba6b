#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "protocols/vita49/vita49.h"

namespace gpuwire::detail {

/// What places one packet in time.
struct Vita49Stamp {
  std::uint32_t stream = 0;  ///< Its index in the config's list.
  std::uint32_t count = 0;
  std::uint32_t bytes = 0;  ///< Of samples. Never 0.
  std::uint32_t seconds = 0;
  std::uint64_t fraction = 0;
};

/// The number nearest to `near` whose low four bits are those of `count`. A tie goes forward.
inline std::int64_t nearest_with_count(std::int64_t near, std::uint32_t count) {
  return near + static_cast<std::int64_t>((count - static_cast<std::uint64_t>(near) + 7) % 16) - 7;
}

/// Turns the time between two timestamps into bytes of samples, and knows how far to trust that.
/// A unit is that of the timestamp's fraction.
class Vita49Clock {
 public:
  static constexpr std::size_t kMostFirstPackets = 96;

  /// From one packet to another of its stream, whose count and timestamp agree.
  struct Step {
    std::int64_t packets = 0;
    std::int64_t bytes = 0;
  };

  Vita49Clock() = default;
  /// `units_per_second` is 0 if the fraction runs on, and empty if it is not known yet.
  Vita49Clock(Vita49Header::Fraction kind, std::optional<double> units_per_second,
              double sample_bytes)
      : kind_(kind), units_per_second_(units_per_second), sample_bytes_(sample_bytes) {}

  /// Takes the first of the `nominal` rates, in bytes for each unit, that fits a segment's first
  /// packets, or else measures one. Returns a packet whose timestamp is sound, or null if the
  /// timestamps do not tell the time.
  const Vita49Stamp* learn(std::span<const Vita49Stamp> first,
                           std::span<const double> nominal = {});
  /// Measures the rate again, over a stretch without a step.
  void refine(const Vita49Stamp& from, const Vita49Stamp& to, std::int64_t bytes);
  /// A timestamp was off by so many bytes, and those after it were not.
  void note_outlier(double bytes);
  void tolerate_jitter_of(const Vita49Clock& other);

  double bytes_per_unit() const { return bytes_per_unit_; }
  double units_per_second() const { return units_per_second_.value_or(0); }
  double tolerance() const { return tolerance_; }
  bool is_nominal() const { return is_nominal_; }
  /// Whether the timestamps have shown no jitter.
  bool is_exact() const { return is_exact_; }

  std::optional<double> bytes_between(const Vita49Stamp& from, const Vita49Stamp& to) const;
  std::optional<Step> step_between(const Vita49Stamp& from, const Vita49Stamp& to);
  /// The usual case of that: the packets to one of the same size and second that is on time, or
  /// else 0.
  std::int64_t packets_between(const Vita49Stamp& from, const Vita49Stamp& to,
                               double packets_per_byte) const {
    constexpr double kFar = 0x1p20;
    const double bytes =
        static_cast<double>(static_cast<std::int64_t>(to.fraction - from.fraction)) *
        bytes_per_unit_;
    const double exact = bytes * packets_per_byte;
    if (((to.bytes ^ from.bytes) | (to.seconds ^ from.seconds)) != 0 || !(std::abs(exact) < kFar))
      return 0;
    const std::int64_t packets =
        static_cast<std::int64_t>(exact + (kFar + 0.5)) - static_cast<std::int64_t>(kFar);
    const bool agrees = ((to.count - from.count - packets) & 15) == 0 &&
                        std::abs(bytes - static_cast<double>(packets * from.bytes)) <= tolerance_;
    return agrees ? packets : 0;
  }

 private:
  /// Between two neighbours among the first packets.
  struct Interval {
    const Vita49Stamp* from = nullptr;
    double bytes = 0;
    double units = 0;
  };

  std::optional<double> units_between(const Vita49Stamp& from, const Vita49Stamp& to) const;
  std::span<Interval> find_intervals(std::span<const Vita49Stamp> first, bool by_time,
                                     std::span<Interval> room) const;
  static std::span<Interval> keep_usual(std::span<Interval> intervals, double share, double units);
  void set_tolerance(std::span<const Interval> intervals);

  Vita49Header::Fraction kind_ = Vita49Header::Fraction::none;
  std::optional<double> units_per_second_;
  double sample_bytes_ = 1;
  double bytes_per_unit_ = 0;
  double tolerance_ = 0;       ///< In bytes.
  double measured_bytes_ = 0;  ///< Those that the rate was measured over.
  double last_outlier_ = 0;
  bool is_nominal_ = false;
  bool is_exact_ = false;
};

}  // namespace gpuwire::detail
