#include "reorder/device_reader.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kMaxBackoff = 64;
constexpr std::uint32_t kListings = 1024;

}  // namespace

DeviceReader::DeviceReader(const Layout& layout, int gpu, PacketReader& reader,
                           Sequencer& sequencer, Window& window, KernelMover& mover)
    : layout_(layout),
      reader_(reader),
      sequencer_(sequencer),
      window_(window),
      mover_(mover),
      device_summaries_(kMostPendingSpeculations * kSummaryStripes * sizeof(SpeculationSummary),
                        {MemoryKind::device, gpu}),
      host_summaries_(kMostPendingSpeculations * sizeof(SpeculationSummary),
                      {MemoryKind::host_pinned, gpu}),
      winners_(mover.cells() * sizeof(std::uint32_t), {MemoryKind::device, gpu}),
      device_unplaced_(kMostPendingSpeculations * kMostUnplaced * sizeof(Unplaced),
                       {MemoryKind::device, gpu}),
      host_unplaced_(device_unplaced_.size(), {MemoryKind::host_pinned, gpu}),
      found_(2 * kPiece * sizeof(Located), {MemoryKind::host_pinned, gpu}) {
  cuda::clear(device_summaries_.data(), device_summaries_.size(), side_stream_.get());
  side_stream_.synchronize();
}

void DeviceReader::push(std::span<const Packet> packets, TimePoint now, const ArrivalTimes& times) {
  const Push push{packets, now, times};
  poll();
  if (launched_ - settled_ == kMostPendingSpeculations) settle_oldest();
  // Settling moves the window on, which may bring this burst within a speculation's span.
  while (!try_speculation(push)) {
    if (settled_ == launched_) {
      if (replays_left_ != 0) --replays_left_;
      replay(push);
      return;
    }
    settle_oldest();
  }
}

void DeviceReader::poll() {
  while (settled_ < launched_ && pending_speculation(settled_).summarised.done()) settle_oldest();
}

void DeviceReader::settle() {
  while (settled_ < launched_) settle_oldest();
}

bool DeviceReader::try_speculation(const Push& push) {
  const std::span<const Packet> packets = push.packets;
  if (replays_left_ != 0 || !reader_.is_steady() || packets.empty() || packets.size() > INT32_MAX) {
    return false;
  }
  // The batches that these packets and those in flight need if none is lost, and then some.
  const std::int64_t slots = layout_.slots;
  std::int64_t ahead = std::ssize(packets);
  for (std::uint64_t i = settled_; i < launched_; ++i)
    ahead += std::ssize(pending_speculation(i).push.packets);
  const std::int64_t filled =
      std::max<std::int64_t>(0, window_.highest() + 1 - window_.base() * slots);
  const std::int64_t needed = ceil_div(filled + ahead, slots);
  const std::uint64_t distinct = layout_.max_raw / slots + (layout_.max_raw % slots + 1) / slots;
  const auto most = static_cast<std::int64_t>(
      layout_.max_raw == UINT64_MAX ? kMaxSpan : std::min<std::uint64_t>(kMaxSpan, distinct));
  if (needed > most) return false;
  const std::int64_t wanted = std::min(most, needed + needed / 8 + window_.width() - 1);

  needs_roll_back_ = true;
  const std::size_t index = launched_ % kMostPendingSpeculations;
  Speculation speculation{
      .layout = layout_,
      .packets = packets.data(),
      .packet_size = reader_.arrival_filter().slot_bytes(),
      .first_raw = window_.raw_at(window_.base() * slots),
      .summaries = &device_summaries_.as<SpeculationSummary>()[index * kSummaryStripes]};
  if (listings_left_ != 0) {
    speculation.unplaced = &device_unplaced_.as<Unplaced>()[index * kMostUnplaced];
    speculation.winners = winners_.as<std::uint32_t>().data();
    speculation.width = static_cast<std::uint32_t>(window_.width());
  }
  for (; speculation.span < wanted; ++speculation.span) {
    const std::int64_t batch = window_.base() + speculation.span;
    std::uint32_t buffer = window_.buffer_of(batch);
    if (buffer == kNoBuffer) buffer = mover_.reserve(batch);
    if (buffer == kNoBuffer) break;
    speculation.buffers[speculation.span] = buffer;
  }
  if (speculation.span < needed) return false;

  PendingSpeculation& next = pending_speculation(launched_++);
  next.push = push;
  next.first_batch = window_.base();
  next.span = speculation.span;
  mover_.launch(speculation, static_cast<std::uint32_t>(packets.size())).block(side_stream_.get());
  if (speculation.unplaced != nullptr)
    mover_.examine(speculation, host_list(index).data(), side_stream_.get());
  launch_summary(speculation.summaries, speculation.span,
                 &host_summaries_.as<SpeculationSummary>()[index], side_stream_.get());
  next.summarised.record(side_stream_.get());
  return true;
}

