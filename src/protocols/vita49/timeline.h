#pragma once

#include <vector>

#include "protocols/vita49/clock.h"

namespace gpuwire::detail {

/// Gives each packet its place in its stream's run of bytes. While the count is unbroken, samples
/// are contiguous, unless the timestamps step by more than their jitter and stay there. A packet
/// whose timestamp is off is in doubt until those after it show which it is.
class Vita49Timeline {
 public:
  struct Point {
    Vita49Stamp stamp;
    std::int64_t slot = 0;     ///< Of its first byte, counted from the segment's anchor.
    std::uint32_t offset = 0;  ///< Within that slot.
  };
  struct Verdict {
    enum class Kind { wait, place, place_by_count, discard, restart };
    Kind kind = Kind::wait;
    std::size_t which = 0;  ///< Among the stream's doubts, in the order of arrival.
    Point point{};
  };

  explicit Vita49Timeline(std::size_t streams);

  /// `anchor` is at the start of slot 0. A packet can start at each multiple of `granule` bytes.
  void start(const Vita49Clock& clock, const Vita49Stamp& anchor, std::uint32_t slot_bytes,
             std::uint32_t granule);

  /// The usual case. Empty, doing nothing, unless the packet's count and timestamp put it a whole
  /// number of slots from its stream's last.
  std::optional<Point> follow(const Vita49Stamp& stamp) {
    Stream& stream = streams_[stamp.stream];
    const std::int64_t packets =
        stream.is_calm ? clock_.packets_between(stream.last->stamp, stamp, slots_per_byte_) : 0;
    if (packets == 0) return std::nullopt;
    Point& last = *stream.last;
    const Point point{stamp, last.slot + packets, last.offset};
    if (packets > 0) {
      last.stamp.count = stamp.count;
      last.stamp.fraction = stamp.fraction;
      last.slot = point.slot;
    }
    return point;
  }
  /// The slot that follow() would give the packet, or has given its stream's last.
  std::optional<std::int64_t> slot_of(const Vita49Stamp& stamp) const {
    const Stream& stream = streams_[stamp.stream];
    if (!stream.is_calm) return std::nullopt;
    const Point& last = *stream.last;
    const std::int64_t packets = clock_.packets_between(last.stamp, stamp, slots_per_byte_);
    if (packets == 0 && stamp.fraction != last.stamp.fraction) return std::nullopt;
    return last.slot + packets;
  }
  /// For any other packet. Call decide() until it says to wait.
  void doubt(const Vita49Stamp& stamp);
  /// Settles one of the stream's doubts, if it can. With `is_final` it always can.
  Verdict decide(std::uint32_t index, bool is_final);
  /// In the order of arrival.
  const std::vector<Vita49Stamp>& doubts_of(std::uint32_t stream) const {
    return streams_[stream].doubts;
  }
  void forget_doubts_of(std::uint32_t stream) { streams_[stream].doubts.clear(); }

  /// Makes the stream's next packet one that follow() does not take.
  void unsettle(std::uint32_t stream) { streams_[stream].is_calm = false; }

  const Vita49Clock& clock() const { return clock_; }
  /// A recent packet whose timestamp is sound.
  const Point& reference() const { return *streams_[anchor_stream_].last; }

 private:
  struct Stream {
    std::optional<Point> last;         ///< The latest whose timestamp is sound.
    std::optional<Point> before_step;  ///< For packets from before the last step that come late.
    Point since;                       ///< The first after that step.
    std::vector<Vita49Stamp> doubts;
    std::uint32_t placed_past_doubt = 0;
    bool is_calm = false;  ///< It has no doubts, and its last packet has a slot's size.
  };

  std::int64_t byte_of(const Point& point) const { return point.slot * slot_bytes_ + point.offset; }
  Point point_at(const Vita49Stamp& stamp, std::int64_t byte) const;
  /// Where its timestamp alone puts it, if that is where a packet can start.
  std::optional<std::int64_t> byte_by_time(const Point& from, const Vita49Stamp& stamp) const;
  bool is_followed(const Stream& stream, std::size_t which, std::uint32_t packets);
  Verdict settle(Stream& stream, std::size_t which, Verdict::Kind kind, std::int64_t byte = 0);
  Verdict restart(Stream& stream);
  Verdict join(Stream& stream);
  Verdict decide_on_line(Stream& stream, bool is_final);
  Verdict decide_outlier(Stream& stream, std::size_t which, std::int64_t packets_to_next);
  Verdict decide_step(Stream& stream, bool is_final);
  Verdict decide_rate(Stream& stream, bool is_final);

  Vita49Clock clock_;
  std::int64_t slot_bytes_ = 1;
  double slots_per_byte_ = 1;
  std::int64_t granule_ = 1;
  std::uint32_t anchor_stream_ = 0;
  bool has_placed_ = false;
  std::vector<Stream> streams_;
};

}  // namespace gpuwire::detail
