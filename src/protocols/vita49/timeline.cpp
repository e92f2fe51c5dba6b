#include "protocols/vita49/timeline.h"

#include <algorithm>
#include <numeric>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostDoubts = 32;
constexpr std::size_t kDoubtsForNewRate = 8;
/// A step is believed when so many packets have gone on from it.
constexpr std::uint32_t kPacketsAfterStep = 2;
/// A packet is given up when so many have been placed past it.
constexpr std::uint32_t kMostPlacedPastDoubt = 7;
/// A longer step, in slots, is no gap. The clock has been set.
constexpr std::int64_t kLongestStep = 1 << 20;
constexpr std::int64_t kFurthestByte = std::int64_t{1} << 61;

}  // namespace

Vita49Timeline::Vita49Timeline(std::size_t streams) : streams_(streams) {
  for (Stream& stream : streams_) stream.doubts.reserve(kMostDoubts);
}

void Vita49Timeline::start(const Vita49Clock& clock, const Vita49Stamp& anchor,
                           std::uint32_t slot_bytes, std::uint32_t granule) {
  clock_ = clock;
  slot_bytes_ = slot_bytes;
  slots_per_byte_ = 1.0 / slot_bytes;
  granule_ = granule;
  anchor_stream_ = anchor.stream;
  has_placed_ = false;
  for (Stream& stream : streams_) stream = {.doubts = std::move(stream.doubts)};
  streams_[anchor_stream_].last = streams_[anchor_stream_].since = {anchor};
}

void Vita49Timeline::doubt(const Vita49Stamp& stamp) {
  Stream& stream = streams_[stamp.stream];
  if (stream.doubts.empty()) stream.placed_past_doubt = 0;
  stream.doubts.push_back(stamp);
  stream.is_calm = false;
  if (stamp.stream == anchor_stream_)
    clock_.refine(stream.since.stamp, stream.last->stamp,
                  byte_of(*stream.last) - byte_of(stream.since));
}

Vita49Timeline::Point Vita49Timeline::point_at(const Vita49Stamp& stamp, std::int64_t byte) const {
  const std::int64_t slot = (byte < 0 ? byte - slot_bytes_ + 1 : byte) / slot_bytes_;
  return {stamp, slot, static_cast<std::uint32_t>(byte - slot * slot_bytes_)};
}

std::optional<std::int64_t> Vita49Timeline::byte_by_time(const Point& from,
                                                         const Vita49Stamp& stamp) const {
  const std::optional<double> bytes = clock_.bytes_between(from.stamp, stamp);
  if (!bytes) return std::nullopt;
  const double leeway = clock_.is_exact() && granule_ != slot_bytes_ ? 0 : clock_.tolerance();
  const auto round_to = [&](std::int64_t unit) {
    return std::llround(*bytes / static_cast<double>(unit)) * unit;
  };
  if (std::abs(*bytes - static_cast<double>(round_to(slot_bytes_))) <= leeway)
    return byte_of(from) + round_to(slot_bytes_);
  if (granule_ == slot_bytes_) return std::nullopt;
  // Jitter must not part I from Q.
  return byte_of(from) +
         round_to(clock_.is_exact() ? granule_ : std::lcm<std::int64_t>(2 * granule_, 4));
}

/// Whether so many of the other doubts go on from that one.
bool Vita49Timeline::is_followed(const Stream& stream, std::size_t which, std::uint32_t packets) {
  const Vita49Stamp* last = &stream.doubts[which];
  for (const Vita49Stamp& other : stream.doubts) {
    const auto step = packets != 0 ? clock_.step_between(*last, other) : std::nullopt;
    if (!step || step->packets <= 0 || step->packets > 16) continue;
    last = &other;
    --packets;
  }
  return packets == 0;
}

Vita49Timeline::Verdict Vita49Timeline::settle(Stream& stream, std::size_t which,
                                               Verdict::Kind kind, std::int64_t byte) {
  if (std::abs(byte) > kFurthestByte) kind = Verdict::Kind::discard;
  const Verdict verdict{kind, which, point_at(stream.doubts[which], byte)};
  if (kind == Verdict::Kind::place && (!stream.last || byte > byte_of(*stream.last))) {
    if (!stream.last) stream.since = verdict.point;
    stream.last = verdict.point;
  }
  has_placed_ = has_placed_ || kind != Verdict::Kind::discard;
  stream.placed_past_doubt = which != 0 ? stream.placed_past_doubt + 1 : 0;
  stream.doubts.erase(stream.doubts.begin() + static_cast<std::ptrdiff_t>(which));
  stream.is_calm = stream.doubts.empty() && stream.last && stream.last->stamp.bytes == slot_bytes_;
  return verdict;
}