void DeviceReader::settle_oldest() {
  const PendingSpeculation& oldest = pending_speculation(settled_);
  oldest.summarised.wait();
  const SpeculationSummary& summary =
      host_summaries_.as<SpeculationSummary>()[settled_ % kMostPendingSpeculations];
  std::array<Run, kMaxSpan> storage;
  const std::span<Run> runs = std::span(storage).first(oldest.span);
  std::transform(summary.runs, summary.runs + oldest.span, runs.begin(), [](const RunSummary& run) {
    return Run{run.count, ~run.first_packet_inverted, run.last_packet, ~run.lowest_slot_inverted,
               run.highest_slot};
  });

  const Push& push = oldest.push;
  std::optional<Discards> discards;
  // A packet of another size may be short, or the first of a new segment.
  const bool has_odd_size =
      summary.padded != 0 || (summary.too_long != 0 && reader_.arrival_filter().learns_size());
  if (summary.irregular == 0 && summary.listed <= kMostUnplaced && !has_odd_size) {
    discards =
        check_speculation(sequencer_, window_,
                          {oldest.first_batch, runs, host_list(settled_).first(summary.listed),
                           push.packets.size(), Int128{layout_.max_raw} + 1});
  }
  listings_left_ = !discards || summary.listed > summary.malformed
                       ? kListings
                       : listings_left_ - std::min(listings_left_, 1U);
  if (discards &&
      reader_.arrival_filter().observe_without_silence(push.arrivals, push.packets.size())) {
    mover_.accept_speculation();
    window_.set_time(push.time);
    reader_.arrival_filter().count_malformed(summary.malformed, summary.too_long);
    window_.count_discarded(discards->duplicate, discards->late);
    for (std::int64_t batch = oldest.first_batch; const Run& run : runs) {
      if (run.count != 0)
        window_.count_speculated(batch, run.count, run.lowest_slot, run.highest_slot,
                                 push.arrivals[run.first_packet]);
      ++batch;
    }
    mover_.mark();
    ++settled_;
    ++speculated_bursts_;
    backoff_ /= 2;
    return;
  }

  // The later speculations built on this one, so they fall with it.
  side_stream_.synchronize();
  for (; settled_ < launched_; ++settled_) replay(pending_speculation(settled_).push);
  replays_left_ = backoff_;
  backoff_ = std::min(kMaxBackoff, 2 * backoff_ + 1);
}

void DeviceReader::replay(const Push& push) {
  const std::span<const Packet> packets = push.packets;
  if (needs_roll_back_) mover_.roll_back(window_);
  needs_roll_back_ = false;
  window_.set_time(push.time);

  // The GPU reads the next piece while the window takes this one.
  const std::size_t pieces = ceil_div(packets.size(), kPiece);
  const auto found_in = [&](std::size_t piece) {
    return found_.as<Located>().subspan(piece % 2 * kPiece,
                                        std::min(kPiece, packets.size() - piece * kPiece));
  };
  const auto locate = [&](std::size_t piece) {
    if (piece == pieces) return;
    const std::span<Located> found = found_in(piece);
    launch_locate(layout_, packets.data() + piece * kPiece,
                  static_cast<std::uint32_t>(found.size()), found.data(), side_stream_.get());
    located_[piece % 2].record(side_stream_.get());
  };
  locate(0);
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    locate(piece + 1);
    located_[piece % 2].wait();
    reader_.read(found_in(piece), push.arrivals.from(piece * kPiece));
  }
  reader_.end_push();
  mover_.mark();
}

}  // namespace gpuwire::detail
