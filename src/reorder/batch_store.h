#pragma once

// What owns a batch's memory, and what hands batches out.

#include <memory>

#include "gpuwire/batch.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "protocols/stream_format.h"
#include "reorder/conversion.h"
#include "reorder/delivery.h"
#include "reorder/slot_extents.h"

namespace gpuwire::detail {

/// The shape and type of a batch. Segments share one for as long as it stays the same.
struct BatchLayout {
  StreamFormat format;  ///< Its time scale and its description are those of the first such segment.
  std::uint32_t slot_bytes = 0;  ///< Of output.
  SlotExtents extents;
  std::size_t sample_bytes = 1;  ///< Of output. A complex sample counts as one.
  std::vector<std::size_t> shape;
  std::vector<std::size_t> mask_shape;
  std::vector<std::size_t> overlapped_shape;  ///< Empty without `overlap`.
  // If the pool converts whole batches.
  Conversion conversion;
  std::shared_ptr<const Buffer> raw;  ///< For each buffer, its samples as they came.
  std::size_t raw_stride = 0;
};

/// The owner of batches' buffers: a stage's pool, or a reader's view of one. For any thread.
class BatchStore {
 public:
  struct Traits {
    MemoryKind kind = MemoryKind::host;
    std::optional<int> gpu;  ///< The one that can use the memory.
    TimeSource time_source = TimeSource::worker;
    std::size_t buffers = 0;
    bool is_read_only = false;
  };
  struct Contents {
    std::byte* data = nullptr;
    std::uint8_t* mask = nullptr;
    std::byte* overlapped = nullptr;
    std::uint32_t filled = 0;  ///< The slots that hold samples, which includes the short ones.
    const SlotNotes* notes = nullptr;
    const std::byte* headers = nullptr;
    bool is_empty = false;
    bool is_for_gpu = false;  ///< The application took it with a CUDA stream.
  };

  virtual ~BatchStore() = default;
  virtual Traits traits() const = 0;
  virtual Contents contents(std::uint32_t buffer) const = 0;
  /// What ends the batch's production on a GPU. Null if it was complete when it was handed out.
  virtual const GpuEvent* completion(std::uint32_t buffer) const = 0;
  /// The buffer is not reused until `stream` has passed this point.
  virtual void release(std::uint32_t buffer, std::optional<CudaStream> stream) noexcept = 0;
  virtual void copy_to_host(std::uint32_t buffer, std::span<std::byte> to,
                            const void* from) const = 0;
};

/// Where an application takes its batches. For any thread.
class BatchSource {
 public:
  virtual ~BatchSource() = default;
  /// As Reorder::next().
  virtual std::optional<Batch> next(Duration timeout,
                                    std::optional<CudaStream> stream) noexcept = 0;
  /// Waits until next() has something to do, and takes nothing.
  virtual void wait(Duration timeout) noexcept = 0;
  virtual bool ended() const = 0;
  /// Whether the stage has given out its last batch, even if only to other readers.
  virtual bool is_drained() const { return ended(); }
  /// Set if batches were lost on their way to the application.
  virtual std::optional<Error> error() const = 0;
};

/// For bindings, which learn only later which streams use a batch, and for stores.
struct BatchAccess {
  static Batch make(std::shared_ptr<BatchStore> store, std::uint32_t buffer,
                    const BatchHeader& header, std::shared_ptr<const BatchLayout> layout,
                    std::optional<CudaStream> stream) {
    return {std::move(store), buffer, header, std::move(layout), stream};
  }
  static BatchStore::Traits traits(const Batch& batch) { return batch.store_->traits(); }
  static BatchStore::Contents contents(const Batch& batch) {
    return batch.store_->contents(batch.buffer_);
  }
  static void copy_to_host(const Batch& batch, std::span<std::byte> to, const void* from) {
    batch.store_->copy_to_host(batch.buffer_, to, from);
  }
  static const BatchLayout& layout(const Batch& batch) { return *batch.layout_; }
  static const std::shared_ptr<const BatchLayout>& share_layout(const Batch& batch) {
    return batch.layout_;
  }
  static const BatchHeader& header(const Batch& batch) { return batch.header_; }
  /// What ends its production on a GPU; null if the host made it.
  static const GpuEvent* ready(const Batch& batch) {
    return batch.store_->completion(batch.buffer_);
  }
  /// Its buffer is not reused until `stream` has passed its end.
  static void set_stream(Batch& batch, std::optional<CudaStream> stream) { batch.stream_ = stream; }
};

/// The time by which files rotate and history is searched: its own if it has one, else its arrival.
inline std::int64_t time_ns_of(const Batch& batch) {
  return BatchAccess::header(batch).utc_ns.value_or(batch.arrival().ns);
}

}  // namespace gpuwire::detail
