#include "stream/chunk_pool.h"

#include "base/host_device.h"

namespace gpuwire::detail {

ChunkPool::ChunkPool(const Spec& spec, Notes& notes)
    : spec_(spec),
      stride_(round_up<std::size_t>(spec.max_packet_size, 16)),
      data_(spec.chunks * spec.capacity * stride_, spec.placement, &notes),
      labels_(spec.chunks * spec.capacity),
      entries_(spec.chunks),
      free_(spec.chunks),
      filled_(spec.chunks) {
  const std::optional<int> gpu = spec.placement.gpu();
  const GpuScope scope(gpu);
  packets_ = Buffer(labels_.size() * sizeof(Packet), {.pin_for = gpu});
  for (std::uint32_t index = 0; Entry & entry : entries_) {
    const std::size_t first = std::size_t{index} * spec.capacity;
    entry.chunk = {data_.data() + first * stride_, &packets_.as<Packet>()[first], &labels_[first]};
    if (gpu) entry.event.emplace();
    free_.push(index++);
  }
}

ChunkPool::~ChunkPool() {
  Notes ignored;
  ignored.guard([&] {
    for (const Entry& entry : entries_) {
      if (entry.held) entry.event->wait();
    }
  });
}

void ChunkPool::hold_for(std::uint32_t chunk, CudaStream stream) {
  Entry& entry = entries_[chunk];
  if (!entry.event) return;
  const GpuScope scope(spec_.placement.gpu());
  entry.event->record(stream);
  entry.held = true;
}

const GpuEvent* ChunkPool::hold_of(std::uint32_t chunk) {
  Entry& entry = entries_[chunk];
  entry.held = entry.held && !entry.event->done();
  return entry.held ? &*entry.event : nullptr;
}

void ChunkPool::release(std::uint32_t chunk, std::optional<CudaStream> stream) noexcept {
  try {
    if (stream) hold_for(chunk, *stream);
  } catch (const Error&) {
    // A stream that cannot take an event runs no more work on the chunk.
  }
  entries_[chunk].chunk.count = 0;
  entries_[chunk].chunk.bytes = 0;
  free_.push(chunk);
}

}  // namespace gpuwire::detail
