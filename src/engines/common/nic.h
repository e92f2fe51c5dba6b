#pragma once

// What the engines that bypass the kernel have in common.

#include <fmt/core.h>

#include "engines/common/engine.h"
#include "packet/checksum.h"

namespace gpuwire::detail {

/// A port that is set up once, for all the interfaces that share it. One of them may receive.
struct PortSpec {
  std::string name;  ///< Of that interface.
  std::string address;
  NetworkLink::Source source;
  std::size_t rx_queues = 0;
  std::size_t tx_queues = 0;
  std::size_t longest_sent = 0;
  std::optional<int> sends_from_gpu;
  bool isolates = false;
  bool stamps = false;
  bool schedules = false;
  bool keeps_mtu = false;
};

/// The most that a frame exceeds the MTU by: its header and two VLAN tags.
constexpr std::size_t kFrameOverMtu = kEthernetBytes + 2 * kVlanBytes;
/// The first bytes of a frame on a GPU go from the host, since some NICs want their driver to copy
/// them into the descriptor.
constexpr std::uint32_t kSentFromHost = 64;

/// Describes a frame whose first `split` bytes are at `head`, and the others at `body` on a GPU.
inline PacketView view_of_split(const std::byte* head, std::uint32_t split, const std::byte* body,
                                std::uint32_t size) {
  PacketView view = view_of_frame(head, size, parse_ethernet(head, size));
  view.packet.data = body - split;
  view.split = split;
  return view;
}

/// Describes a frame whose samples have gone to `slot`. Empty unless its headers are the usual ones
/// and its samples fit the slot, since the rest of it would otherwise be needed to parse it.
inline std::optional<PacketView> view_of_scattered(const std::byte* head, const std::byte* slot,
                                                   std::uint32_t size, const SlotTargets& targets) {
  if (size > targets.header_bytes + targets.slot_bytes || end_of_plain_udp(head, size) == 0)
    return std::nullopt;
  PacketView view = view_of_split(head, targets.header_bytes, slot, size);
  view.is_scattered = true;
  return view;
}

/// Gives a view's buffer and what the NIC said of it to a new description of the same packet.
inline void redescribe(PacketView& view, PacketView other) {
  other.time_ns = view.time_ns;
  other.time_source = view.time_source;
  other.buffer = view.buffer;
  other.nic_tag = view.nic_tag;
  other.key.rejection = view.key.rejection;
  view = other;
}

/// Keeps frames that a link cannot carry from its driver.
class FrameLimit {
 public:
  explicit FrameLimit(std::size_t mtu) : mtu_(mtu) {}

  /// The packets up to the first that is refused, and at most `most`.
  std::span<const Packet> admit(std::span<const Packet> packets, std::size_t most) {
    for (std::size_t i = 0; i < std::min(most, packets.size()); ++i) {
      const std::size_t size = packets[i].size;
      if (size >= kEthernetBytes && size <= mtu_ + kEthernetBytes + kVlanBytes) continue;
      refused_bytes_ = size;
      return packets.first(i);
    }
    return packets.first(std::min(most, packets.size()));
  }

  void explain(const std::string& interface, Diagnostics& diagnostics) const {
    if (!refused_bytes_) return;
    diagnostics.warn(
        fmt::format("interface '{}' could not send a frame of {} bytes, since its MTU is {}",
                    interface, *refused_bytes_, mtu_));
  }

 private:
  std::size_t mtu_;
  std::optional<std::size_t> refused_bytes_;
};

/// A NIC's counter, which may take a call to its firmware. It is read once a second until the end.
class SlowCounter {
 public:
  template <class Read>
  std::uint64_t get(Read read) {
    if (!is_ending_ && Clock::now() < next_) return value_;
    next_ = deadline_after(1s);
    return value_ = std::max(value_, read());
  }
  /// From any thread.
  void end() { is_ending_ = true; }

 private:
  std::uint64_t value_ = 0;
  TimePoint next_;
  std::atomic<bool> is_ending_{false};
};

}  // namespace gpuwire::detail