Vita49Timeline::Verdict Vita49Timeline::decide(std::uint32_t index, bool is_final) {
  Stream& stream = streams_[index];
  if (stream.doubts.empty()) return {};
  is_final = is_final || stream.doubts.size() == kMostDoubts;
  Verdict verdict = stream.last ? decide_on_line(stream, false) : join(stream);
  if (verdict.kind == Verdict::Kind::wait) verdict = decide_step(stream, false);
  if (verdict.kind == Verdict::Kind::wait) verdict = decide_rate(stream, is_final);
  if (verdict.kind != Verdict::Kind::wait || !is_final) return verdict;
  if (stream.last) verdict = decide_on_line(stream, true);
  if (verdict.kind == Verdict::Kind::wait) verdict = decide_step(stream, true);
  if (verdict.kind != Verdict::Kind::wait) return verdict;
  const bool is_jitter = stream.last && !clock_.is_exact() &&
                         ((stream.doubts[0].count - stream.last->stamp.count) & 15) == 1;
  if (!is_jitter) return settle(stream, 0, Verdict::Kind::discard);
  return settle(stream, 0, Verdict::Kind::place, byte_of(*stream.last) + stream.last->stamp.bytes);
}

Vita49Timeline::Verdict Vita49Timeline::restart(Stream& stream) {
  // The same packets would only begin the same segment again.
  return has_placed_ ? Verdict{Verdict::Kind::restart} : settle(stream, 0, Verdict::Kind::discard);
}

/// A stream's counts need not be in step with the others', so its first packet goes by its time.
Vita49Timeline::Verdict Vita49Timeline::join(Stream& stream) {
  for (std::size_t i = 0; i < stream.doubts.size(); ++i) {
    const std::optional<std::int64_t> byte = byte_by_time(reference(), stream.doubts[i]);
    if (byte && *byte % slot_bytes_ == 0 &&
        std::abs(*byte - byte_of(reference())) < 1024 * slot_bytes_)
      return settle(stream, i, Verdict::Kind::place, *byte);
  }
  return {};
}

/// For the packets whose count and timestamp agree with the stream's last, and those that they
/// pass.
Vita49Timeline::Verdict Vita49Timeline::decide_on_line(Stream& stream, bool is_final) {
  const Point& last = *stream.last;
  if (stream.placed_past_doubt >= kMostPlacedPastDoubt) return decide_outlier(stream, 0, 0);
  for (std::size_t i = 0; i < stream.doubts.size(); ++i) {
    const Vita49Stamp& stamp = stream.doubts[i];
    const auto step = clock_.step_between(last.stamp, stamp);
    if (!step) {
      const auto late =
          stream.before_step ? clock_.step_between(stream.before_step->stamp, stamp) : std::nullopt;
      if (late && byte_of(*stream.before_step) + late->bytes < byte_of(stream.since))
        return settle(stream, i, Verdict::Kind::place, byte_of(*stream.before_step) + late->bytes);
      continue;
    }
    // A new size may come with a new rate, which only the next packet can show.
    if (step->packets > 0 && stamp.bytes != last.stamp.bytes && !is_final &&
        !is_followed(stream, i, 1))
      continue;
    for (std::size_t passed = 0; passed < i; ++passed) {
      const std::int64_t ahead = (stream.doubts[passed].count - last.stamp.count) & 15;
      if (ahead != 0 && ahead < step->packets) return decide_outlier(stream, passed, step->packets);
    }
    return settle(stream, i, Verdict::Kind::place, byte_of(last) + step->bytes);
  }
  return {};
}

