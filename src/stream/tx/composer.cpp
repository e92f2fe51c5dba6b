#include "stream/tx/composer.h"

#include <cstring>

#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostAtOnce = 1024;
constexpr std::size_t kStagingBytes = std::size_t{2} << 20;

bool has_offload(const QueueConfig& config, Offload offload) {
  return std::count(config.offloads.begin(), config.offloads.end(), offload) != 0;
}

std::size_t widest(std::span<const Packet> packets) {
  std::size_t width = 0;
  for (const Packet& packet : packets) width = std::max<std::size_t>(width, packet.size);
  return width;
}

}  // namespace

Composer::Composer(const QueueConfig& config, const ChunkPool& pool, const TxEngine::Traits& traits)
    : segments_(pool.segments()),
      traits_(traits),
      stamps_source_(traits.mac && has_offload(config, Offload::tx_eth_src)),
      checksums_(has_offload(config, Offload::tx_checksum)),
      stride_(round_up<std::size_t>(pool.max_packet_size(), 16)),
      staged_(kMostAtOnce) {
  if (std::any_of(segments_.begin(), segments_.end(),
                  [](auto& segment) { return segment.on_device(); }))
    gpu_ = pool.gpu();
  const GpuScope scope(gpu_);
  staging_ = Buffer(std::max(kStagingBytes, kWrapHeadroom + stride_),
                    {.pin_for = gpu_, .prefault = false});
  if (gpu_) stream_.emplace();
}

Composer::Ready Composer::prepare(const ChunkPool::Chunk& chunk, std::size_t first,
                                  const FlowTable& flows) {
  std::size_t count = std::min<std::size_t>(chunk.count - first, kMostAtOnce);
  const bool wraps = !flows.rules().empty();
  if (segments_.size() == 1 && !wraps) {
    const std::span<const Packet> packets = chunk.used().subspan(first, count);
    if (gpu_ && !stages()) return lend_device(packets);
    if (!gpu_) {
      for (const Packet& packet : stamps_source_ || checksums_ ? packets : packets.first(0))
        finish({const_cast<std::byte*>(packet.data), packet.size}, flows);
      return {packets, {}};
    }
  }
  const std::size_t headroom = wraps ? kWrapHeadroom : 0;
  const std::size_t stride = headroom + stride_;
  count = std::min(count, staging_.size() / stride);
  std::byte* const frames = staging_.data() + headroom;
  gather(chunk, first, count, frames, stride);
  for (std::size_t i = 0; i < count; ++i)
    staged_[i] = finish({frames + i * stride, chunk.size_of(first + i)}, flows);
  return {std::span(staged_).first(count), {}, true};
}

/// Only the headers come to the host.
Composer::Ready Composer::lend_device(std::span<const Packet> packets) {
  if (traits_.device_header_bytes == 0U) return {packets, {}};
  const GpuScope scope(gpu_);
  const std::size_t stride = std::min<std::size_t>(stride_, *traits_.device_header_bytes);
  packets = packets.first(std::min(packets.size(), staging_.size() / stride));
  auto* const first = const_cast<std::byte*>(packets.front().data);
  const std::size_t width = std::clamp<std::size_t>(widest(packets), 1, stride);
  cuda::copy_rows(staging_.data(), stride, first, stride_, width, packets.size(), stream_->get());
  stream_->synchronize();
  if (stamps_source_ && width >= kEthernetBytes) {
    for (std::size_t i = 0; i < packets.size(); ++i)
      stamp_source(staging_.data() + i * stride, packets[i].size);
    cuda::copy_rows(first + kMacBytes, stride_, staging_.data() + kMacBytes, stride, kMacBytes,
                    packets.size(), stream_->get());
    stream_->synchronize();
  }
  return {packets, {staging_.data(), stride}};
}

void Composer::gather(const ChunkPool::Chunk& chunk, std::size_t first, std::size_t count,
                      std::byte* to, std::size_t stride) {
  const GpuScope scope(gpu_);
  for (std::size_t s = 0; s < segments_.size(); to += segments_[s++].bytes) {
    const std::span<const Packet> parts = chunk.used(s).subspan(first, count);
    if (!segments_[s].on_device()) {
      for (std::size_t i = 0; i < count; ++i)
        std::memcpy(to + i * stride, parts[i].data, parts[i].size);
    } else if (const std::size_t width = widest(parts)) {
      cuda::copy_rows(to, stride, parts[0].data, segments_[s].stride(), width, count,
                      stream_->get());
    }
  }
  if (stream_) stream_->synchronize();
}

void Composer::stamp_source(std::byte* frame, std::size_t size) const {
  if (stamps_source_ && size >= kEthernetBytes)
    std::memcpy(frame + kMacBytes, traits_.mac->data(), kMacBytes);
}

Packet Composer::finish(std::span<std::byte> frame, const FlowTable& flows) const {
  const auto size = static_cast<std::uint32_t>(frame.size());
  const bool wraps = !flows.rules().empty() && size >= kEthernetBytes;
  stamp_source(frame.data(), size);
  if (checksums_ && (traits_.mac || wraps)) fill_checksums(frame);
  if (wraps) {
    const PacketView view = view_of_frame(frame.data(), size, parse_ethernet(frame.data(), size));
    const std::size_t index = flows.match(view);
    if (index < flows.rules().size())
      frame = wrap(frame, view.key, flows.rules()[index].wraps, {traits_.mac, checksums_});
  }
  return {frame.data(), static_cast<std::uint32_t>(frame.size())};
}

}  // namespace gpuwire::detail
