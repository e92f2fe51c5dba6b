#include "reorder/batch_pool.h"

#include <cstring>
#include <thread>

#include "config/sample_types.h"

namespace gpuwire::detail {

BatchPool::BatchPool(const Spec& spec, StreamFormat format, Diagnostics* diagnostics)
    : spec_(spec),
      format_(std::move(format)),
      stride_(round_up<std::size_t>(spec.buffer_bytes, 256)),
      mask_stride_(round_up<std::size_t>(slots(), 16)),
      data_(stride_ * spec.buffers, spec.placement, diagnostics),
      entries_(spec.buffers + 1),
      free_(spec.buffers),
      ready_(spec.buffers) {
  Placement for_masks = spec.placement;
  if (for_masks.kind == MemoryKind::huge) for_masks.kind = MemoryKind::host;
  for_masks.supplied = nullptr;
  masks_ = Buffer(mask_stride_ * entries_.size(), for_masks);
  for_masks.prefault = false;
  empty_data_ = Buffer(stride_, for_masks);
  if (format_.kept_header_bytes != 0) {
    headers_ = Buffer(mask_stride_ * entries_.size() * format_.kept_header_bytes,
                      {.name = "the kept headers", .advice = "Lower keep_header_bytes."});
  }
  if (spec.overlap != 0)
    overlap_.emplace(spec.overlap, format_, stride_, entries_.size(), for_masks);
  parked_.reserve(spec.buffers);
  layout_->format = format_;
  layout_->shape.reserve(kMaxAxes + 1);
  layout_->mask_shape.reserve(kMaxAxes);

  const std::optional<int> gpu = spec.placement.gpu();
  const GpuScope scope(gpu);
  if (gpu) copy_stream_.emplace();
  if (spec.lists_gaps)
    kept_bytes_ = Buffer(spec.buffers * mask_stride_ * sizeof(std::uint32_t),
                         {MemoryKind::host_pinned, *gpu});
  if (spec.converts_whole_batches) {
    conversion_stream_.emplace();
    DataTypes types = *format_.types;
    if (format_.learns_type()) types.input_type = *format_.method->narrowest_type;
    const SampleGroup group = group_of(types);
    const std::uint64_t known = format_.learns_type() ? 0 : format_.wire_bytes();
    reserve_raw(known != 0
                    ? known
                    : ceil_div<std::uint64_t>(spec.buffer_bytes, output_bytes(types, group.bytes)) *
                          group.bytes);
  }
  for (std::uint32_t buffer = 0; Entry & entry : entries_) {
    if (gpu) {
      entry.ready.emplace();
      entry.released.emplace();
      entry.converted.emplace();
    }
    if (buffer != empty_buffer()) free_.push(buffer++);
  }
}

BatchPool::~BatchPool() {
  // The application's kernels may still be reading batches that it has released.
  Diagnostics ignored;
  ignored.guard([&] {
    for (const Entry& entry : entries_) {
      if (entry.release_pending) entry.released->wait();
      if (entry.has_late_conversion) entry.converted->wait();
    }
  });
}

void BatchPool::fix_format() {
  const auto shape_of = [](const StreamFormat& each) {
    return std::tie(each.slot_bytes, each.types, each.fill, each.grid.cells, each.frame_bytes,
                    each.frame_rows, each.channels, each.announced_type);
  };
  const bool is_first = layout_->shape.empty();
  if (!is_first && shape_of(format_) == shape_of(layout_->format)) return;
  // Only a change of shape allocates memory.
  if (!is_first)
    layout_ = std::make_shared<BatchLayout>(
        BatchLayout{.raw = layout_->raw, .raw_stride = layout_->raw_stride});
  const std::optional<DataTypes>& types = format_.types;
  const std::size_t sample_bytes =
      types ? bits_of(types->output_type) / 8 * (types->complex ? 2 : 1) : 1;
  const std::uint64_t batch_bytes = format_.batch_bytes(format_.slot_bytes);
  const auto slot_bytes = static_cast<std::uint32_t>(output_bytes(types, format_.slot_bytes));
  BatchLayout& layout = *layout_;
  layout.format = format_;
  layout.slot_bytes = slot_bytes;
  layout.extents = {format_.slot_bytes, format_.slot_bytes, slot_bytes, batch_bytes};
  layout.sample_bytes = sample_bytes;
  if (spec_.converts_whole_batches) {
    layout.conversion = make_conversion(types);
    reserve_raw(format_.wire_bytes());
  }
  if (format_.fill != SlotFill::packet) {
    layout.extents.group_input_bytes = group_of(types).bytes;
    layout.extents.group_output_bytes =
        static_cast<std::uint32_t>(output_bytes(types, group_of(types).bytes));
  }
  for (const BatchAxis& axis : format_.axes) layout.mask_shape.push_back(axis.length);
  layout.shape = layout.mask_shape;
  if (format_.fill == SlotFill::frame) {
    layout.shape.pop_back();
    if (format_.frame_rows != 0) layout.shape.push_back(format_.frame_rows);
    layout.shape.push_back(batch_bytes / sample_bytes / std::max(format_.frame_rows, 1U));
  } else {
    layout.shape.push_back(slot_bytes / sample_bytes);
  }
  if (overlap_) layout.overlapped_shape = overlap_->shape_of(layout);
}

const GpuEvent* BatchPool::pending_use(std::uint32_t buffer) const {
  const Entry& entry = entries_[buffer];
  // A withheld batch is free as soon as it is published, which is before the GPU has finalized it.
  const std::optional<GpuEvent>& last = entry.release_pending ? entry.released : entry.complete();
  return last && !last->done() ? &*last : nullptr;
}

bool BatchPool::in_production(std::uint32_t buffer) const {
  return entries_[buffer].ready && !entries_[buffer].ready->done();
}

void BatchPool::publish(const Delivery& delivery, std::optional<CudaStream> stream) {
  Entry& entry = entries_[delivery.buffer];
  entry.delivery = delivery;
  entry.empties_given = 0;
  if (entry.layout != layout_) entry.layout = layout_;
  entry.release_pending = false;
  entry.has_late_conversion = false;
  entry.awaits_conversion = spec_.converts_whole_batches && !delivery.withheld;
  if (entry.awaits_conversion && spec_.converts_at_once)
    convert({&delivery.buffer, 1}, stream.value());
  if (stream) entry.ready->record(*stream);
  (delivery.withheld ? free_ : ready_).push(delivery.buffer);
}

void BatchPool::park(std::uint32_t buffer, bool is_next) {
  parked_.insert(is_next ? parked_.begin() : parked_.end(), buffer);
  ++parked_count_;
}

/// An earlier one's user may have written to it after all.
void BatchPool::clear_empty_buffer() {
  Entry& entry = entries_[empty_buffer()];
  if (std::exchange(entry.release_pending, false)) entry.released->wait();
  std::uint8_t* const empty_mask = mask(empty_buffer());
  if (spec_.placement.kind == MemoryKind::device) {
    cuda::clear(empty_data_.data(), empty_data_.size(), copy_stream_->get());
    cuda::clear(empty_mask, mask_stride_, copy_stream_->get());
    copy_stream_->synchronize();
  } else {
    std::memset(empty_data_.data(), 0, entry.layout->extents.batch_bytes);
    std::memset(empty_mask, 0, mask_stride_);
  }
}

/// Needs `parking_`.
std::optional<Batch> BatchPool::give_empty(Entry& following,
                                           std::optional<CudaStream> stream) noexcept {
  Entry& entry = entries_[empty_buffer()];
  entry.for_gpu = stream.has_value();
  entry.layout = following.layout;
  const std::uint64_t given = following.empties_given++;
  try {
    const GpuScope scope(spec_.placement.gpu());
    if (given == 0 && empties_alive_ == 0) clear_empty_buffer();
  } catch (const Error&) {
    has_lost_batch_ = true;
    return std::nullopt;
  }
  const EmptyBatches& empties = following.delivery.empties;
  const BatchHeader& next = following.delivery.header;
  const std::uint64_t before = empties.count - given;
  BatchHeader header{
      .id = static_cast<std::int64_t>(next.id - before),
      .index = static_cast<std::int64_t>(next.index - before * entry.layout->format.grid.rows),
      .arrival_ns = next.arrival_ns,
      .is_idle = empties.are_idle,
      .indices_per_second = next.indices_per_second,
      .segment = next.segment};
  if (empties.first_utc_ns && next.utc_ns) {
    const Int128 whole_run = Int128{*next.utc_ns} - *empties.first_utc_ns;
    header.utc_ns =
        static_cast<std::int64_t>(*empties.first_utc_ns + whole_run * given / empties.count);
  }
  ++empties_alive_;
  return BatchAccess::make(shared_from_this(), empty_buffer(), header, entry.layout, stream);
}

std::optional<Batch> BatchPool::next(Duration timeout, std::optional<CudaStream> stream) noexcept {
  const TimePoint deadline = deadline_after(timeout);
  if (!overlap_) return take(deadline, stream);
  std::unique_lock turn(taking_in_order_, std::try_to_lock);
  while (!turn && Clock::now() < deadline) {
    std::this_thread::sleep_for(50us);
    std::ignore = turn.try_lock();
  }
  return turn ? take(deadline, stream) : std::nullopt;
}

void BatchPool::wait(Duration timeout) noexcept {
  if (parked_count_ == 0) ready_.wait_until_filled(deadline_after(timeout));
}

void BatchPool::fill_overlap(std::uint32_t buffer, BatchHeader& header,
                             std::optional<CudaStream> stream) {
  Entry& entry = entries_[buffer];
  const bool is_whole =
      entry.delivery.count == entry.layout->format.grid.slots() && entry.notes.short_slots.empty();
  const GpuScope scope(spec_.placement.gpu());
  const std::optional<CudaStream> used =
      copy_stream_ ? std::optional(stream.value_or(copy_stream_->get())) : std::nullopt;
  header.has_whole_overlap =
      overlap_->fill(buffer, data(buffer), *entry.layout, header, is_whole, used);
  if (!used) return;
  entry.converted->record(*used);
  entry.has_late_conversion = true;
  if (!stream) entry.converted->wait();
}

std::optional<Batch> BatchPool::take(TimePoint deadline,
                                     std::optional<CudaStream> stream) noexcept {
  std::optional<std::uint32_t> buffer;
  while (!buffer) {
    if (parked_count_ != 0) {
      const std::scoped_lock lock(parking_);
      if (parked_.empty()) continue;
      Entry& first = entries_[parked_.front()];
      if (first.empties_given < first.delivery.empties.count) return give_empty(first, stream);
      buffer = parked_.front();
      parked_.erase(parked_.begin());
      --parked_count_;
    } else if (!(buffer = ready_.pop(deadline))) {
      return std::nullopt;
    } else if (entries_[*buffer].delivery.empties.count != 0) {
      const std::scoped_lock lock(parking_);
      park(*std::exchange(buffer, std::nullopt), false);
    }
  }

  Entry& entry = entries_[*buffer];
  entry.for_gpu = stream.has_value();
  BatchHeader header = entry.delivery.header;
  try {
    if (entry.awaits_conversion) convert_when_taken(*buffer, stream);
    if (entry.ready && stream) {
      const GpuScope scope(spec_.placement.gpu());
      entry.complete()->block(*stream);
    } else if (entry.ready && !entry.ready->wait_until(deadline)) {
      const std::scoped_lock lock(parking_);
      park(*buffer, true);
      return std::nullopt;
    } else if (entry.has_late_conversion) {
      entry.converted->wait();  // Past the deadline too, since it may have begun only in this call.
    }
    if (overlap_) fill_overlap(*buffer, header, stream);
  } catch (const Error&) {
    // The GPU has failed. The stage meets the same failure, and reports it.
    has_lost_batch_ = true;
    free_.push(*buffer);
    return std::nullopt;
  }
  return BatchAccess::make(shared_from_this(), *buffer, header, entry.layout, stream);
}

std::optional<Error> BatchPool::error() const {
  if (!has_lost_batch_) return std::nullopt;
  return Error(Layer::device, "a batch was lost, since the GPU or the CUDA stream has failed",
               "Check the stream that was passed, and the kernels that ran before.");
}

BatchStore::Traits BatchPool::traits() const {
  return {spec_.placement.kind, spec_.placement.gpu(), spec_.time_source, spec_.buffers};
}

BatchStore::Contents BatchPool::contents(std::uint32_t buffer) const {
  const Entry& entry = entries_[buffer];
  const bool is_empty = buffer == empty_buffer();
  return {is_empty ? empty_data_.data() : data(buffer),
          mask(buffer),
          overlap_ ? overlap_->data(buffer) : nullptr,
          entry.delivery.count,
          &entry.notes,
          headers(buffer).data(),
          is_empty,
          entry.for_gpu};
}

const GpuEvent* BatchPool::completion(std::uint32_t buffer) const {
  const std::optional<GpuEvent>& event = entries_[buffer].complete();
  return event ? &*event : nullptr;
}

std::array<const Buffer*, 4> BatchPool::memory() const {
  return {&data_, &masks_, &empty_data_, overlap_ ? &overlap_->memory() : nullptr};
}

void BatchPool::release(std::uint32_t buffer, std::optional<CudaStream> stream) noexcept {
  Entry& entry = entries_[buffer];
  std::unique_lock lock(parking_, std::defer_lock);
  if (buffer == empty_buffer()) lock.lock();
  if (stream && entry.released) {
    try {
      const GpuScope scope(spec_.placement.gpu());
      entry.released->record(*stream);
      entry.release_pending = true;
    } catch (const Error&) {
      // A stream that cannot take an event runs no more work on the buffer.
    }
  }
  if (lock) {
    --empties_alive_;
  } else {
    free_.push(buffer);
  }
}

void BatchPool::copy_to_host(std::uint32_t buffer, std::span<std::byte> to,
                             const void* from) const {
  if (to.empty()) return;
  if (entries_[buffer].ready) entries_[buffer].complete()->wait();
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
