#pragma once

#include <functional>
#include <optional>

#include "base/export.h"
#include "protocols/protocol.h"
#include "reorder/input_merger.h"
#include "reorder/silence_monitor.h"

namespace gpuwire::detail {

/// When each packet of a push arrived.
struct ArrivalTimes {
  const std::int64_t* each = nullptr;  ///< Null if all have the time below.
  std::int64_t all = 0;

  std::int64_t operator[](std::size_t packet) const { return each != nullptr ? each[packet] : all; }
  ArrivalTimes from(std::size_t packet) const {
    return {each != nullptr ? each + packet : each, all};
  }
};

/// Stands before the sequencer. It holds a segment's first packets until they show its packet size
/// and where it is in time, since the very first may be odd in either. From then on it turns away
/// the packets that are too long, begins a segment when the size changes for good, and looks out
/// for silences.
class GPUWIRE_TOOLS_API ArrivalFilter final : public ArrivalSink {
 public:
  /// on_open() is called when `format` is complete for a segment, and on_close() after its end.
  ArrivalFilter(StreamFormat& format, std::size_t buffer_bytes, HeldPackets& held,
                Rejections& rejections, Sequencer& sequencer, Window& window, InputMerger& merger,
                std::function<void()> on_open, std::function<void()> on_close);

  void admit(std::span<const Arrival> arrivals) override;
  std::uint32_t admit(const ArrivalRun& run) override;
  void restart() override;

  /// The packets that it holds.
  std::uint64_t waiting() const { return waiting_packets_; }
  std::uint32_t slot_bytes() const { return format_.slot_bytes; }
  /// Whether the packets themselves have given the size of a slot.
  bool learns_size() const { return learns_size_; }
  bool holds_resized() const { return !resized_.empty(); }
  /// Makes do with the packets that it has.
  void open_now();
  /// Takes the packets of another size that it holds for odd ones.
  void dismiss_resized();

  /// For a burst that a kernel has placed. False, changing nothing, if a silence or a pause came
  /// before any.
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

  bool may_follow_silence(std::span<const Arrival> arrivals, std::int64_t last_ns) const;
  void hold(const Arrival& arrival);
  bool can_be_slot(std::uint32_t bytes);
  std::optional<Int128> confirmed_time() const;
  /// Returns how many it has dealt with. The others belong to a segment that has yet to open.
  std::size_t pass(std::span<const Arrival> arrivals);
  void pass_one(const Arrival& arrival);
  void hold_resized(const Arrival& arrival);

  StreamFormat& format_;
  std::size_t buffer_bytes_;
  HeldPackets& held_;
  Rejections& rejections_;
  Sequencer& sequencer_;
  Window& window_;
  InputMerger& merger_;
  std::function<void()> on_open_;
  std::function<void()> on_close_;
  const std::uint32_t configured_slot_bytes_;

  bool is_open_ = false;
  HeldPackets::List first_;
  std::uint64_t waiting_packets_ = 0;
  std::array<EarlyPacket, kMostEarlyPackets> early_packets_{};
  std::array<std::uint32_t, kMostEarlyPackets> sizes_{};
  std::size_t early_count_ = 0;
  std::uint32_t unfit_bytes_ = 0;
  bool learns_size_ = false;
  HeldPackets::List resized_;  ///< A run of packets of one size, which is not the slots'.
  std::uint32_t resized_count_ = 0;
  SilenceMonitor silence_;
};

}  // namespace gpuwire::detail
