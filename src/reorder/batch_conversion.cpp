// The part of the pool that completes a batch on the GPU, after a mover has copied its samples.

#include <algorithm>
#include <array>

#include "reorder/batch_pool.h"

namespace gpuwire::detail {

/// Batches that have been published keep the raw buffers that they were filled in.
void BatchPool::reserve_raw(std::size_t bytes) {
  if (bytes <= layout_->raw_stride) return;
  layout_->raw_stride = round_up<std::size_t>(bytes, 256);
  layout_->raw =
      std::make_shared<const Buffer>(layout_->raw_stride * spec_.buffers,
                                     Placement{.kind = MemoryKind::device,
                                               .affinity = *spec_.placement.gpu(),
                                               .name = "the samples that await conversion",
                                               .advice = "Lower the output region's num_bufs."});
}

MoveTarget BatchPool::target() const {
  if (!spec_.converts_whole_batches) return {data(0), stride_, slot_bytes(), extents()};
  return {layout_->raw->data(),
          layout_->raw_stride,
          format_.slot_bytes,
          {format_.slot_bytes, 1, 1, format_.wire_bytes()}};
}

void BatchPool::list_gaps(const Delivery& delivery, const SlotSet& filled) {
  Entry& entry = entries_[delivery.buffer];
  const SlotNotes& notes = entry.notes;
  entry.has_gaps = delivery.count < slots() || !notes.short_slots.empty();
  if (!entry.has_gaps) return;
  entry.complete()->wait();  // The buffer's last batch may still be reading the list.
  const auto kept =
      kept_bytes_.as<std::uint32_t>().subspan(delivery.buffer * mask_stride_, slots());
  std::ranges::fill(kept, BatchGaps::kPresent);
  filled.for_each_absent(slots(), [&](std::uint32_t slot) { kept[slot] = 0; });
  const SlotExtents& where = extents();
  for (std::size_t i = 0; i < notes.short_slots.size(); ++i) {
    const std::uint32_t slot = notes.short_slots[i].slot;
    const std::uint64_t end = std::uint64_t{slot} * where.input_bytes + notes.short_bytes[i];
    kept[slot] = static_cast<std::uint32_t>(
        format_.fill == SlotFill::packet
            ? output_bytes(format_.types, notes.short_bytes[i])
            : end / where.group_input_bytes * where.group_output_bytes - where.of(slot).first);
  }
}

BatchGaps BatchPool::gaps(std::uint32_t buffer, const BatchLayout& layout) const {
  return {data(buffer), mask(buffer), layout.format.grid.slots(), layout.extents,
          entries_[buffer].has_gaps ? &kept_bytes_.as<std::uint32_t>()[buffer * mask_stride_]
                                    : nullptr};
}

void BatchPool::convert(std::span<const std::uint32_t> buffers, CudaStream stream) {
  constexpr std::uint32_t kBytesPerPiece = 2048;
  constexpr std::uint32_t kGroupsPerVector = 16;  // At the most.
  const BatchLayout& layout = *entries_[buffers.front()].layout;
  const StreamFormat& format = layout.format;
  const std::uint32_t unit = layout.conversion.group.bytes * kGroupsPerVector;
  // A slot that ends inside a group of samples is converted by itself.
  const bool is_seamless =
      format.fill != SlotFill::packet || format.slot_bytes % layout.conversion.group.bytes == 0;
  const std::uint32_t bytes = is_seamless ? round_up(kBytesPerPiece, unit) : format.slot_bytes;
  RawBatches raw{layout.raw->data(),
                 layout.raw_stride,
                 format.wire_bytes(),
                 bytes,
                 static_cast<std::uint32_t>(output_bytes(format.types, bytes)),
                 static_cast<std::uint32_t>(buffers.size())};
  std::ranges::copy(buffers, raw.buffers);
  launch_conversion({data(0), stride_}, layout.conversion, raw, stream);
  for (const std::uint32_t buffer : buffers) {
    entries_[buffer].awaits_conversion = false;
    if (entries_[buffer].has_gaps) launch_gaps(gaps(buffer, layout), stream);
  }
}

/// On a busy GPU, a stream gets in only one kernel between two of the application's. So on the
/// pool's own stream, one kernel also converts the later batches whose samples have come.
void BatchPool::convert_when_taken(std::uint32_t buffer, std::optional<CudaStream> stream) {
  const GpuScope scope(spec_.placement.gpu());
  std::array<std::uint32_t, RawBatches::kMost> buffers{buffer};
  std::size_t count = 1;
  const std::scoped_lock lock(parking_);
  if (!stream) {
    while (const auto later = ready_.try_pop()) park(*later, false);
    for (const std::uint32_t later : parked_) {
      const Entry& entry = entries_[later];
      if (count == buffers.size() || !entry.awaits_conversion ||
          entry.layout != entries_[buffer].layout || !entry.ready->done())
        break;
      buffers[count++] = later;
    }
  }
  const CudaStream converting = stream.value_or(conversion_stream_->get());
  entries_[buffer].ready->block(converting);
  convert(std::span(buffers).first(count), converting);
  for (const std::uint32_t each : std::span(buffers).first(count)) {
    entries_[each].converted->record(converting);
    entries_[each].has_late_conversion = true;
  }
}

}  // namespace gpuwire::detail
