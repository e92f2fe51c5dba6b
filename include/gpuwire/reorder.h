#pragma once

#include <chrono>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpuwire/batch.h"
#include "gpuwire/config.h"
#include "gpuwire/export.h"
#include "gpuwire/packet.h"

namespace gpuwire {

namespace detail {
class BatchSource;
class Stage;
struct ReorderAccess;
}  // namespace detail

/// What a stage has done with its packets. In every snapshot, received = placed + duplicate + late
/// + malformed + overrun + outside + control.
struct ReorderCounters {
  std::uint64_t received = 0;   ///< Packets that reached the stage.
  std::uint64_t placed = 0;     ///< Packets whose samples went into a batch.
  std::uint64_t duplicate = 0;  ///< Packets whose slot in an open batch was already filled.
  std::uint64_t late = 0;       ///< Packets whose batch was outside the window.
  std::uint64_t malformed = 0;  ///< Packets whose lengths or fields contradict the config.
  std::uint64_t overrun = 0;    ///< Packets that found no free buffer, and no room to wait in.
  std::uint64_t outside = 0;    ///< Packets with a value that is on none of the axes.
  std::uint64_t control = 0;    ///< Packets of the protocol that carry no samples.
  std::uint64_t padded = 0;     ///< Slots that got too few samples. Reports call this `short`.
  std::uint64_t missing = 0;    ///< Slots never filled, between the lowest and the highest placed.
  std::uint64_t idle = 0;       ///< Slots for which the source chose to send nothing.
  std::uint64_t batches = 0;    ///< Batches delivered that have a packet.
  std::uint64_t empty_batches = 0;  ///< Delivered with no packet at all, and not in `batches`.
  std::uint64_t withheld = 0;       ///< Incomplete batches kept back by `missing_action: drop`.
  std::uint64_t resyncs = 0;        ///< The segments after the first.

  bool operator==(const ReorderCounters&) const = default;
};

/// Counts slots rather than packets, which differ where several packets fill one slot.
struct SlotCounters {
  std::uint64_t filled = 0;  ///< Slots that have all of their samples.
  /// The part of `missing` that no packet can fill any more. Unlike `missing`, it never falls.
  std::uint64_t lost = 0;
  /// Filled without a copy, by `reorder_engine: hw`.
  std::uint64_t direct = 0;
};

/// One source of a stage, such as an antenna. It counts the batches that have been delivered.
struct SourceCounters {
  std::string name;           ///< Such as "antenna 3". Empty if the stage has a single source.
  std::uint64_t filled = 0;   ///< Slots.
  std::uint64_t missing = 0;  ///< Slots.
  std::uint64_t late = 0;     ///< Packets.
  bool is_left_out = false;   ///< Its time disagrees with the other sources' at present.
};

/// Something that has happened to a stream.
struct StreamEvent {
  enum class Kind {
    gap,              ///< `slots` are missing, in the batch or the outage that starts at `index`.
    segment,          ///< The Segment::number in which it happened.
    source_left_out,  ///< The time of `source` disagrees with the others'.
    source_back,      ///< It agrees again.
  };

  Kind kind = Kind::gap;
  /// Counts the stage's events from 0. A number is skipped if its event was not taken in time.
  std::uint64_t number = 0;
  std::uint64_t segment = 0;
  std::int64_t index = 0;               ///< On the time axis.
  std::uint64_t slots = 0;              ///< For a gap, the slots that it lacks.
  std::optional<std::size_t> source{};  ///< Its place in Reorder::sources().
};

class Reorder;

/// A stage's batches, for one loop on one thread. It must not outlive its stage or reader. See
/// Reorder::batches().
class GPUWIRE_API BatchRange {
 public:
  /// An input iterator, whose increment waits for the next batch.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    /// Hands the batch over, so it may be called only once for each.
    Batch operator*() const { return std::move(*range_->batch_); }
    Iterator& operator++() {
      range_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !range_->batch_; }

   private:
    friend class BatchRange;
    BatchRange* range_ = nullptr;
  };

  /// Waits for the first batch.
  Iterator begin() {
    Iterator first;
    first.range_ = this;
    return ++first;
  }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Reader;
  friend class Reorder;
  BatchRange(detail::BatchSource& source, detail::Stage* stage, std::optional<CudaStream> stream)
      : source_(&source), stage_(stage), stream_(stream) {}
  void advance();

