#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "base/export.h"
#include "base/fork.h"
#include "reorder/device_reader.h"
#include "reorder/direct_slots.h"
#include "reorder/header_gather.h"

namespace gpuwire::detail {

struct StageSpec {
  ReorderConfig config;  ///< Valid, with reorder_type decided.
  Placement output;      ///< Usable by a GPU if the stage runs on one.
  std::size_t buffers = 0;
  std::size_t buffer_bytes = 0;
  std::size_t cycle_buffers = 0;  ///< The region's num_bufs as configured, for cyclic_sequence.
  bool packets_on_device = false;
  bool packets_on_host = false;           ///< All of them, and none in its slot already.
  std::optional<CudaStream> cuda_stream;  ///< The application's, for the stage's kernels.
  bool has_clock = true;                  ///< Each packet has its own time of arrival.
  bool is_live = false;  ///< Packets that are in doubt must not wait for ever for the next.
  WaitPolicy wait_policy = WaitPolicy::none;
  Duration timeout{};  ///< 0 for none.
  TimeSource time_source = TimeSource::worker;
  std::size_t inputs = 1;          ///< How many threads' packets it has to keep in step.
  std::size_t longest_packet = 0;  ///< Of those, if there are several.
};

/// Decides `auto`: the GPU if packets or batches are in its memory, or if batches are pinned.
ReorderType choose_backend(ReorderType asked, MemoryKind packets, MemoryKind output);

/// One reorder stage. One thread feeds it; any may take batches and read counters.
class GPUWIRE_TOOLS_API Stage {
 public:
  /// Warnings and failures go to `diagnostics`, or if that is null to notes of its own.
  Stage(const StageSpec& spec, Diagnostics* diagnostics);
  ~Stage();

  // Call these before the first packet. StageSpec::packets_on_device calls the first.
  void expect_packets_on_device();
  void set_backlog(StageBacklog& backlog);
  void set_output(std::unique_ptr<BatchSource> output, const std::string& published_name) {
    output_ = std::move(output);
    published_name_ = published_name;
  }
  /// Needs the reader's counter_layout(), no conversion, and one input, whose poller runs the
  /// stage.
  DirectSlots& place_directly(const DirectSlots::Spec& spec);

  /// Returns the number of pushes so far. The packets and their times are in use until completed()
  /// reaches it. Timeouts count from `now`.
  std::uint64_t push(std::span<const Packet> packets, TimePoint now,
                     const ArrivalTimes& times = {});
  // The same in parts, with the stage's GPU current: set_time(), any reads, and end_push().
  void set_time(TimePoint now);
  void read(std::span<const Packet> packets, const ArrivalTimes& times);
  void read(std::span<Datagram> datagrams);
  /// As PacketReader::read_run().
  std::size_t read_run(std::span<Datagram> packets, std::uint32_t period);
  std::uint64_t end_push();
  /// Whether reading more before end_push() would only delay a batch, or is not allowed.
  bool needs_push() const { return !gpu_ || device_reader_ || mover_->holds_delivery(); }

  std::uint64_t completed();
  /// As completed(), but it does no work of the stage's, so the backlog may call it.
  std::uint64_t completed_so_far() { return mover_->passed(); }
  void drain();
  /// When expire() will next have something to deliver.
  TimePoint next_timeout() const;
  void expire(TimePoint now);
  void finish();
  /// After finish(), or a failure: no batch and no event will follow.
  void close();

  // For the feeding thread.
  const Window& window() const { return window_; }
  const PacketReader& reader() const { return reader_; }
  InputMerger& merger() { return merger_; }
  /// About how many bytes of samples a packet has.
  std::size_t packet_bytes() const {
    const double bytes = pool_->format().slot_bytes * window_.slots_per_packet();
    return std::min(static_cast<std::size_t>(bytes), kUsualMostBytes);
  }
  bool saw_conflict() const;
  std::uint64_t dropped_on_the_way() const {
    return backlog_ != nullptr ? backlog_->dropped_packets() : 0;
  }

  // For any thread.
  BatchPool& pool() const { return *pool_; }
  /// Where the application takes batches: the pool, or what stands in front of it.
  BatchSource& output() const { return output_ ? *output_ : *pool_; }
  /// Under which readers find it, or else empty.
  const std::string& published_name() const { return published_name_; }
  const StageSpec& spec() const { return spec_; }
  std::optional<int> gpu() const { return gpu_; }
  ReorderCounters counters() const;
  SlotCounters slot_counters() const;
  const SourceTable& sources() const { return sources_; }
  EventQueue& events() { return events_; }
  Diagnostics& diagnostics() const { return diagnostics_; }
  /// Whether a stream feeds it, and this is a forked child, which has none of the stream's threads.
  bool has_lost_feeder() const {
    return &diagnostics_ != &own_diagnostics_ && stamp_.is_inherited();
  }
  void give_up_waiting() { mover_->give_up_waiting(); }
  /// Packets that were placed as the rest of a run, without being read.
  std::uint64_t packets_in_runs() const { return reader_.packets_in_runs(); }
  /// Bursts that went the fast way for packets in device memory.
  std::uint64_t speculated_bursts() const {
    return device_reader_ ? device_reader_->speculated_bursts() : 0;
  }

 private:
  static constexpr std::size_t kUsualMostBytes = 9000;

  struct Snapshot {
    ReorderCounters packets;
    SlotCounters slots;
  };
  using Words = std::array<std::uint64_t, sizeof(Snapshot) / sizeof(std::uint64_t)>;

  /// When the batches' timeout next passes, and when held packets have waited long enough.
  TimePoint batch_deadline() const;
  TimePoint doubt_deadline() const;
  void join_heads(std::span<const Datagram> datagrams);
  void publish_counters();
  Snapshot snapshot() const;

  StageSpec spec_;
  Diagnostics own_diagnostics_;
  Diagnostics& diagnostics_;
  std::optional<int> gpu_;
  std::shared_ptr<BatchPool> pool_;
  std::unique_ptr<Mover> mover_;
  HeldPackets held_;
  EventQueue events_;
  SourceTable sources_;
  Window window_;
  Sequencer sequencer_;
  InputMerger merger_;
  PacketReader reader_;
  // For packets in device memory, one of these two.
  std::unique_ptr<DeviceReader> device_reader_;
  std::unique_ptr<HeaderGather> gather_;
  std::unique_ptr<DirectSlots> direct_;
  std::optional<TimePoint> starting_since_;  ///< While the first packets are held.
  const StageBacklog* backlog_ = nullptr;
  TimePoint now_;
  TimePoint last_packet_at_;
  std::uint64_t lost_ = 0;  ///< The most that has been published.
  std::uint64_t pushes_ = 0;
  bool finished_ = false;
  ProcessStamp stamp_;
  std::array<std::atomic<std::uint64_t>, std::tuple_size_v<Words>> published_{};
  std::string published_name_;
  std::unique_ptr<BatchSource> output_;
};

struct ReorderAccess {
  static Stage& stage(const Reorder& reorder) { return *reorder.stage_; }
};

}  // namespace gpuwire::detail
