// Packet n of a chunk always ends at or before (n + 1) × stride, so a chunk never runs out of bytes
// before it runs out of packets.

#include "stream/lane.h"

#include <cstring>
#include <functional>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{1} << 20;
constexpr std::size_t kAlignment = 16;

}  // namespace

Lane::Lane(const Spec& spec)
    : spec_(spec),
      pool_(*spec.pool),
      staged_(pool_.spec().placement.kind == MemoryKind::device),
      gpu_(staged_ ? pool_.spec().placement.gpu() : spec.source_gpu) {
  if (!gpu_) return;
  const GpuScope scope(gpu_);
  const std::size_t piece =
      std::min(pool_.spec().capacity * pool_.stride(), std::max(kPieceBytes, pool_.stride()));
  transfer_ = std::make_unique<GpuTransfer>(*gpu_, staged_ ? piece : 0);
}

bool Lane::open_chunk(TimePoint deadline) {
  if (!index_) index_ = pool_.free().pop(deadline);
  if (!index_) return false;
  const GpuEvent* hold = pool_.hold_of(*index_);
  if (hold != nullptr && !hold->wait_until(deadline)) return false;
  chunk_ = &pool_[*index_];
  cursor_ = window_start_ = 0;
  return true;
}

/// The host memory that packets are written to.
std::span<std::byte> Lane::window() const {
  return staged_ ? transfer_->piece()
                 : std::span(chunk_->data, pool_.spec().capacity * pool_.stride());
}

void Lane::ship() {
  if (!staged_) return;
  const GpuScope scope(gpu_);
  transfer_->ship(chunk_->data + window_start_, cursor_ - window_start_);
  cursor_ = window_start_ = round_up(cursor_, kAlignment);
}

void Lane::make_room() {
  if (round_up(cursor_, kAlignment) + pool_.stride() > window_start_ + window().size()) ship();
}

Landing Lane::landing() {
  make_room();
  const std::span<std::byte> rest = window().subspan(round_up(cursor_, kAlignment) - window_start_);
  const std::size_t owed = (pool_.spec().capacity - chunk_->count) * pool_.stride();
  return {rest.first(std::min(rest.size(), owed)), pool_.stride()};
}

/// Returns the packet's offset in the chunk.
std::size_t Lane::store(const Packet& packet) {
  make_room();
  const std::span<std::byte> memory = window();
  std::size_t offset = round_up(cursor_, kAlignment);
  const std::less<> before;
  if (!before(packet.data, memory.data()) && before(packet.data, memory.data() + memory.size())) {
    offset = window_start_ + (packet.data - memory.data());
    if (offset >= cursor_ && offset + packet.size <= (chunk_->count + 1) * pool_.stride()) {
      return offset;
    }
    // Packets before it went elsewhere. Close the gap, never reaching over those that follow.
    offset = cursor_;
  }
  std::memmove(memory.data() + (offset - window_start_), packet.data, packet.size);
  return offset;
}

void Lane::append(const PacketView& view, std::optional<std::uint32_t> flow_id, TimePoint now) {
  const Packet& packet = view.packet;
  std::size_t offset = chunk_->count * pool_.stride();
  if (view.on_device()) {
    if (cursor_ != window_start_) ship();
    transfer_->fetch(chunk_->data + offset, packet, pool_.stride());
    if (staged_) window_start_ = offset + pool_.stride();
    cursor_ = offset + pool_.stride();
  } else {
    offset = store(packet);
    cursor_ = offset + packet.size;
  }

  if (chunk_->count == 0 && spec_.linger) deadline_ = now + *spec_.linger;
  chunk_->packets[chunk_->count] = {chunk_->data + offset, packet.size, packet.framing};
  chunk_->labels[chunk_->count] = {flow_id, static_cast<std::uint16_t>(view.payload_offset),
                                   static_cast<std::uint16_t>(view.whole ? view.payload_size : 0)};
  chunk_->bytes += packet.size;
  if (++chunk_->count == pool_.spec().capacity) flush();
}

void Lane::finish_copies() {
  if (transfer_) transfer_->finish_fetching();
}

void Lane::flush() {
  if (chunk_ == nullptr || chunk_->count == 0) return;
  finish_copies();
  ship();
  if (staged_) pool_.hold_for(*index_, transfer_->stream());
  spec_.accounts->packets.add(chunk_->count);
  spec_.accounts->bytes.add(chunk_->bytes);
  spec_.accounts->bursts.add();
  pool_.filled().push(*index_);
  if (spec_.consumer != nullptr) spec_.consumer->ring();
  index_.reset();
  chunk_ = nullptr;
  deadline_ = kNever;
}

}  // namespace gpuwire::detail
