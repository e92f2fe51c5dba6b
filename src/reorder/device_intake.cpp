#include "reorder/device_intake.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kMaxPenalty = 64;

}  // namespace

DeviceIntake::DeviceIntake(const Layout& layout, int gpu, Gate& gate, Window& window,
                           GpuMover& mover)
    : layout_(layout),
      gate_(gate),
      window_(window),
      mover_(mover),
      device_tallies_(kFlights * kTallyStripes * sizeof(ClaimTally), {MemoryKind::device, gpu}),
      host_tallies_(kFlights * sizeof(ClaimTally), {MemoryKind::host_pinned, gpu}),
      arrivals_(2 * kPiece * sizeof(Arrival), {MemoryKind::host_pinned, gpu}) {
  cuda::clear(device_tallies_.data(), device_tallies_.size(), side_stream_.get());
  side_stream_.synchronize();
}

void DeviceIntake::push(std::span<const Packet> packets, TimePoint now) {
  poll();
  if (launched_ - settled_ == kFlights) settle_oldest();
  // Settling moves the window on, which may bring this burst within a claim's span.
  while (!try_claim(packets, now)) {
    if (settled_ == launched_) {
      if (replays_owed_ != 0) --replays_owed_;
      replay(packets, now);
      return;
    }
    settle_oldest();
  }
}

void DeviceIntake::poll() {
  while (settled_ < launched_ && flight(settled_).tallied.done()) settle_oldest();
}

void DeviceIntake::settle() {
  while (settled_ < launched_) settle_oldest();
}

bool DeviceIntake::try_claim(std::span<const Packet> packets, TimePoint now) {
  if (replays_owed_ != 0 || !window_.is_steady() || packets.empty() || packets.size() > INT32_MAX) {
    return false;
  }
  // The batches that these packets and those in flight need if none is lost, and then some.
  const std::int64_t slots = layout_.slots;
  std::int64_t ahead = std::ssize(packets);
  for (std::uint64_t i = settled_; i < launched_; ++i) ahead += std::ssize(flight(i).packets);
  const std::int64_t filled =
      std::max<std::int64_t>(0, window_.highest() + 1 - window_.base() * slots);
  const std::int64_t needed = ceil_div(filled + ahead, slots);
  const std::uint64_t distinct = layout_.max_raw / slots + (layout_.max_raw % slots + 1) / slots;
  const auto most = static_cast<std::int64_t>(
      layout_.max_raw == UINT64_MAX ? kMaxSpan : std::min<std::uint64_t>(kMaxSpan, distinct));
  if (needed > most) return false;
  const std::int64_t wanted = std::min(most, needed + needed / 8 + window_.width() - 1);

  needs_roll_back_ = true;
  const std::size_t index = launched_ % kFlights;
  Claim claim{.layout = layout_,
              .packets = packets.data(),
              .packet_size = gate_.packet_size(),
              .first_raw = window_.base_raw(),
              .tallies = &device_tallies_.as<ClaimTally>()[index * kTallyStripes]};
  for (; claim.span < wanted; ++claim.span) {
    const std::int64_t batch = window_.base() + claim.span;
    std::uint32_t buffer = window_.buffer_of(batch);
    if (buffer == kNoBuffer) buffer = mover_.reserve(batch);
    if (buffer == kNoBuffer) break;
    claim.buffers[claim.span] = buffer;
  }
  if (claim.span < needed) return false;

  Flight& next = flight(launched_++);
  next.packets = packets;
  next.time = now;
  next.first_batch = window_.base();
  next.span = claim.span;
  mover_.launch(claim, static_cast<std::uint32_t>(packets.size())).block(side_stream_.get());
  launch_tally(claim.tallies, claim.span, &host_tallies_.as<ClaimTally>()[index],
               side_stream_.get());
  next.tallied.record(side_stream_.get());
  return true;
}

void DeviceIntake::settle_oldest() {
  const Flight& oldest = flight(settled_);
  oldest.tallied.wait();
  const ClaimTally& tally = host_tallies_.as<ClaimTally>()[settled_ % kFlights];
  std::array<Run, kMaxSpan> storage;
  const std::span<Run> runs = std::span(storage).first(oldest.span);
  std::transform(tally.runs, tally.runs + oldest.span, runs.begin(), [](const RunTally& run) {
    return Run{run.count, ~run.first_packet_inverted, run.last_packet, ~run.lowest_slot_inverted,
               run.highest_slot};
  });

  if (tally.irregular == 0 && window_.accepts(oldest.first_batch, runs)) {
    mover_.accept_claim();
    window_.set_time(oldest.time);
    window_.count_malformed(tally.malformed);
    window_.admit(oldest.first_batch, runs);
    mover_.mark();
    ++settled_;
    ++claimed_bursts_;
    penalty_ /= 2;
    return;
  }

  // The later claims built on this one, so they fall with it.
  side_stream_.synchronize();
  for (; settled_ < launched_; ++settled_) replay(flight(settled_).packets, flight(settled_).time);
  replays_owed_ = penalty_;
  penalty_ = std::min(kMaxPenalty, 2 * penalty_ + 1);
}

void DeviceIntake::replay(std::span<const Packet> packets, TimePoint now) {
  if (needs_roll_back_) mover_.roll_back(window_);
  needs_roll_back_ = false;
  window_.set_time(now);

  // The GPU reads the next piece while the window takes this one.
  const std::size_t pieces = ceil_div(packets.size(), kPiece);
  const auto arrivals_of = [&](std::size_t piece) {
    return arrivals_.as<Arrival>().subspan(piece % 2 * kPiece,
                                           std::min(kPiece, packets.size() - piece * kPiece));
  };
  const auto locate = [&](std::size_t piece) {
    if (piece == pieces) return;
    const std::span<Arrival> arrivals = arrivals_of(piece);
    launch_locate(layout_, packets.data() + piece * kPiece,
                  static_cast<std::uint32_t>(arrivals.size()), arrivals.data(), side_stream_.get());
    located_[piece % 2].record(side_stream_.get());
  };
  locate(0);
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    locate(piece + 1);
    located_[piece % 2].wait();
    gate_.admit(arrivals_of(piece));
  }
  window_.shelve_suspects();
  mover_.mark();
}

}  // namespace gpuwire::detail
