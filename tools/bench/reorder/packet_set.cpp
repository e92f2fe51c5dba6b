#include "bench/reorder/packet_set.h"

#include <algorithm>

#include "memory/gpu.h"
#include "packet/bit_field.h"
#include "packet/frame_builder.h"
#include "reorder/cpu_kernels.h"
#include "traffic/generator.h"

namespace gpuwire::detail {
namespace {

/// The IPv4 source address, so that samples can begin right behind the UDP header.
constexpr Bits kCounter{26 * 8, 32, false};
constexpr std::size_t kFrameAlignment = 64;
constexpr std::size_t kPieceBytes = std::size_t{8} << 20;

constexpr std::uint32_t kSources = 4;

PacketSet::Spec sized_as(PacketSet::Spec spec, const ExampleSender& sender) {
  if (sender.method().is_counter) return spec;
  const ExampleStream& stream = sender.stream();
  spec.batches = std::max(spec.batches * spec.slots / stream.packets_per_batch, 1U);
  spec.slots = stream.packets_per_batch;
  spec.sample_bytes = stream.sample_bytes;
  spec.offset = sender.samples_offset();
  return spec;
}

}  // namespace

PacketSet::PacketSet(const Spec& wanted, const std::optional<DataTypes>& types,
                     const Method* method)
    : sender_(method != nullptr ? *method : *all_methods().front(),
              {wanted.sample_bytes, wanted.slots, kSources, types}),
      spec_(sized_as(wanted, sender_)),
      stride_(round_up<std::size_t>(spec_.offset + spec_.sample_bytes, kFrameAlignment)),
      present_(std::size_t{kBursts} * spec_.batches * spec_.slots) {
  const Spec& spec = spec_;
  Schedule schedule(
      {.loss = spec.loss, .duplicate = spec.duplicate, .shuffle = spec.slots, .seed = 1});
  std::vector<std::uint64_t>& order = order_;
  for (std::uint32_t batch = 1; batch <= kBursts * spec.batches; ++batch) {
    const std::span<const std::uint64_t> group = schedule.next_group();
    order.insert(order.end(), group.begin(), group.end());
    if (batch % spec.batches == 0) starts_[batch / spec.batches] = order.size();
  }
  if (sender_.method().is_counter) {
    sender_.stage().payload_byte_offset = spec.offset;
    sender_.stage().method.sequence_number = {kCounter.offset, kCounter.width, ByteOrder::big,
                                              present_.size()};
  } else {
    // A 4-bit count can be followed only once a few packets have come in order.
    std::partial_sort(order.begin(),
                      order.begin() + std::min<std::ptrdiff_t>(4 * kSources, spec.slots / 2),
                      order.begin() + static_cast<std::ptrdiff_t>(starts_[1]));
  }

  const std::uint32_t size = spec.offset + spec.sample_bytes;
  const std::size_t stride = stride_;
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
      std::memcpy(&piece[i * stride + spec.offset], sender_.samples(position).data(),
                  spec.sample_bytes);
      packets.push_back({frames_.data() + (first + i) * stride, size, Framing::ethernet});
    }
    put(frames_.data() + first * stride, std::span(piece).first(count * stride));
  }
  put(packets_.data(), std::as_bytes(std::span(packets)));
  for (std::uint32_t i = 0; i < kBursts; ++i) {
    bursts_.emplace_back(packets_.as<Packet>().subspan(starts_[i], starts_[i + 1] - starts_[i]));
  }
}

void PacketSet::prepare(std::uint64_t number) {
  if (sender_.method().is_counter) return;
  const std::size_t first = starts_[number % kBursts];
  const std::size_t count = starts_[number % kBursts + 1] - first;
  const std::size_t bytes = spec_.offset - kPlainHeaderBytes;
  const bool on_device = spec_.placement.kind == MemoryKind::device;
  std::byte* const frames = frames_.data() + first * stride_ + kPlainHeaderBytes;
  std::vector<std::byte> staged(on_device ? count * bytes : 0);
  for (std::size_t i = 0; i < count; ++i) {
    std::byte* const to = on_device ? &staged[i * bytes] : frames + i * stride_;
    sender_.write_header(order_[first + i] + number / kBursts * present_.size(), to);
    // The counter's packets are read from memory, and so these must be.
    if (!on_device) evict_from_cache({to, bytes});
  }
  if (!on_device) return;
  GpuStream stream;
  cuda::copy_rows(frames, stride_, staged.data(), bytes, bytes, count, stream.get());
  stream.synchronize();
}

double PacketSet::packets_per_burst() const {
  return static_cast<double>(std::count(present_.begin(), present_.end(), true)) / kBursts;
}

}  // namespace gpuwire::detail
