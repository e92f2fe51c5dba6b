// Packet n of a chunk always ends at or before (n + 1) × stride, so a chunk never runs out of bytes
// before it runs out of packets.

#include "stream/rx/segment_writer.h"

#include <cstring>
#include <functional>

#include "base/prefetch.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{1} << 20;
constexpr std::size_t kSmallPieceBytes = std::size_t{64} << 10;
constexpr std::size_t kAlignment = 16;

}  // namespace

SegmentWriter::SegmentWriter(const ChunkPool::Segment& segment, std::size_t capacity,
                             std::optional<int> source_gpu, bool busy)
    : stride_(segment.stride()), capacity_(capacity), staged_(segment.on_device()) {
  const std::optional<int> gpu = staged_ ? segment.placement.gpu() : source_gpu;
  if (!gpu) return;
  const GpuScope scope(gpu);
  const std::size_t piece =
      std::min(capacity_ * stride_, std::max(busy ? kPieceBytes : kSmallPieceBytes, stride_));
  transfer_ = std::make_unique<GpuTransfer>(*gpu, staged_ ? piece : 0);
}

void SegmentWriter::start(std::byte* chunk) {
  chunk_ = chunk;
  cursor_ = window_start_ = 0;
}

/// The host memory that packets are written to.
std::span<std::byte> SegmentWriter::window() const {
  return staged_ ? transfer_->piece() : std::span(chunk_, capacity_ * stride_);
}

void SegmentWriter::upload() {
  if (!staged_) return;
  transfer_->upload(chunk_ + window_start_, cursor_ - window_start_);
  cursor_ = window_start_ = round_up(cursor_, kAlignment);
}

void SegmentWriter::make_room() {
  if (round_up(cursor_, kAlignment) + stride_ > window_start_ + window().size()) upload();
}

ReceiveSpace SegmentWriter::receive_space(std::size_t index) {
  make_room();
  const std::span<std::byte> rest = window().subspan(round_up(cursor_, kAlignment) - window_start_);
  return {rest.first(std::min(rest.size(), (capacity_ - std::min(index, capacity_)) * stride_)),
          stride_};
}

std::size_t SegmentWriter::room() const {
  return (capacity_ * stride_ - round_up(cursor_, kAlignment)) / stride_;
}

std::byte* SegmentWriter::store(std::span<const std::byte> packet, std::size_t index) {
  if (staged_) make_room();
  const std::span<std::byte> memory = window();
  const auto place_at = [&](std::size_t offset) {
    cursor_ = offset + packet.size();
    return chunk_ + offset;
  };
  std::size_t offset = round_up(cursor_, kAlignment);
  const std::less<> before;
  if (!before(packet.data(), memory.data()) &&
      before(packet.data(), memory.data() + memory.size())) {
    offset = window_start_ + (packet.data() - memory.data());
    if (offset >= cursor_ && offset + packet.size() <= (index + 1) * stride_)
      return place_at(offset);
    // Packets before it went elsewhere. Close the gap, never reaching over those that follow.
    offset = cursor_;
  }
  std::byte* const to = memory.data() + (offset - window_start_);
  prefetch_beyond(to);
  std::memmove(to, packet.data(), packet.size());
  return place_at(offset);
}

std::byte* SegmentWriter::fetch(std::span<const std::byte> packet, std::span<const std::byte> head,
                                std::size_t index) {
  if (!staged_ && packet.size() <= head.size()) return store(head.first(packet.size()), index);
  const std::size_t offset = index * stride_;
  if (cursor_ != window_start_) upload();
  transfer_->fetch_head(chunk_ + offset, head.first(std::min(head.size(), stride_)), stride_);
  if (packet.size() > head.size())
    transfer_->fetch(chunk_ + offset + head.size(), packet.subspan(head.size()), stride_);
  cursor_ = offset + stride_;
  if (staged_) window_start_ = cursor_;
  return chunk_ + offset;
}

void SegmentWriter::finish_copies() {
  if (transfer_) transfer_->finish_fetching();
}

GpuStream* SegmentWriter::finish() {
  finish_copies();
  upload();
  return staged_ ? &transfer_->stream() : nullptr;
}

}  // namespace gpuwire::detail
