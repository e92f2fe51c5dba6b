#pragma once

#include <memory>
#include <vector>

#include "protocols/counter/layout.h"
#include "reorder/arrival_filter.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

/// Takes packets through their protocol and the arrival filter to the window.
class PacketReader {
 public:
  /// `cycle_buffers` is the output region's num_bufs as configured, for cyclic_sequence.
  PacketReader(const ReorderConfig& config, std::size_t cycle_buffers, BatchPool& pool,
               HeldPackets& held, Sequencer& sequencer, Window& window, InputMerger& merger,
               Mover& mover);

  bool from_udp_payload() const { return from_udp_payload_; }
  /// How much of each datagram the host must be able to read.
  std::uint32_t header_bytes() const { return std::max(protocol_->header_bytes(), kept_bytes_); }
  std::uint32_t header_bytes_of_long() const {
    return std::max(protocol_->header_bytes_of_long(), kept_bytes_);
  }

  /// Set if a packet's place follows from its counter alone, so that any thread can work it out.
  const std::optional<Layout>& counter_layout() const { return counter_layout_; }

  /// For packets that the host can read.
  void read(std::span<const Packet> packets, const ArrivalTimes& times);
  /// For packets anywhere, with their headers where the host can read them.
  void read(std::span<Datagram> datagrams);
  /// For a run that was found by the protocol's present run fields. It reads two rounds, and takes
  /// what it can of the rest without reading it. Returns how many packets that makes.
  std::size_t read_run(std::span<Datagram> packets, std::uint32_t period);
  /// For counted packets that a kernel has read.
  void read(std::span<const Located> packets, const ArrivalTimes& times);
  /// Call before the memory of the packets read is reused.
  void end_push();

  /// Whether the stream's first packets are being held.
  bool is_starting() const { return arrival_filter_.waiting() != 0 || protocol_->is_starting(); }
  /// Whether no packet is being held, so that the window alone decides about the next.
  bool is_steady() const { return sequencer_.is_steady() && !arrival_filter_.holds_resized(); }
  void start_now();
  void settle_doubts();
  void finish();

  ArrivalFilter& arrival_filter() { return arrival_filter_; }
  const ArrivalFilter& arrival_filter() const { return arrival_filter_; }
  const Protocol& protocol() const { return *protocol_; }
  const Rejections& rejections() const { return rejections_; }
  std::uint64_t packets_in_runs() const { return packets_in_runs_; }

 private:
  static constexpr std::size_t kAtATime = 32;

  bool try_counters(std::span<const Packet> packets, std::size_t ahead, const ArrivalTimes& times,
                    std::size_t first);
  void keep_headers(std::span<Datagram> datagrams);

  HeldPackets& held_;
  const Sequencer& sequencer_;
  const InputMerger& merger_;
  Mover& mover_;
  Rejections rejections_;
  ArrivalFilter arrival_filter_;
  std::unique_ptr<Protocol> protocol_;
  std::optional<Layout> counter_layout_;
  bool from_udp_payload_;
  bool fills_batch_alone_;  ///< One slot is a batch, which must not wait for a second.
  std::uint32_t kept_bytes_;
  std::vector<std::byte> kept_headers_;
  std::vector<Arrival> round_arrivals_;
  std::uint64_t packets_in_runs_ = 0;
  std::uint32_t last_fetched_byte_;
  std::array<Arrival, 2 * kAtATime> counted_{};  ///< Only what a counter gives is ever written.
};

}  // namespace gpuwire::detail
