#pragma once

#include <array>
#include <span>

#include "reorder/kernel_mover.h"
#include "reorder/packet_reader.h"
#include "reorder/speculation_check.h"

namespace gpuwire::detail {

/// Feeds the window from counted packets in device memory, which only kernels read.
///
/// A burst goes one of two ways. A speculation kernel places it at once and the window checks a
/// summary of it afterwards, at a cost to the host for each batch rather than each packet. If that
/// check fails, the speculation is undone and the burst replayed: a kernel extracts the counters
/// and the window takes them one by one. Both ways give the same bytes and accounts. After a failed
/// check, speculations list their duplicates, late packets and strays for a while, and the window
/// counts just those.
class DeviceReader {
 public:
  DeviceReader(const Layout& layout, int gpu, PacketReader& reader, Sequencer& sequencer,
               Window& window, KernelMover& mover);

  /// Ends in one mover.mark() for the burst, now or in a later call.
  void push(std::span<const Packet> packets, TimePoint now, const ArrivalTimes& times);
  /// Settles the speculations that have finished.
  void poll();
  /// Settles them all.
  void settle();

  std::uint64_t speculated_bursts() const { return speculated_bursts_; }

 private:
  struct Push {
    std::span<const Packet> packets;
    TimePoint time;
    ArrivalTimes arrivals;
  };
  struct PendingSpeculation {
    Push push;
    std::int64_t first_batch = 0;
    std::uint32_t span = 0;

    GpuEvent summarised;
  };
  static constexpr std::size_t kMostPendingSpeculations = 3;
  static constexpr std::size_t kPiece = 32768;  ///< Packets that one locate kernel reads.

  PendingSpeculation& pending_speculation(std::uint64_t number) {
    return pending_speculations_[number % kMostPendingSpeculations];
  }
  bool try_speculation(const Push& push);
  void settle_oldest();
  std::span<Unplaced> host_list(std::uint64_t number) const {
    return host_unplaced_.as<Unplaced>().subspan(number % kMostPendingSpeculations * kMostUnplaced,
                                                 kMostUnplaced);
  }
  void replay(const Push& push);

  Layout layout_;
  PacketReader& reader_;
  Sequencer& sequencer_;
  Window& window_;
  KernelMover& mover_;

  Buffer device_summaries_;
  Buffer host_summaries_;
  Buffer winners_;
  Buffer device_unplaced_;
  Buffer host_unplaced_;
  std::array<PendingSpeculation, kMostPendingSpeculations> pending_speculations_;
  std::uint64_t launched_ = 0;
  std::uint64_t settled_ = 0;
  bool needs_roll_back_ = false;  ///< Buffers are reserved, or the window's masks are out of date.
  std::uint32_t backoff_ = 0;     ///< Bursts to replay after the next failed speculation.
  std::uint32_t replays_left_ = 0;
  std::uint32_t listings_left_ = 0;  ///< Clean speculations until they stop listing.
  std::uint64_t speculated_bursts_ = 0;

  Buffer found_;
  std::array<GpuEvent, 2> located_;
  GpuStream side_stream_;  ///< Keeps small copies and kernels out of the mover's way.
};

}  // namespace gpuwire::detail
