#include "reorder/packet_reader.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

/// Also fetches two bytes of the packet `ahead` places on: the first, and the one at `last_byte`.
template <bool kFromUdpPayload>
void find_datagrams(std::span<const Packet> packets, std::size_t ahead, std::uint32_t last_byte,
                    Datagram* found) {
  for (const Packet& packet : packets) {
    const std::byte* const next = (&packet)[ahead].data;
    __builtin_prefetch(next, 0, 2);
    __builtin_prefetch(next + last_byte, 0, 2);
    const std::uint32_t end =
        packet.framing == Framing::ethernet ? end_of_plain_udp(packet.data, packet.size) : 0;
    if (end != 0) [[likely]] {
      constexpr std::uint32_t kStart = kFromUdpPayload ? kPlainHeaderBytes : 0;
      found->data = found->header = packet.data + kStart;
      found->size = end - kStart;
      found->first_offset = 0;
    } else {
      const std::int64_t arrival_ns = found->arrival_ns;
      *found = find_datagram(packet, kFromUdpPayload);
      found->arrival_ns = arrival_ns;
    }
    ++found;
  }
}

void set_counted(Arrival& arrival, const Located& packet, std::int64_t arrival_ns) {
  arrival.time_low = packet.raw;
  arrival.samples = packet.samples;
  arrival.bytes = packet.bytes;
  arrival.arrival_ns = arrival_ns;
}

}  // namespace

PacketReader::PacketReader(const ReorderConfig& config, std::size_t cycle_buffers, BatchPool& pool,
                           HeldPackets& held, Sequencer& sequencer, Window& window,
                           InputMerger& merger, Mover& mover)
    : held_(held),
      sequencer_(sequencer),
      merger_(merger),
      mover_(mover),
      arrival_filter_(
          pool.format(), pool.spec().buffer_bytes, held, rejections_, sequencer, window, merger,
          [&pool, &mover] {
            pool.fix_format();
            mover.start();
          },
          [&mover] { mover.commit(); }),
      protocol_(pool.format().method->make_reader(
          {config, cycle_buffers, pool.format(), held, rejections_, arrival_filter_})),
      from_udp_payload_(counts_from_udp_payload(config)),
      fills_batch_alone_(pool.slots() == 1),
      kept_bytes_(config.keep_header_bytes),
      kept_headers_(kAtATime * kept_bytes_),
      last_fetched_byte_(
          std::min((from_udp_payload_ ? kPlainHeaderBytes : 0) + protocol_->usual_header_bytes(),
                   128U) -
          1) {
  window.set_protocol(*protocol_);
  round_arrivals_.reserve(2 * RunFields::kLongestPeriod);
  if (pool.format().method->is_counter && kept_bytes_ == 0)
    counter_layout_ = make_layout(config, cycle_buffers);
}

/// Does in one pass what find_datagrams() and the protocol do in two. If a packet is malformed, it
/// returns false, so that the protocol can give the reason.
[[gnu::flatten]] bool PacketReader::try_counters(std::span<const Packet> packets, std::size_t ahead,
                                                 const ArrivalTimes& times, std::size_t first) {
  const Layout layout = *counter_layout_;  // A copy can stay in registers.
  for (std::size_t i = 0; i < packets.size(); ++i) {
    __builtin_prefetch((&packets[i])[ahead].data, 0, 2);
    __builtin_prefetch((&packets[i])[ahead].data + last_fetched_byte_, 0, 2);
    const Located found = layout.locate(packets[i]);
    if (found.samples == nullptr) return false;
    set_counted(counted_[i], found, times[first + i]);
  }
  return true;
}

