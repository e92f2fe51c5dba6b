#include "gpuwire/burst.h"

#include <utility>

#include "base/prefetch.h"
#include "stream/chunk_pool.h"

namespace gpuwire {

Burst::Burst(std::shared_ptr<detail::ChunkPool> pool, std::uint32_t chunk,
             std::optional<CudaStream> stream) noexcept
    : pool_(std::move(pool)), chunk_(chunk), stream_(stream) {}

Burst& Burst::operator=(Burst&& other) noexcept {
  Burst taken(std::move(other));
  std::swap(pool_, taken.pool_);
  std::swap(chunk_, taken.chunk_);
  std::swap(stream_, taken.stream_);
  return *this;
}

Burst::~Burst() {
  if (pool_) pool_->release(chunk_, stream_);
}

std::size_t Burst::segments() const noexcept {
  return pool_->segments().size();
}

MemoryKind Burst::memory(std::size_t segment) const noexcept {
  return pool_->segments()[segment].placement.kind;
}

std::span<const Packet> Burst::packets(std::size_t segment) const noexcept {
  return (*pool_)[chunk_].used(segment);
}

std::size_t Burst::bytes() const noexcept {
  return (*pool_)[chunk_].bytes;
}

std::span<const std::byte> Burst::payload(std::size_t index) const noexcept {
  const detail::ChunkPool::Label& label = (*pool_)[chunk_].labels[index];
  const std::size_t before = pool_->max_packet_size() - pool_->segments().back().bytes;
  const std::size_t start = std::max<std::size_t>(label.payload_offset, before) - before;
  const std::size_t end =
      std::max<std::size_t>(label.payload_offset + label.payload_size, before) - before;
  return {packets(segments() - 1)[index].data + start, end - start};
}

Timestamp Burst::timestamp(std::size_t index) const noexcept {
  const detail::ChunkPool::Label& label = (*pool_)[chunk_].labels[index];
  return {label.time_ns, label.time_source};
}

std::uint32_t Burst::connection(std::size_t index) const noexcept {
  return (*pool_)[chunk_].labels[index].connection;
}

std::optional<std::uint32_t> Burst::immediate(std::size_t index) const noexcept {
  const detail::ChunkPool::Origin* origins = (*pool_)[chunk_].origins;
  return origins != nullptr ? origins[index].immediate : std::nullopt;
}

std::optional<std::uint32_t> Burst::flow_id(std::size_t index) const noexcept {
  const detail::ChunkPool::Label& label = (*pool_)[chunk_].labels[index];
  return label.matched ? std::optional(label.flow_id) : std::nullopt;
}

TxBurst::TxBurst(std::shared_ptr<detail::ChunkPool> pool, std::uint32_t chunk) noexcept
    : pool_(std::move(pool)), chunk_(chunk) {}

TxBurst& TxBurst::operator=(TxBurst&& other) noexcept {
  TxBurst taken(std::move(other));
  std::swap(pool_, taken.pool_);
  std::swap(chunk_, taken.chunk_);
  return *this;
}

TxBurst::~TxBurst() {
  if (pool_) pool_->release(chunk_);
}

std::size_t TxBurst::segments() const noexcept {
  return pool_->segments().size();
}

std::size_t TxBurst::segment_size(std::size_t segment) const noexcept {
  return pool_->segments()[segment].bytes;
}

MemoryKind TxBurst::memory(std::size_t segment) const noexcept {
  return pool_->segments()[segment].placement.kind;
}

std::size_t TxBurst::size() const noexcept {
  return (*pool_)[chunk_].count;
}

std::size_t TxBurst::capacity() const noexcept {
  return pool_->spec().capacity;
}

std::size_t TxBurst::max_packet_size() const noexcept {
  return pool_->max_packet_size();
}

std::byte* TxBurst::data(std::size_t segment) const noexcept {
  return (*pool_)[chunk_].data[segment];
}

std::size_t TxBurst::stride(std::size_t segment) const noexcept {
  return pool_->segments()[segment].stride();
}

std::byte* TxBurst::append(std::size_t packet_size) noexcept {
  detail::ChunkPool::Chunk& chunk = (*pool_)[chunk_];
  if (chunk.count == pool_->spec().capacity || packet_size > pool_->max_packet_size())
    return nullptr;
  const std::size_t index = chunk.count++;
  const std::span segments = pool_->segments();
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const std::size_t part = std::min(packet_size, segments[i].bytes);
    chunk.packets[i][index] = {chunk.data[i] + index * segments[i].stride(),
                               static_cast<std::uint32_t>(part)};
    packet_size -= part;
    detail::prefetch_beyond(&chunk.packets[i][index]);
    if (!segments[i].on_device())
      detail::prefetch_beyond(chunk.packets[i][index].data, 8 * segments[i].stride());
  }
  if (chunk.labels != nullptr) chunk.labels[index].time_ns = 0;
  return chunk.data[0] + index * segments[0].stride();
}

void TxBurst::set_time(std::size_t index, std::chrono::system_clock::time_point time) noexcept {
  const detail::ChunkPool::Chunk& chunk = (*pool_)[chunk_];
  if (chunk.labels != nullptr && index < chunk.count)
    chunk.labels[index].time_ns = detail::Duration(time.time_since_epoch()).count();
}

void TxBurst::set_connection(std::uint32_t connection) noexcept {
  (*pool_)[chunk_].connection = connection;
}

void TxBurst::set_remote_port(std::uint16_t port) noexcept {
  (*pool_)[chunk_].remote_port = port;
}

void TxBurst::write_to(const RemoteMemory& memory) noexcept {
  detail::RemoteAccess& remote = (*pool_)[chunk_].remote;
  remote = {detail::RemoteAccess::Kind::write, memory, remote.immediate};
}

void TxBurst::read_from(const RemoteMemory& memory) noexcept {
  (*pool_)[chunk_].remote = {detail::RemoteAccess::Kind::read, memory, std::nullopt};
}

void TxBurst::set_immediate(std::uint32_t value) noexcept {
  (*pool_)[chunk_].remote.immediate = value;
}

}  // namespace gpuwire