/// For a packet that the stream has gone on without. Either its timestamp or its count is wrong.
Vita49Timeline::Verdict Vita49Timeline::decide_outlier(Stream& stream, std::size_t which,
                                                       std::int64_t packets_to_next) {
  const Point& last = *stream.last;
  const Vita49Stamp& stamp = stream.doubts[which];
  const std::int64_t size = last.stamp.bytes;
  const std::int64_t ahead = (stamp.count - last.stamp.count) & 15;
  const std::optional<double> bytes = clock_.bytes_between(last.stamp, stamp);
  const std::int64_t by_time = std::llround(bytes.value_or(0) / static_cast<double>(size));
  const bool is_on_time =
      bytes && clock_.is_exact() && stamp.bytes <= size && by_time != 0 &&
      std::abs(*bytes - static_cast<double>(by_time * size)) <= clock_.tolerance();
  if (is_on_time && by_time > -16 && by_time < packets_to_next &&
      (by_time > 0 || packets_to_next == 0))
    return settle(stream, which, Verdict::Kind::place_by_count, byte_of(last) + by_time * size);
  if (ahead == 0 || ahead >= packets_to_next || packets_to_next > 16 || stamp.bytes > size)
    return settle(stream, which, Verdict::Kind::discard);
  if (bytes) clock_.note_outlier(std::abs(*bytes - static_cast<double>(ahead * size)));
  return settle(stream, which, Verdict::Kind::place_by_count, byte_of(last) + ahead * size);
}

/// For timestamps that have stepped and stayed there, as after an overflow.
Vita49Timeline::Verdict Vita49Timeline::decide_step(Stream& stream, bool is_final) {
  std::size_t first = 0;
  while (first < stream.doubts.size() &&
         !is_followed(stream, first, is_final ? 1 : kPacketsAfterStep))
    ++first;
  if (first == stream.doubts.size()) return {};
  const Point from = stream.last.value_or(reference());
  const std::optional<std::int64_t> byte = byte_by_time(from, stream.doubts[first]);
  const std::int64_t end = byte_of(from) + from.stamp.bytes;
  if (first != 0) {
    // Before it came a packet of the old line, one between two steps, or a stray.
    const Vita49Stamp& stamp = stream.doubts[0];
    const auto step = stream.last ? clock_.step_between(from.stamp, stamp) : std::nullopt;
    if (step) return settle(stream, 0, Verdict::Kind::place, byte_of(from) + step->bytes);
    const std::optional<std::int64_t> own = byte_by_time(from, stamp);
    const bool is_in_order =
        byte && own && *own >= end &&
        (*own + stamp.bytes <= *byte || clock_.step_between(stream.doubts[first], stamp));
    if (!is_in_order || !clock_.is_exact()) return settle(stream, 0, Verdict::Kind::discard);
    return settle(stream, 0, Verdict::Kind::place_by_count, *own);
  }
  const bool is_gap = byte && *byte >= end && (*byte - end) / slot_bytes_ <= kLongestStep;
  if (!is_gap && streams_.size() == 1) return restart(stream);
  if (!byte) return settle(stream, 0, Verdict::Kind::discard);
  stream.before_step = std::exchange(stream.last, std::nullopt);
  if (!is_gap) stream.before_step.reset();
  const Verdict verdict = settle(stream, 0, Verdict::Kind::place, *byte);
  if (!stream.last) stream.last = from;  // It was too far away to be placed.
  return verdict;
}

/// For a run of packets that agree neither with the stream nor with each other.
Vita49Timeline::Verdict Vita49Timeline::decide_rate(Stream& stream, bool is_final) {
  if (stream.doubts.size() < (is_final ? 3 : kDoubtsForNewRate)) return {};
  Vita49Clock other = clock_;
  const bool has_rate = other.learn(stream.doubts) != nullptr;
  if (has_rate && !other.is_exact() && !is_final) return {};
  const double length = static_cast<double>(stream.doubts.size()) * stream.doubts[0].bytes;
  if (has_rate && !other.is_exact() &&
      std::abs(other.bytes_per_unit() / clock_.bytes_per_unit() - 1) * length <=
          other.tolerance()) {
    clock_.tolerate_jitter_of(other);
    return {};
  }
  // One stream's rate is not the others'.
  const auto is_affected = [](const Stream& each) { return each.doubts.size() >= 3; };
  const auto has_sent = [](const Stream& each) { return each.last || !each.doubts.empty(); };
  if (2 * std::ranges::count_if(streams_, is_affected) <= std::ranges::count_if(streams_, has_sent))
    return {};
  return restart(stream);
}

}  // namespace gpuwire::detail
