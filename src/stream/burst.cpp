#include "gpuwire/burst.h"

#include <utility>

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

MemoryKind Burst::memory() const noexcept {
  return pool_->spec().placement.kind;
}

std::span<const Packet> Burst::packets() const noexcept {
  return (*pool_)[chunk_].used();
}

std::size_t Burst::bytes() const noexcept {
  return (*pool_)[chunk_].bytes;
}

std::span<const std::byte> Burst::payload(std::size_t index) const noexcept {
  const detail::ChunkPool::Label& label = (*pool_)[chunk_].labels[index];
  return {packets()[index].data + label.payload_offset, label.payload_size};
}

std::optional<std::uint32_t> Burst::flow_id(std::size_t index) const noexcept {
  return (*pool_)[chunk_].labels[index].flow_id;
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

MemoryKind TxBurst::memory() const noexcept {
  return pool_->spec().placement.kind;
}

std::size_t TxBurst::size() const noexcept {
  return (*pool_)[chunk_].count;
}

std::size_t TxBurst::capacity() const noexcept {
  return pool_->spec().capacity;
}

std::size_t TxBurst::max_packet_size() const noexcept {
  return pool_->spec().max_packet_size;
}

std::byte* TxBurst::data() const noexcept {
  return (*pool_)[chunk_].data;
}

std::size_t TxBurst::stride() const noexcept {
  return pool_->stride();
}

std::byte* TxBurst::append(std::size_t packet_size) noexcept {
  detail::ChunkPool::Chunk& chunk = (*pool_)[chunk_];
  if (chunk.count == capacity() || packet_size > max_packet_size()) return nullptr;
  std::byte* buffer = chunk.data + chunk.count * stride();
  chunk.packets[chunk.count++] = {buffer, static_cast<std::uint32_t>(packet_size)};
  return buffer;
}

}  // namespace gpuwire
