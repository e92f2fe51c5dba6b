#include "reorder/batch_pool.h"

#include <cstring>

namespace gpuwire::detail {

BatchPool::BatchPool(const Spec& spec, Notes* notes)
    : spec_(spec),
      stride_(round_up<std::size_t>(spec.buffer_bytes, 256)),
      mask_stride_(round_up<std::size_t>(spec.slots, 16)),
      data_(stride_ * spec.buffers, spec.placement, notes),
      entries_(spec.buffers),
      free_(spec.buffers),
      ready_(spec.buffers) {
  Placement for_masks = spec.placement;
  if (for_masks.kind == MemoryKind::huge) for_masks.kind = MemoryKind::host;
  masks_ = Buffer(mask_stride_ * spec.buffers, for_masks);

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
  // The application's kernels may still be reading batches that it has let go of.
  Notes ignored;
  ignored.guard([&] {
    for (const Entry& entry : entries_) {
      if (entry.release_pending) entry.released->wait();
    }
  });
}

const GpuEvent* BatchPool::pending_use(std::uint32_t buffer) const {
  const Entry& entry = entries_[buffer];
  // A withheld batch is free as soon as it is published, which is before its seal has run.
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
