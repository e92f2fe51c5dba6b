#include "stream/chunk_pool.h"

#include "base/host_device.h"

namespace gpuwire::detail {

std::size_t ChunkPool::Chunk::size_of(std::size_t first, std::size_t number) const {
  std::size_t size = 0;
  for (std::size_t i = 0; i < kMaxSegments && packets[i] != nullptr; ++i) {
    for (const Packet& part : used(i).subspan(first, number)) size += part.size;
  }
  return size;
}

ChunkPool::ChunkPool(const Spec& spec, Diagnostics& diagnostics)
    : spec_(spec),
      entries_(spec.chunks),
      free_(spec.chunks),
      recycled_(spec.chunks),
      filled_(spec.chunks) {
  const std::size_t places = std::max(spec.capacity, spec.dense_capacity);
  const std::size_t packets = spec.chunks * places;
  for (std::size_t i = 0; const Segment& segment : spec.segments) {
    max_packet_size_ += segment.bytes;
    if (segment.placement.gpu()) gpu_ = segment.placement.gpu();
    const Buffer& list = lists_.emplace_back(packets * sizeof(Packet),
                                             Placement{.pin_for = segment.placement.gpu()});
    for (std::size_t chunk = 0; chunk < spec.chunks; ++chunk)
      entries_[chunk].chunk.packets[i] = &list.as<Packet>()[chunk * places];
    ++i;
  }
  if (!spec.is_in_place) allocate_memory(diagnostics);
  if (spec.is_in_place && spec.segments.back().on_device())
    joins_ = Buffer(packets * sizeof(SideJob), {.pin_for = gpu_});
  if (spec.has_labels) labels_.resize(packets);
  if (spec.has_origins) origins_.resize(packets);
  if (spec.has_times) times_ns_.resize(packets);
  const GpuScope scope(gpu_);
  for (std::uint32_t index = 0; Entry & entry : entries_) {
    const std::size_t first = index * places;
    if (spec.has_labels) entry.chunk.labels = &labels_[first];
    if (spec.has_origins) entry.chunk.origins = &origins_[first];
    if (spec.has_times) entry.chunk.times_ns = &times_ns_[first];
    if (gpu_) entry.event.emplace();
    free_.push(index++);
  }
}

void ChunkPool::allocate_memory(Diagnostics& diagnostics) {
  std::vector<Buffer> buffers;
  for (const Segment& segment : spec_.segments) {
    const std::size_t chunk_bytes = spec_.capacity * segment.stride();
    Placement placement = segment.placement;
    if (spec_.is_in_place) placement.supplied = nullptr;  // The engine has that.
    const Buffer& buffer =
        buffers.emplace_back(spec_.chunks * chunk_bytes, placement, &diagnostics);
    for (std::size_t chunk = 0; chunk < spec_.chunks; ++chunk)
      entries_[chunk].chunk.data[buffers.size() - 1] = buffer.data() + chunk * chunk_bytes;
  }
  buffers_ = std::move(buffers);
}

ChunkPool::~ChunkPool() {
  Diagnostics ignored;
  ignored.guard([&] {
    for (const Entry& entry : entries_) {
      if (entry.held) entry.event->wait();
    }
  });
}

void ChunkPool::hold_for(std::uint32_t chunk, CudaStream stream) {
  Entry& entry = entries_[chunk];
  if (!entry.event) return;
  const GpuScope scope(gpu_);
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
  clear(chunk);
  free_.push(chunk);
}

void ChunkPool::recycle(std::uint32_t chunk) noexcept {
  constexpr std::size_t kMostRecycled = 3;
  clear(chunk);
  // A writer that has run out of chunks sleeps on free_.
  (free_.empty() || recycled_.size() >= kMostRecycled ? free_ : recycled_).push(chunk);
}

std::optional<std::uint32_t> ChunkPool::take(TimePoint deadline) {
  const std::optional<std::uint32_t> recycled = recycled_.try_pop();
  return recycled ? recycled : free_.pop(deadline);
}

void ChunkPool::clear(std::uint32_t chunk) {
  Chunk& emptied = entries_[chunk].chunk;
  emptied.bytes = emptied.count = emptied.connection = emptied.remote_port = 0;
  emptied.remote = {};
  emptied.keeps_gaps = false;
  // Pairs with is_past(), after the last read of its packets and the recording of its event.
  entries_[chunk].turn.store(turn_of(chunk) + 1, std::memory_order_release);
}

bool ChunkPool::is_past(std::uint32_t chunk, std::uint32_t turn) const {
  const Entry& entry = entries_[chunk];
  return entry.turn.load(std::memory_order_acquire) != turn &&
         (!entry.event || entry.event->done());
}

void ChunkPool::refer_to(const std::shared_ptr<const void>& memory) {
  if (std::count(referred_.begin(), referred_.end(), memory) == 0) referred_.push_back(memory);
}

}  // namespace gpuwire::detail
