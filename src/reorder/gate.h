#pragma once

#include <optional>

#include "reorder/batch_pool.h"
#include "reorder/conversion.h"
#include "reorder/window.h"

namespace gpuwire::detail {

/// Stands before the window: turns malformed packets away, and learns the packet size.
class Gate {
 public:
  Gate(const ReorderConfig& config, BatchPool& pool, Window& window)
      : types_(config.data_types), pool_(pool), window_(window) {
    if (config.packet_size) adopt(*config.packet_size);
  }

  void admit(std::span<const Arrival> arrivals) {
    std::size_t first = 0;
    for (std::size_t i = 0; i < arrivals.size(); ++i) {
      if (fits(arrivals[i])) continue;
      window_.admit(arrivals.subspan(first, i - first));
      window_.count_malformed(1);
      first = i + 1;
    }
    window_.admit(arrivals.subspan(first));
  }

  /// 0 until it is known.
  std::uint32_t packet_size() const { return packet_size_; }
  /// The sample bytes of the last packet that had too many, or 0.
  std::uint32_t too_long() const { return too_long_; }

 private:
  bool fits(const Arrival& arrival) {
    if (arrival.samples == nullptr || (packet_size_ == 0 && !adopt(arrival.bytes))) return false;
    if (arrival.bytes > packet_size_) too_long_ = arrival.bytes;
    return arrival.bytes <= packet_size_;
  }

  bool adopt(std::uint32_t bytes) {
    const std::uint64_t slot_bytes = output_bytes(types_, bytes);
    if (slot_bytes == 0) return false;
    if (bytes > kMaxPacketSize || slot_bytes * pool_.spec().slots > pool_.spec().buffer_bytes) {
      too_long_ = bytes;
      return false;
    }
    packet_size_ = bytes;
    pool_.set_slot_bytes(static_cast<std::uint32_t>(slot_bytes));
    return true;
  }

  std::optional<DataTypes> types_;
  BatchPool& pool_;
  Window& window_;
  std::uint32_t packet_size_ = 0;
  std::uint32_t too_long_ = 0;
};

}  // namespace gpuwire::detail