void PacketReader::read(std::span<const Packet> packets, const ArrivalTimes& times) {
  std::array<Datagram, kAtATime> datagrams;
  bool has_times = false;
  for (std::size_t first = 0; first < packets.size(); first += kAtATime) {
    const std::size_t count = std::min(kAtATime, packets.size() - first);
    // The last packets fetch themselves again, which is cheaper than a test for each.
    const std::size_t ahead = std::min(kAtATime, packets.size() - first - count);
    if (counter_layout_ && try_counters(packets.subspan(first, count), ahead, times, first)) {
      arrival_filter_.admit(std::span(counted_).first(count));
      held_.end_packets();
      continue;
    }
    (from_udp_payload_ ? find_datagrams<true>
                       : find_datagrams<false>)(packets.subspan(first, count), ahead,
                                                last_fetched_byte_, datagrams.data());
    // The times that no packet has of its own stay from one round to the next.
    for (std::size_t i = 0; i < count && (!has_times || times.each != nullptr); ++i)
      datagrams[i].arrival_ns = times[first + i];
    has_times = true;
    read(std::span(datagrams).first(count));
  }
}

void PacketReader::read(std::span<Datagram> datagrams) {
  protocol_->set_input(merger_.selected());
  for (std::size_t first = 0; first < datagrams.size(); first += kAtATime) {
    const auto some = datagrams.subspan(first, std::min(kAtATime, datagrams.size() - first));
    if (kept_bytes_ != 0) keep_headers(some);
    protocol_->read(some);
    held_.end_packets();
  }
}

std::size_t PacketReader::read_run(std::span<Datagram> packets, std::uint32_t period) {
  const std::size_t rounds = 2 * std::size_t{period};
  std::size_t done = 0;
  protocol_->begin_rounds(round_arrivals_);
  for (; done < rounds && !merger_.is_blocked(); done = std::min(done + kAtATime, rounds))
    read(packets.subspan(done, std::min(kAtATime, rounds - done)));
  const std::size_t rest =
      done == rounds && kept_bytes_ == 0 ? protocol_->take_rest_of_run(packets, period) : 0;
  protocol_->end_rounds();
  packets_in_runs_ += rest;
  return done + rest;
}

void PacketReader::read(std::span<const Located> packets, const ArrivalTimes& times) {
  std::array<Arrival, 2 * kAtATime>& arrivals = counted_;
  for (std::size_t i = 0; i < packets.size(); held_.end_packets()) {
    std::size_t count = 0;
    for (; count < arrivals.size() && i < packets.size(); ++i) {
      if (packets[i].samples == nullptr) {
        arrival_filter_.count_malformed(1, 0);
        continue;
      }
      set_counted(arrivals[count++], packets[i], times[i]);
    }
    arrival_filter_.admit(std::span(arrivals).first(count));
  }
}

/// What a packet lacks of them, at either end, is zeros.
void PacketReader::keep_headers(std::span<Datagram> datagrams) {
  std::fill(kept_headers_.begin(), kept_headers_.end(), std::byte{0});
  for (std::byte* kept = kept_headers_.data(); Datagram & datagram : datagrams) {
    if (datagram.first_offset < kept_bytes_) {
      std::copy_n(datagram.header, std::min(kept_bytes_ - datagram.first_offset, datagram.size),
                  kept + datagram.first_offset);
    }
    datagram.kept_header = kept;
    kept += kept_bytes_;
  }
}

void PacketReader::end_push() {
  if (fills_batch_alone_ && arrival_filter_.waiting() != 0) arrival_filter_.open_now();
  held_.end_push([&](std::byte* to, const std::byte* from, std::uint32_t bytes) {
    mover_.add_job({from, to, bytes, SideJob::Kind::copy});
  });
}

void PacketReader::start_now() {
  protocol_->start_now();
  arrival_filter_.open_now();
}

void PacketReader::settle_doubts() {
  protocol_->settle_doubts();
  arrival_filter_.dismiss_resized();
}

void PacketReader::finish() {
  protocol_->finish();
  arrival_filter_.open_now();
  arrival_filter_.dismiss_resized();
}

}  // namespace gpuwire::detail
