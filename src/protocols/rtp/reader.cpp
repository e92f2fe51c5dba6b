#include "protocols/rtp/rtp.h"

#include "protocols/rtp/session.h"

namespace gpuwire::detail {
namespace {

/// A packet's index is its sequence number plus an offset. Where the timestamps have risen evenly
/// and then step, as after a silence that the sender left out, the offset follows them.
class RtpProtocol final : public RtpSession {
 public:
  explicit RtpProtocol(const Context& context) : RtpSession(context) {
    format_.time.base = 0;
    set_run_fields(RunFields(0, kRtpFixedBytes, 1)
                       .constant_bytes(0, 2)
                       .rising({16, 16})
                       .rising({32, 32})
                       .constant_bytes(8, kRtpFixedBytes));
  }

  std::uint32_t header_bytes() const override { return RtpHeader::kMostBytes; }
  std::uint32_t usual_header_bytes() const override { return kRtpFixedBytes; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

  bool has_doubts() const override { return !stepped_.empty(); }
  void settle_doubts() override {
    if (has_doubts()) release_stepped(true);
    flush();
  }
  void finish() override {
    RtpSession::finish();
    settle_doubts();
  }

 private:
  static constexpr std::uint32_t kComfortNoise = 13;
  static constexpr std::uint32_t kLongestEvent = 16;
  static constexpr std::uint32_t kUnknownType = UINT32_MAX;
  /// So many equal steps in a row show that the timestamp rises with the payload.
  static constexpr std::uint32_t kEvenSteps = 4;

  /// A short way for the usual packet. False, doing nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    const std::uint32_t overhead = kRtpFixedBytes + trailer_bytes_;
    Position position;
    if (datagram.size <= overhead + kLongestEvent ||
        load_be16(datagram.header) != (kPlainRtp << 8 | media_type_) ||
        !take_usual(read_rtp_fields(datagram.header), position))
      return false;
    return set_held_time(position, add(datagram, kRtpFixedBytes, datagram.size - overhead));
  }

  bool may_skip(const ArrivalRun& run, const Rounds& rounds) override {
    return RtpSession::may_skip(run, rounds) && is_in_step(last_, newest());
  }

  void skip(const ArrivalRun& run, const Rounds& rounds) override {
    RtpSession::skip(run, rounds);
    if (newest().sequence <= last_.sequence) return;
    last_ = newest();
    events_ = 0;
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    note_odd_packet();
    const RtpHeader header = parse_rtp(datagram);
    if (!header.is_valid || (!header.is_rtcp && header.payload_bytes < trailer_bytes_))
      return reject(kRtpInvalid);
    if (header.is_rtcp) return reject(kControlPacket);
    if (is_event(header)) {
      events_ += is_even() && header.sequence == ((last_.sequence + events_ + 1) & 0xffff) ? 1 : 0;
      return reject(kControlPacket);
    }
    take(
        header,
        [&](auto next) {
          next(add(datagram, header.payload_offset, header.payload_bytes - trailer_bytes_));
        },
        [&](const Position& position, Arrival& arrival) { set_held_time(position, arrival); });
  }

  /// Comfort noise and telephone events take sequence numbers, but hold no samples.
  bool is_event(const RtpHeader& header) {
    if (header.payload_bytes > kLongestEvent) {
      media_type_ = header.payload_type;
      return false;
    }
    return header.payload_type == kComfortNoise ||
           (media_type_ != kUnknownType && header.payload_type != media_type_);
  }

  bool is_even() const { return even_steps_ >= kEvenSteps; }
  bool is_in_step(const Position& from, const Position& to) const {
    return to.timestamp - from.timestamp ==
           static_cast<std::uint32_t>(to.sequence - from.sequence) * ticks_;
  }

  bool set_held_time(const Position& position, Arrival& arrival) override {
    arrival.is_unwrapped = position.is_certain;
    if (!is_in_step(last_, position) || !stepped_.empty() || !is_even()) [[unlikely]] {
      place_odd(position, arrival);
      return true;
    }
    arrival.set_time(position.sequence + offset_);
    if (position.sequence > last_.sequence) {
      last_ = position;
      events_ = 0;
    }
    return true;
  }

  /// For the last arrival.
  [[gnu::noinline]] void place_odd(const Position& position, Arrival& arrival) {
    note_odd_packet();
    const std::int64_t step = position.sequence - last_.sequence;
    if (!stepped_.empty() && position.sequence > stepped_position_.sequence) {
      const Arrival own = arrival;
      drop_last();
      release_stepped(is_in_step(stepped_position_, position));
      set_held_time(position, add(own));
      return;
    }
    const bool is_before_step =
        position.sequence < first_since_step_ && !is_in_step(last_, position);
    arrival.set_time(position.sequence + (is_before_step ? offset_before_step_ : offset_));
    if (is_even() && step > 0 && !is_in_step(last_, position) && stepped_.empty() &&
        hold_last(stepped_)) {
      stepped_position_ = position;
      return;
    }
    if (step <= 0) return;
    if (!is_even()) {
      const std::uint32_t ticks = position.timestamp - last_.timestamp;
      even_steps_ = ticks != 0 && is_in_step(last_, position) ? even_steps_ + 1 : 0;
      ticks_ = static_cast<std::uint32_t>(ticks / step);
    }
    last_ = position;
  }

  /// With `stays`, its timestamp is believed.
  void release_stepped(bool stays) {
    const Position position = stepped_position_;
    const std::int64_t ticks = static_cast<std::int32_t>(position.timestamp - last_.timestamp);
    const std::int64_t step = position.sequence - last_.sequence;
    const std::int64_t slots = ticks / ticks_;
    const bool is_whole = stays && ticks % ticks_ == 0 && slots > 0 && slots >= step - events_;
    if (is_whole) {
      first_since_step_ = position.sequence;
      offset_before_step_ = std::exchange(offset_, offset_ + slots - step);
    } else if (stays && slots > step) {
      restart();  // A silence that is no whole number of packets leaves them no slots.
    } else if (!stays && ++odd_packets_ % kEvenSteps == 0) {
      even_steps_ = 0;
    }
    held_.release(stepped_, [&](const Arrival& held) {
      Arrival& arrival = add(held);
      arrival.set_time(position.sequence + offset_);
      if (is_whole) arrival.idle_before = static_cast<std::uint32_t>(slots - step + events_);
    });
    if (stays) last_ = position;
    events_ = 0;
  }

  void end_sender() override { settle_doubts(); }
  void forget_sender() override {
    last_ = {INT64_MIN / 2};
    first_since_step_ = INT64_MIN;
    offset_ = events_ = even_steps_ = 0;
  }

  std::uint32_t media_type_ = kUnknownType;
  Position last_{INT64_MIN / 2};  ///< The latest whose timestamp is believed.
  std::uint32_t events_ = 0;      ///< Those that have followed it.
  std::uint32_t ticks_ = 0;       ///< For one packet.
  std::uint32_t even_steps_ = 0;
  std::uint32_t odd_packets_ = 0;
  std::int64_t offset_ = 0;
  std::int64_t offset_before_step_ = 0;
  std::int64_t first_since_step_ = INT64_MIN;
  HeldPackets::List stepped_;  ///< One packet, until the next shows whether its timestamp is right.
  Position stepped_position_;
};

}  // namespace

std::unique_ptr<Protocol> make_rtp_protocol(const ProtocolContext& context) {
  return std::make_unique<RtpProtocol>(context);
}

}  // namespace gpuwire::detail
