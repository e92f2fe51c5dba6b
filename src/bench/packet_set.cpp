#include "bench/packet_set.h"

#include <algorithm>

#include "bench/generator.h"
#include "memory/gpu.h"
#include "packet/bit_field.h"
#include "packet/frame_builder.h"

namespace gpuwire::detail {
namespace {

/// The IPv4 source address, so that samples can begin right behind the UDP header.
constexpr Bits kCounter{26 * 8, 32, false};
constexpr std::size_t kFrameAlignment = 64;
constexpr std::size_t kPieceBytes = std::size_t{8} << 20;

}  // namespace

PacketSet::PacketSet(const Spec& spec)
    : spec_(spec), present_(std::size_t{kBursts} * spec.batches * spec.slots) {
  Schedule schedule(
      {.loss = spec.loss, .duplicate = spec.duplicate, .shuffle = spec.slots, .seed = 1});
  std::vector<std::uint64_t> order;
  std::vector<std::size_t> starts{0};
  for (std::uint32_t batch = 1; batch <= kBursts * spec.batches; ++batch) {
    const std::span<const std::uint64_t> group = schedule.next_group();
    order.insert(order.end(), group.begin(), group.end());
    if (batch % spec.batches == 0) starts.push_back(order.size());
  }

  const std::uint32_t size = spec.offset + spec.sample_bytes;
  const std::size_t stride = round_up<std::size_t>(size, kFrameAlignment);
  const bool on_device = spec.placement.kind == MemoryKind::device;
  frames_ = Buffer(std::max(order.size(), present_.size()) * stride, spec.placement);
  packets_ = Buffer(order.size() * sizeof(Packet), on_device ? spec.placement : Placement{});
  std::optional<GpuStream> stream;
  if (on_device) stream.emplace();
  const auto put = [&](std::byte* to, std::span<const std::byte> bytes) {
    if (!on_device) {
      std::copy(bytes.begin(), bytes.end(), to);
      return;
    }
    cuda::copy(to, bytes.data(), bytes.size(), stream->get());
    stream->synchronize();
  };

  std::vector<Packet> packets;
  const std::size_t per_piece = kPieceBytes / stride;
  std::vector<std::byte> piece(per_piece * stride);
  for (std::size_t i = 0; i < per_piece; ++i) write_headers({.size = size}, &piece[i * stride]);
  for (std::size_t first = 0; first < order.size(); first += per_piece) {
    const std::size_t count = std::min(per_piece, order.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t position = order[first + i];
      present_[position] = true;
      kCounter.write(&piece[i * stride + kCounter.first_byte()], position);
      std::memcpy(&piece[i * stride + spec.offset], samples(position).data(), spec.sample_bytes);
      packets.push_back({frames_.data() + (first + i) * stride, size, Framing::ethernet});
    }
    put(frames_.data() + first * stride, std::span(piece).first(count * stride));
  }
  put(packets_.data(), std::as_bytes(std::span(packets)));
  for (std::uint32_t i = 0; i < kBursts; ++i) {
    bursts_.emplace_back(packets_.as<Packet>().subspan(starts[i], starts[i + 1] - starts[i]));
  }
}

ReorderMethod PacketSet::method() const {
  return {.sequence_number = {kCounter.offset, kCounter.width, ByteOrder::big, present_.size()},
          .packets_per_batch = spec_.slots};
}

double PacketSet::packets_per_burst() const {
  return static_cast<double>(std::count(present_.begin(), present_.end(), true)) / kBursts;
}

std::span<const std::byte> PacketSet::samples(std::uint64_t position) const {
  return {pattern_.of(position % present_.size()), spec_.sample_bytes};
}

}  // namespace gpuwire::detail
