#include "protocols/rtp/session.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpuwire::detail {
namespace {

constexpr RejectReason kRtpCopy{&ReorderCounters::duplicate};
constexpr RejectReason kRtpOtherSender{
    &ReorderCounters::outside,
    "were outside: only the first SSRC seen is taken, {1:#x}, and they have SSRCs such as {0:#x}. "
    "To choose one, match it with a flex item at offset 8"};
constexpr RejectReason kRtpStray{&ReorderCounters::late,
                                 "were late: their sequence numbers contradict their timestamps"};
constexpr RejectReason kRtpNoRoom{&ReorderCounters::overrun,
                                  "were overruns: there was no room to hold them at a restart"};

/// With this many copies among new packets, the stream has a second leg.
constexpr std::uint64_t kCopiesOfALeg = 8;
/// At the end of the stream, a shorter run will do for a restart.
constexpr std::uint32_t kLastRestartRun = 8;

}  // namespace

RtpSession::RtpSession(const Context& context)
    : Protocol(context), has_two_flows_(context.config.flow_ids.size() > 1), seen_(1 << 16) {}

const RejectReason* RtpSession::check_unusual(const RtpHeader& header, Position& position) {
  position = position_of(header);
  if (ssrc_ == UINT64_MAX) {
    ssrc_ = header.ssrc;
    timestamp_changes_ = 0;
    newest_ = position = {header.sequence, header.timestamp};
    extended_offset_ = header.sequence_high.value_or(0) << 16;
  }
  if (header.ssrc != ssrc_ && header.ssrc != second_leg_ssrc_) {
    // RFC 7198 gives the second leg an SSRC of its own.
    if (!has_two_flows_ || !was_seen(position)) return &kRtpOtherSender;
    second_leg_ssrc_ = header.ssrc;
  }
  if (was_seen(position)) return &kRtpCopy;

  const std::int64_t step = position.sequence - newest_.sequence;
  const std::int64_t ticks = static_cast<std::int32_t>(header.timestamp - newest_.timestamp);
  const std::uint32_t extended = header.sequence_high.value_or(0) << 16 | header.sequence;
  const std::int64_t long_step =
      static_cast<std::int32_t>(extended - extended_offset_ - newest_.sequence);
  // Some senders leave the high half at zero, so the timestamp has to bear it out.
  if (header.sequence_high && long_step != step && long_step > 0 && ticks > 0) {
    position.sequence = newest_.sequence + long_step;
  } else if (ticks_per_packet_ != 0 && ticks % ticks_per_packet_ == 0 &&
             (ticks / ticks_per_packet_ - step) % 65536 == 0) {
    position.sequence = newest_.sequence + ticks / ticks_per_packet_;
    position.is_certain = true;
  } else if (std::abs(step) >= kLongestPlainStep) {
    if (step * ticks < 0) return &kRtpStray;
  } else if (step * ticks > 0 && ticks % step == 0) {
    ticks_per_packet_ = ticks / step;
  }
  // One packet alone does not move the newest far, since its number may be corrupt.
  const auto is_near = [&](std::int64_t other) {
    return std::abs(position.sequence - other) < kLongestPlainStep;
  };
  accept(position, is_near(newest_.sequence) || is_near(last_sequence_));
  last_sequence_ = position.sequence;
  if (position.sequence == newest_.sequence) extended_offset_ = extended - position.sequence;
  return nullptr;
}

RtpSession::Step RtpSession::step_of(const Rounds& rounds) {
  const RtpHeader first = read_rtp_fields(rounds.first[0].header);
  const RtpHeader second = read_rtp_fields(rounds.second[0].header);
  return {std::int64_t{second.sequence} - first.sequence, second.timestamp - first.timestamp};
}

bool RtpSession::may_skip(const ArrivalRun& /*run*/, const Rounds& rounds) {
  const Step step = step_of(rounds);
  return step.packets > 0 && step.packets < kLongestPlainStep && doubtful_.empty() &&
         std::ranges::all_of(
             rounds.second,
             [&](const Datagram& lane) {
               const Position position = position_of(read_rtp_fields(lane.header));
               return step.ticks == 0
                          ? is_in_recent_frame(position)
                          : position.is_certain && step.ticks == step.packets * ticks_per_packet_;
             });
}

