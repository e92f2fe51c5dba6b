#pragma once

#include <functional>
#include <optional>
#include <string>

#include "gpuwire/stream.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// For packets that do not fit their queue's buffers.
GPUWIRE_TOOLS_API Error packets_too_long();

/// Waits for an empty burst, and calls `is_stopping` several times a second. Empty if the queue has
/// closed, or soon after that has returned true.
std::optional<TxBurst> wait_for_burst(TxQueue& queue, const std::function<bool()>& is_stopping);

/// Lets the host write whole packets into a send queue's bursts, whatever its regions are.
class GPUWIRE_TOOLS_API BurstWriter {
 public:
  /// `is_stopping` is as for wait_for_burst().
  BurstWriter(Stream& stream, const std::string& interface, int queue,
              std::function<bool()> is_stopping);

  const QueueConfig& config() const { return config_; }
  TxQueue& queue() const { return queue_; }
  /// Whether add() gives the burst's own memory, which keeps what was last written there.
  bool is_in_place() const { return staging_.size() == 0; }

  /// Where to write the next packet. Null if the queue has closed. Throws Error if it is too long.
  std::byte* add(std::size_t size);
  /// The burst being filled. Needs add().
  TxBurst& burst() { return *burst_; }
  /// The packets added since the last send().
  std::size_t size() const { return size_; }
  bool is_full() const { return size_ != 0 && size_ == capacity_; }
  /// Moves the packets to where they belong, and gives up the burst unsent.
  TxBurst take();
  /// Does nothing without packets.
  void send();

 private:
  bool acquire();
  void upload();

  QueueConfig config_;
  TxQueue& queue_;
  std::function<bool()> is_stopping_;
  std::optional<TxBurst> burst_;
  // The burst's own, which would take a call for each packet.
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;

  std::optional<int> gpu_;
  Buffer staging_;
  std::size_t stride_ = 0;
  std::size_t uploaded_ = 0;  ///< Packets of this burst.
  std::size_t widest_ = 0;
  std::optional<GpuStream> stream_;
};

}  // namespace gpuwire::detail
