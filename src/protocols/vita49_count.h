#pragma once

// Unwraps VITA 49's 4-bit packet count, with the help of timestamps where there are any.

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "protocols/vita49.h"

namespace gpuwire::detail {

/// What places one packet in time.
struct Vita49Stamp {
  std::uint32_t stream = 0;  ///< Its index in the config's list.
  std::uint32_t count = 0;
  std::uint32_t seconds = 0;
  std::uint64_t fraction = 0;
};

class Vita49Count {
 public:
  struct Index {
    std::int64_t value = 0;
    bool is_certain = false;  ///< The timestamp agrees with it.
  };
  /// A time between two packets, and how well it explains a stream's first packets.
  struct Fit {
    double period = 0;  ///< In the unit of the timestamp's fraction. 0 if there is none.
    std::size_t agreeing = 0;
    std::size_t anchor = 0;  ///< One of the packets that agree.
  };

  explicit Vita49Count(std::size_t streams) : streams_(streams) {}

  void set_clock(const Vita49Header& header);
  /// Counts the packets whose count and timestamp both fit the period, beside another of their
  /// stream.
  Fit try_period(std::span<const Vita49Stamp> first, double period) const;
  Fit find_period(std::span<const Vita49Stamp> first) const;
  /// Call once, before index_of().
  void start(std::span<const Vita49Stamp> first, const Fit& fit);
  Index index_of(const Vita49Stamp& stamp) {
    // Usually the packet is near one of the same second, and its count and timestamp agree.
    Stream& stream = streams_[stamp.stream];
    if (!stream.reference || stream.reference->stamp.seconds != stamp.seconds)
      return index_in_general(stamp);
    Point& reference = *stream.reference;
    const double periods =
        static_cast<double>(static_cast<std::int64_t>(stamp.fraction - reference.stamp.fraction)) *
        per_period_;
    constexpr double kFar = 0x1p30;
    if (!(std::abs(periods) < kFar)) return index_in_general(stamp);
    const std::int64_t steps =
        static_cast<std::int64_t>(periods + (kFar + 0.5)) - static_cast<std::int64_t>(kFar);
    const std::int64_t index = reference.index + steps;
    if (steps == 0 || ((index - stamp.count - stream.offset) & 15) != 0 ||
        std::abs(periods - static_cast<double>(steps)) >= kTolerance ||
        index >= origin_.index + next_span_)
      return index_in_general(stamp);
    reference.index = index;
    reference.stamp.count = stamp.count;
    reference.stamp.fraction = stamp.fraction;
    stream.last.reset();
    return {index, true};
  }

  double period() const { return period_; }

 private:
  /// How far a timestamp may be off, in packets, and still confirm a count.
  static constexpr double kTolerance = 0.25;

  struct Point {
    std::int64_t index = 0;
    Vita49Stamp stamp;
  };
  struct Stream {
    std::optional<Point> reference;  ///< A packet that is known to be right.
    std::optional<Point> last;       ///< It may be left out if it is the reference.
    std::uint32_t offset = 0;        ///< From its count to its index, modulo 16.
  };

  std::optional<double> time_between(const Vita49Stamp& from, const Vita49Stamp& to) const;
  std::optional<double> periods_between(const Vita49Stamp& from, const Vita49Stamp& to) const;
  bool agree(const Point& from, const Point& to) const;
  [[gnu::noinline]] Index index_in_general(Vita49Stamp stamp);
  Index join(Stream& stream, const Vita49Stamp& stamp);
  void refine_period(const Point& point);

  Vita49Header::Fraction fraction_kind_ = Vita49Header::Fraction::none;
  /// Of the fraction, in a second. 0 if it runs on. Empty until a second has been seen to pass.
  std::optional<double> units_per_second_;
  double period_ = 0;
  double per_period_ = 0;
  Point origin_;                ///< Where the span that the period is measured over starts.
  std::int64_t next_span_ = 2;  ///< The length at which to measure it again.
  std::vector<Stream> streams_;
};

}  // namespace gpuwire::detail
