#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/export.h"
#include "base/index_queue.h"
#include "gpuwire/batch.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "protocols/stream_format.h"
#include "reorder/batch_store.h"
#include "reorder/gpu_kernels.h"
#include "reorder/overlap.h"

namespace gpuwire::detail {

/// The buffers that a mover fills.
struct MoveTarget {
  std::byte* data = nullptr;
  std::size_t stride = 0;
  std::uint32_t slot_bytes = 0;
  SlotExtents extents;

  std::byte* buffer(std::uint32_t index) const { return data + index * stride; }
};

/// The output buffers of a stage, and their way to the application and back.
class GPUWIRE_TOOLS_API BatchPool final : public BatchStore,
                                          public BatchSource,
                                          public std::enable_shared_from_this<BatchPool> {
 public:
  struct Spec {
    Placement placement;
    std::size_t buffers = 0;
    std::size_t buffer_bytes = 0;
    TimeSource time_source = TimeSource::worker;
    std::size_t merge_bytes = 0;  ///< What the mover adds to its hold area, for an InputMerger.
    bool lists_gaps = false;      ///< The mover calls list_gaps().
    /// The mover fills raw buffers on the GPU, and each batch is converted in one piece: on the
    /// consumer's CUDA stream if it gives one, and otherwise on the pool's. Needs `lists_gaps`.
    bool converts_whole_batches = false;
    bool converts_at_once = false;  ///< On the mover's stream instead.
    std::uint32_t overlap = 0;      ///< As in ReorderConfig.
  };

  BatchPool(const Spec& spec, StreamFormat format, Diagnostics* diagnostics);
  BatchPool(const BatchPool&) = delete;
  BatchPool& operator=(const BatchPool&) = delete;
  ~BatchPool() override;

  const Spec& spec() const { return spec_; }
  std::size_t stride() const { return stride_; }
  std::size_t mask_stride() const { return mask_stride_; }
  std::byte* data(std::uint32_t buffer) const { return data_.data() + buffer * stride_; }
  std::uint8_t* mask(std::uint32_t buffer) const {
    return masks_.as<std::uint8_t>().data() + buffer * mask_stride_;
  }
  SlotNotes& notes(std::uint32_t buffer) { return entries_[buffer].notes; }
  std::span<std::byte> headers(std::uint32_t buffer) const {
    const std::size_t each = mask_stride_ * kept_header_bytes_;
    return headers_.as<std::byte>().subspan(buffer * each, each);
  }

  // For the stage's thread. It completes the format and calls fix_format() for each segment, once
  // every batch of the one before has been published.
  StreamFormat& format() { return format_; }
  const StreamFormat& format() const { return format_; }
  void fix_format();
  std::uint32_t slots() const { return format_.grid.slots(); }
  std::uint32_t slot_bytes() const { return layout_->slot_bytes; }
  const SlotExtents& extents() const { return layout_->extents; }
  MoveTarget target() const;

  // The stage's side.

  /// A buffer that the application has released. Its CUDA stream may still be using it.
  std::optional<std::uint32_t> take_free(TimePoint deadline) { return free_.pop(deadline); }
  /// The event that ends the GPU's use of a free buffer, or null if that has ended.
  const GpuEvent* pending_use(std::uint32_t buffer) const;
  /// Whether the GPU is still producing the buffer's last batch.
  bool in_production(std::uint32_t buffer) const;
  void wait_until_produced(std::uint32_t buffer) const { entries_[buffer].ready->wait(); }
  /// Notes which slots a kernel must zero. The buffer's notes must be complete.
  void list_gaps(const Delivery& delivery, const SlotSet& filled);
  /// For the buffer's last list_gaps().
  BatchGaps gaps(std::uint32_t buffer) const { return gaps(buffer, *layout_); }
  /// Hands a batch over. With `stream`, it is complete once that has passed this point.
  void publish(const Delivery& delivery, std::optional<CudaStream> stream);
  void close() { ready_.close(); }

  // The application's side.

  std::optional<Batch> next(Duration timeout, std::optional<CudaStream> stream) noexcept override;
  void wait(Duration timeout) noexcept override;
  bool ended() const override { return ready_.ended() && parked_count_ == 0; }
  std::optional<Error> error() const override;
  Traits traits() const override;
  Contents contents(std::uint32_t buffer) const override;
  const GpuEvent* completion(std::uint32_t buffer) const override;
  void release(std::uint32_t buffer, std::optional<CudaStream> stream) noexcept override;
  void copy_to_host(std::uint32_t buffer, std::span<std::byte> to, const void* from) const override;

  // For a publisher.
  bool has_free() const { return !free_.empty(); }
  /// All the memory that Contents points into, but for the headers.
  std::array<const Buffer*, 4> memory() const;

 private:
  struct Entry {
    Delivery delivery;
    SlotNotes notes;
    std::shared_ptr<const BatchLayout> layout;
    std::uint64_t empties_given = 0;
    std::optional<GpuEvent> ready;
    std::optional<GpuEvent> released;
    std::optional<GpuEvent> converted;
    bool has_gaps = false;
    bool awaits_conversion = false;
    bool has_late_conversion = false;  ///< It was converted when it was taken.
    bool release_pending = false;
    bool for_gpu = false;  ///< The application took it with a CUDA stream.

    /// What ends its production on a GPU.
    const std::optional<GpuEvent>& complete() const {
      return has_late_conversion ? converted : ready;
    }
  };

  /// The buffer that every empty batch shares. It comes after the stage's own.
  std::uint32_t empty_buffer() const { return static_cast<std::uint32_t>(spec_.buffers); }
  std::optional<Batch> take(TimePoint deadline, std::optional<CudaStream> stream) noexcept;
  void fill_overlap(std::uint32_t buffer, BatchHeader& header, std::optional<CudaStream> stream);
  BatchGaps gaps(std::uint32_t buffer, const BatchLayout& layout) const;
  void reserve_raw(std::size_t bytes);
  void convert(std::span<const std::uint32_t> buffers, CudaStream stream);
  void convert_when_taken(std::uint32_t buffer, std::optional<CudaStream> stream);
  /// Needs `parking_`.
  void park(std::uint32_t buffer, bool is_next);
  std::optional<Batch> give_empty(Entry& following, std::optional<CudaStream> stream) noexcept;
  void clear_empty_buffer();

  Spec spec_;
  StreamFormat format_;
  const std::size_t kept_header_bytes_ = format_.kept_header_bytes;
  std::size_t stride_;
  std::size_t mask_stride_;
  std::shared_ptr<BatchLayout> layout_ = std::make_shared<BatchLayout>();
  Buffer data_;
  Buffer empty_data_;
  Buffer masks_;
  Buffer headers_;
  Buffer kept_bytes_;
  std::optional<Overlap> overlap_;
  std::mutex taking_in_order_;  ///< Held in next(), if there is an overlap.
  std::vector<Entry> entries_;
  std::optional<GpuStream> copy_stream_;
  std::optional<GpuStream> conversion_stream_;
  IndexQueue free_;
  IndexQueue ready_;
  std::mutex parking_;
  /// Taken from ready_ and not handed out yet, since empty batches come before them, they were
  /// converted with an earlier one, or the GPU had not finished them in time.
  std::vector<std::uint32_t> parked_;
  std::atomic<std::size_t> parked_count_{0};
  std::size_t empties_alive_ = 0;
  std::atomic<bool> has_lost_batch_{false};
};

}  // namespace gpuwire::detail
