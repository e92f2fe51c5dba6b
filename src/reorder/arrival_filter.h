#pragma once

#include <functional>
#include <optional>

#include "base/export.h"
#include "protocols/protocol.h"
#include "reorder/input_merger.h"
#include "reorder/silence_monitor.h"

namespace gpuwire::detail {

/// Stands before the window. It holds a stream's first packets until they show its packet size and
/// where it is in time, since the very first may be odd in either. From then on it turns away the
/// packets that are too long, and looks out for silences.
class GPUWIRE_TOOLS_API ArrivalFilter final : public ArrivalSink {
 public:
  /// on_open() is called once, when `format` is complete.
  ArrivalFilter(StreamFormat& format, std::size_t buffer_bytes, HeldPackets& held,
                Rejections& rejections, Window& window, InputMerger& merger,
                std::function<void()> on_open);

  void admit(std::span<const Arrival> arrivals) override;
  void restart() override;

  /// The packets that it holds.
  std::uint64_t waiting() const { return waiting_packets_; }
  std::uint32_t slot_bytes() const { return format_.slot_bytes; }
  /// Makes do with the packets that it has.
  void open_now();

  /// For a burst that a kernel has placed. False, changing nothing, if a silence came before any.
  bool observe_without_silence(const ArrivalTimes& times, std::size_t packets);
  /// Likewise. `longest` is the most sample bytes that one had.
  void count_malformed(std::uint64_t packets, std::uint32_t longest);

  /// The size of the last packet of which a batch would not fit a buffer, or 0.
  std::uint32_t unfit_bytes() const { return unfit_bytes_; }

 private:
  static constexpr std::size_t kMostEarlyPackets = 8;

  /// One of the first packets. No two are for one slot.
  struct EarlyPacket {
    Int128 time = 0;
    std::uint32_t cell = 0;
  };

  void hold(const Arrival& arrival);
  bool can_be_slot(std::uint32_t bytes);
  std::optional<Int128> confirmed_time() const;
  void pass(std::span<const Arrival> arrivals);

  StreamFormat& format_;
  std::size_t buffer_bytes_;
  HeldPackets& held_;
  Rejections& rejections_;
  Window& window_;
  InputMerger& merger_;
  std::function<void()> on_open_;

  bool is_open_ = false;
  HeldPackets::List first_;
  std::uint64_t waiting_packets_ = 0;
  std::array<EarlyPacket, kMostEarlyPackets> early_packets_{};
  std::array<std::uint32_t, kMostEarlyPackets> sizes_{};
  std::size_t early_count_ = 0;
  std::uint32_t unfit_bytes_ = 0;
  SilenceMonitor silence_;
};

}  // namespace gpuwire::detail
