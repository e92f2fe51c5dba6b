#pragma once

#include <algorithm>
#include <vector>

#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {

/// What `rtp` and `rfc4175` share: following one sender through its sequence numbers.
///
/// A packet from another SSRC, a copy of an earlier packet, and one whose numbers contradict each
/// other can each mean that the sender has restarted. Such packets are held. The sender's next
/// ordinary packet shows that it has not, and a long run of them shows that it has.
class RtpSession : public Protocol {
 public:
  bool reads_last_word() const override { return true; }
  void finish() override;
  std::vector<std::string> warnings() const override;

 protected:
  /// Where a packet lies in the stream.
  struct Position {
    std::int64_t sequence = 0;  ///< Unwrapped.
    std::uint32_t timestamp = 0;
    bool is_certain = false;  ///< The timestamp confirms the number of wraps.
  };

  explicit RtpSession(const Context& context);

  /// Takes a packet that is plainly a new one of the sender's. False, doing nothing, for any other.
  bool take_usual(const RtpHeader& header, Position& position) {
    position = position_of(header);
    if (!is_plain(position) || header.ssrc != ssrc_ || !doubtful_.empty() || was_seen(position))
      return false;
    accept(position);
    return true;
  }

  /// What a round of a run adds to the numbers of each lane.
  struct Step {
    std::int64_t packets;
    std::uint32_t ticks;
  };
  static Step step_of(const Rounds& rounds);
  bool may_skip(const ArrivalRun& run, const Rounds& rounds) override;
  void skip(const ArrivalRun& run, const Rounds& rounds) override;
  const Position& newest() const { return newest_; }

  /// add_pieces() adds the packet's arrivals, calling its argument with each. The derived class
  /// then gives each its time, in set_time().
  template <class AddPieces, class SetTime>
  void take(const RtpHeader& header, AddPieces add_pieces, SetTime set_time) {
    Position position;
    const RejectReason* const doubt =
        take_usual(header, position) ? nullptr : check_unusual(header, position);
    if (doubt == nullptr) {
      if (!doubtful_.empty()) dismiss_doubtful();
      add_pieces([&](Arrival& arrival) { set_time(position, arrival); });
    } else if (may_be_restart(header, *doubt)) {
      add_pieces([&](Arrival& arrival) { hold_doubtful(header, arrival); });
      if (++doubtful_packets_ == kRestartRun) follow_restart();
    }
  }

  /// For arrivals that were held. False if the packet has no place in time.
  virtual bool set_held_time(const Position& position, Arrival& arrival) = 0;
  /// Places the packets that it holds, before a restart.
  virtual void end_sender() {}
  /// Forgets what it has learned of the sender.
  virtual void forget_sender() {}

 private:
  static constexpr std::uint32_t kRestartRun = 64;

  struct Seen {
    std::uint32_t timestamp = 0;
    std::uint32_t lap = 0;  ///< Changes with each wrap and each restart.
  };

  Position position_of(const RtpHeader& header) const {
    const std::int64_t step = static_cast<std::int16_t>(header.sequence - newest_.sequence - 1) + 1;
    const auto ticks = static_cast<std::int32_t>(header.timestamp - newest_.timestamp);
    const Position nearest{newest_.sequence + step, header.timestamp,
                           ticks_per_packet_ != 0 && ticks == step * ticks_per_packet_};
    if (nearest.is_certain || ticks_per_packet_ == 0 || ticks >= 0) return nearest;
    // Another queue may be more than half a lap behind.
    const std::int64_t back = ticks / ticks_per_packet_;
    if (ticks % ticks_per_packet_ != 0 || (back - step) % 65536 != 0) return nearest;
    return {newest_.sequence + back, header.timestamp, true};
  }

  static constexpr std::int64_t kLongestStepInFrame = 16384;
  static constexpr std::int64_t kLongestPlainStep = 3000;

  /// Another queue or leg may be a few frames behind.
  bool is_in_recent_frame(const Position& position) const {
    const auto is_with = [&](const Position& known) {
      return position.timestamp == known.timestamp &&
             std::abs(position.sequence - known.sequence) < kLongestStepInFrame;
    };
    return is_with(newest_) ||
           (position.sequence < newest_.sequence &&
            std::ranges::any_of(std::span(earlier_frames_)
                                    .first(std::min(timestamp_changes_, earlier_frames_.size())),
                                is_with));
  }
  bool is_plain(const Position& position) const {
    return position.is_certain || is_in_recent_frame(position);
  }
  std::uint32_t lap_of(std::int64_t sequence) const {
    return static_cast<std::uint32_t>(sequence >> 16) + restarts_ * 0x10001;
  }
  bool was_seen(const Position& position) const {
    const Seen& seen = seen_[position.sequence & 0xffff];
    return seen.lap == lap_of(position.sequence) && seen.timestamp == position.timestamp;
  }
  void accept(const Position& position, bool may_lead = true) {
    seen_[position.sequence & 0xffff] = {position.timestamp, lap_of(position.sequence)};
    if (may_lead && position.sequence > newest_.sequence) {
      if (position.timestamp != newest_.timestamp)
        earlier_frames_[timestamp_changes_++ % earlier_frames_.size()] = newest_;
      newest_ = position;
    }
    copies_in_a_row_ = 0;
  }

  /// Null for a new packet of the sender's.
  const RejectReason* check_unusual(const RtpHeader& header, Position& position);
  bool may_be_restart(const RtpHeader& header, const RejectReason& doubt);
  void hold_doubtful(const RtpHeader& header, Arrival& arrival);
  void dismiss_doubtful();
  void follow_restart();

  const bool has_two_flows_;
  std::uint64_t ssrc_ = UINT64_MAX;  ///< That value before the first packet.
  std::optional<std::uint32_t> second_leg_ssrc_;
  std::array<std::uint64_t, 8>
      other_senders_{};  ///< Other sources that were seen while the current one was still sending.
                         ///< Each is stored plus one.
  std::size_t other_sender_count_ = 0;
  std::uint32_t restarts_ = 1;
  Position newest_;
  std::array<Position, 4>
      earlier_frames_{};  ///< The newest before each of the timestamp's last changes.
  std::size_t timestamp_changes_ = 0;
  std::int64_t last_sequence_ = 0;
  std::uint32_t extended_offset_ =
      0;  ///< From an unwrapped sequence number to the sender's long one.
  std::int64_t ticks_per_packet_ = 0;  ///< 0 unless it seems to be constant.
  std::vector<Seen> seen_;             ///< By sequence number.
  std::uint64_t copies_among_new_ = 0;
  std::uint64_t copies_in_a_row_ = 0;
  std::uint64_t most_copies_in_a_row_ = 0;

  HeldPackets::List doubtful_;
  const RejectReason* doubt_ = nullptr;
  std::uint32_t doubtful_ssrc_ = 0;
  std::uint32_t doubtful_packets_ = 0;
};

}  // namespace gpuwire::detail