  detail::BatchSource* source_;
  detail::Stage* stage_;  ///< Null for a Reader.
  std::optional<CudaStream> stream_;
  std::optional<Batch> batch_;
};

/// The output of a reorder stage, which its Stream owns. Any thread may call it.
class GPUWIRE_API Reorder {
 public:
  Reorder(const Reorder&) = delete;
  Reorder& operator=(const Reorder&) = delete;

  /// For `for (auto batch : stage.batches())`. The loop waits through any pause, and ends only when
  /// the stream has: at the end of a capture, or after Stream::stop(). If the stream has failed,
  /// the loop throws that Error after the last batch. Each batch is as from next(), with or without
  /// a CUDA stream.
  BatchRange batches();
  /// The same loop, with each batch ordered on `stream`. The stream must outlive the batches, and
  /// must not be capturing a graph. With cudaStreamPerThread, destroy a batch on the thread that
  /// took it.
  BatchRange batches(CudaStream stream);

  /// The next batch, complete in memory. Empty after `timeout`, or at once when ended().
  std::optional<Batch> next(std::chrono::nanoseconds timeout) noexcept;

  /// The next batch, without waiting for the GPU: work queued on `stream` from now on sees it
  /// complete. Its buffer is reused once `stream` has passed the point of its destruction.
  std::optional<Batch> next(std::chrono::nanoseconds timeout, CudaStream stream) noexcept;

  /// Waits until next() is worth calling, or for `timeout`, and takes nothing.
  void wait(std::chrono::nanoseconds timeout) noexcept;

  /// The input has ended and every batch has been taken.
  bool ended() const noexcept;

  /// A consistent snapshot of the stage's counters.
  ReorderCounters counters() const noexcept;
  /// A snapshot of the counters that go by slots.
  SlotCounters slot_counters() const noexcept;
  /// The counters of each source, in the order in which a batch has them.
  std::vector<SourceCounters> sources() const;
  /// The oldest of the last 1024 events that has not been taken. Empty after `timeout`, or at once
  /// if the input has ended and none is left.
  std::optional<StreamEvent> next_event(std::chrono::nanoseconds timeout) noexcept;
  /// The stage's name in the config.
  const std::string& name() const noexcept;
  /// The name for a Reader. A stage with a history and no `publish` gets one that is its own. Empty
  /// if the stage has neither.
  const std::string& published_name() const noexcept;
  /// Where the stage runs: "cpu" or "gpu".
  std::string_view backend() const noexcept;

 protected:
  explicit Reorder(std::unique_ptr<detail::Stage> stage);
  ~Reorder();
  detail::Stage& stage() const noexcept { return *stage_; }

 private:
  friend struct detail::ReorderAccess;
  std::unique_ptr<detail::Stage> stage_;
};

/// A reorder stage without a Stream, for packets that are already in memory. One thread at a time
/// may feed it. Feeding throws Error only if the GPU fails. Its kernels read aligned vectors of 16
/// bytes, so the packets' allocation must include the whole vectors that hold each packet's first
/// and last byte.
class GPUWIRE_API ManualReorder : public Reorder {
 public:
  /// Allocates `output`. `source` is where packets will be; a GPU stage needs `device` or
  /// `host_pinned`. The config's flow_ids and memory_region are not used. It never waits for a
  /// buffer, and from `device` memory one push may deliver the batches of three earlier ones too.
  ManualReorder(const ReorderConfig& config, const MemoryRegionConfig& output, MemoryKind source);

  /// Feeds packets in order of arrival, and returns how many pushes there have been. The array and
  /// the packets must stay as they are until completed() reaches that number. For a `device`
  /// source the array must be in device or pinned memory too.
  std::uint64_t push(std::span<const Packet> packets);
  /// How many pushes are finished. Does not block.
  std::uint64_t completed();
  /// Waits until all pushes are finished.
  void drain();
  /// Ends the input: delivers the open batches. Later packets are refused.
  void finish();
  /// After finish(): what was discarded or padded, and why.
  std::vector<std::string> warnings() const;
};

}  // namespace gpuwire