void RtpSession::skip(const ArrivalRun& run, const Rounds& rounds) {
  const Step step = step_of(rounds);
  Position newest = newest_;
  for (std::uint32_t lane = 0; lane < run.period(); ++lane) {
    Position position = position_of(read_rtp_fields(rounds.second[lane].header));
    for (std::uint32_t left = run.rounds_of(lane); left != 0; --left) {
      position.sequence += step.packets;
      position.timestamp += step.ticks;
      seen_[position.sequence & 0xffff] = {position.timestamp, lap_of(position.sequence)};
    }
    if (position.sequence > newest.sequence) newest = position;
  }
  newest_ = newest;
}

bool RtpSession::may_be_restart(const RtpHeader& header, const RejectReason& doubt) {
  if (&doubt == &kRtpCopy)
    most_copies_in_a_row_ = std::max(most_copies_in_a_row_, ++copies_in_a_row_);
  const bool is_explained =
      &doubt == &kRtpCopy
          ? has_two_flows_ || copies_among_new_ >= kCopiesOfALeg
          : std::count(other_senders_.begin(), other_senders_.end(), header.ssrc + 1ULL) != 0;
  if (is_explained) {
    reject(doubt, header.ssrc, ssrc_);
    return false;
  }
  if (!doubtful_.empty() && (header.ssrc != doubtful_ssrc_ || &doubt != doubt_)) dismiss_doubtful();
  doubt_ = &doubt;
  doubtful_ssrc_ = header.ssrc;
  return true;
}

void RtpSession::hold_doubtful(const RtpHeader& header, Arrival& arrival) {
  arrival.time_low = std::uint64_t{header.timestamp} << 16 | header.sequence;
  if (hold_last(doubtful_)) return;
  if (!arrival.continues) reject(kRtpNoRoom);
  drop_last();
}

void RtpSession::dismiss_doubtful() {
  if (doubt_ == &kRtpCopy) copies_among_new_ += doubtful_packets_;
  if (doubt_ == &kRtpOtherSender)
    other_senders_[other_sender_count_++ % other_senders_.size()] = doubtful_ssrc_ + 1ULL;
  held_.release(doubtful_, [&](const Arrival& arrival) {
    if (!arrival.continues) reject(*doubt_, doubtful_ssrc_, ssrc_);
  });
  doubtful_packets_ = 0;
}

void RtpSession::follow_restart() {
  end_sender();
  restart();
  forget_sender();
  ++restarts_;
  ssrc_ = UINT64_MAX;
  second_leg_ssrc_.reset();
  ticks_per_packet_ = 0;
  doubtful_packets_ = 0;
  Position position;
  const RejectReason* doubt = nullptr;
  held_.release(doubtful_, [&](const Arrival& held) {
    if (!held.continues) {
      doubt = check_unusual({.sequence = static_cast<std::uint32_t>(held.time_low & 0xffff),
                             .timestamp = static_cast<std::uint32_t>(held.time_low >> 16),
                             .ssrc = doubtful_ssrc_},
                            position);
      if (doubt != nullptr) reject(*doubt);
    }
    if (doubt == nullptr && !set_held_time(position, add(held))) drop_last();
  });
}

void RtpSession::finish() {
  if (doubt_ != &kRtpCopy && doubtful_packets_ >= kLastRestartRun) follow_restart();
  dismiss_doubtful();
  flush();
}

std::vector<std::string> RtpSession::warnings() const {
  constexpr std::uint64_t kSuspiciousRun = 1024;
  if (most_copies_in_a_row_ < kSuspiciousRun) return {};
  return {
      fmt::format("{} packets in a row repeated earlier ones, and count as duplicates. Either one "
                  "leg lags that far, or the sender restarted with the same SSRC and timestamps",
                  most_copies_in_a_row_)};
}

}  // namespace gpuwire::detail
