#include "reorder/batch_pool.h"

#include <cstring>

#include "config/sample_types.h"

namespace gpuwire::detail {

BatchPool::BatchPool(const Spec& spec, StreamFormat format, Diagnostics* diagnostics)
    : spec_(spec),
      format_(std::move(format)),
      stride_(round_up<std::size_t>(spec.buffer_bytes, 256)),
      mask_stride_(round_up<std::size_t>(slots(), 16)),
      data_(stride_ * spec.buffers, spec.placement, diagnostics),
      entries_(spec.buffers),
      free_(spec.buffers),
      ready_(spec.buffers) {
  Placement for_masks = spec.placement;
  if (for_masks.kind == MemoryKind::huge) for_masks.kind = MemoryKind::host;
  for_masks.supplied = nullptr;
  masks_ = Buffer(mask_stride_ * spec.buffers, for_masks);
  if (format_.kept_header_bytes != 0) {
    headers_ = Buffer(mask_stride_ * spec.buffers * format_.kept_header_bytes,
                      {.name = "the kept headers", .advice = "Lower keep_header_bytes."});
  }
  shape_.reserve(kMaxAxes + 1);
  mask_shape_.reserve(kMaxAxes);

  const std::optional<int> gpu = spec.placement.gpu();
  const GpuScope scope(gpu);
  if (gpu) copy_stream_.emplace();
  for (std::uint32_t buffer = 0; Entry & entry : entries_) {
    if (gpu) {
      entry.ready.emplace();
      entry.released.emplace();
    }
    free_.push(buffer++);
  }
}

BatchPool::~BatchPool() {
  // The application's kernels may still be reading batches that it has released.
  Diagnostics ignored;
  ignored.guard([&] {
    for (const Entry& entry : entries_) {
      if (entry.release_pending) entry.released->wait();
    }
  });
}

void BatchPool::fix_format() {
  const std::optional<DataTypes>& types = format_.types;
  const std::size_t sample_bytes =
      types ? bits_of(types->output_type) / 8 * (types->complex ? 2 : 1) : 1;
  const std::uint64_t batch_bytes = format_.batch_bytes(format_.slot_bytes);
  slot_bytes_ = static_cast<std::uint32_t>(output_bytes(types, format_.slot_bytes));
  extents_ = {format_.slot_bytes, format_.slot_bytes, slot_bytes_, batch_bytes};
  if (format_.fill != SlotFill::packet) {
    extents_.group_input_bytes = group_of(types).bytes;
    extents_.group_output_bytes =
        static_cast<std::uint32_t>(output_bytes(types, group_of(types).bytes));
  }
  for (const BatchAxis& axis : format_.axes) mask_shape_.push_back(axis.length);
  shape_.assign(mask_shape_.begin(), mask_shape_.end());
  if (format_.fill != SlotFill::frame) return shape_.push_back(slot_bytes_ / sample_bytes);
  shape_.pop_back();
  if (format_.frame_rows != 0) shape_.push_back(format_.frame_rows);
  shape_.push_back(batch_bytes / sample_bytes / std::max(format_.frame_rows, 1U));
}

const GpuEvent* BatchPool::pending_use(std::uint32_t buffer) const {
  const Entry& entry = entries_[buffer];
  // A withheld batch is free as soon as it is published, which is before the GPU has finalized it.
  const std::optional<GpuEvent>& last = entry.release_pending ? entry.released : entry.ready;
  return last && !last->done() ? &*last : nullptr;
}

bool BatchPool::in_production(std::uint32_t buffer) const {
  return entries_[buffer].ready && !entries_[buffer].ready->done();
}

void BatchPool::publish(const Delivery& delivery, std::optional<CudaStream> stream) {
  Entry& entry = entries_[delivery.buffer];
  entry.delivery = delivery;
  entry.release_pending = false;
  if (stream) entry.ready->record(*stream);
  (delivery.withheld ? free_ : ready_).push(delivery.buffer);
}

std::optional<Batch> BatchPool::next(Duration timeout, std::optional<CudaStream> stream) noexcept {
  const TimePoint deadline = deadline_after(timeout);
  std::optional<std::uint32_t> buffer = parked_.exchange(kNoBuffer);
  if (buffer == kNoBuffer) buffer = ready_.pop(deadline);
  if (!buffer) return std::nullopt;

  entries_[*buffer].for_gpu = stream.has_value();
  const std::optional<GpuEvent>& ready = entries_[*buffer].ready;
  if (!ready) return Batch(shared_from_this(), *buffer, std::nullopt);
  try {
    if (stream) {
      const GpuScope scope(spec_.placement.gpu());
      ready->block(*stream);
    } else if (!ready->wait_until(deadline)) {
      std::uint32_t vacant = kNoBuffer;
      if (parked_.compare_exchange_strong(vacant, *buffer)) return std::nullopt;
      ready->wait();
    }
  } catch (const Error&) {
    // The GPU has failed. The stage meets the same failure, and reports it.
    has_lost_batch_ = true;
    free_.push(*buffer);
    return std::nullopt;
  }
  return Batch(shared_from_this(), *buffer, stream);
}

void BatchPool::release(std::uint32_t buffer, std::optional<CudaStream> stream) noexcept {
  Entry& entry = entries_[buffer];
  if (stream) {
    try {
      const GpuScope scope(spec_.placement.gpu());
      entry.released->record(*stream);
      entry.release_pending = true;
    } catch (const Error&) {
      // A stream that cannot take an event runs no more work on the buffer.
    }
  }
  free_.push(buffer);
}

void BatchPool::copy_to_host(std::uint32_t buffer, std::span<std::byte> to,
                             const void* from) const {
  if (to.empty()) return;
  if (entries_[buffer].ready) entries_[buffer].ready->wait();
  if (spec_.placement.kind != MemoryKind::device) {
    std::memcpy(to.data(), from, to.size());
    return;
  }
  const GpuScope scope(spec_.placement.gpu());
  GpuEvent copied;
  cuda::copy(to.data(), from, to.size(), copy_stream_->get());
  copied.record(copy_stream_->get());
  copied.wait();
}

}  // namespace gpuwire::detail
