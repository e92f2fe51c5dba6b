#include "engines/common/verbs_memory.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kCacheLine = 64;

}  // namespace

ReceiveSlots::ReceiveSlots(const RdmaDevice& device, const NetworkLink::Source& source,
                           std::size_t longest, std::size_t count, Diagnostics& diagnostics)
    : count_(count), longest_(longest), gpu_(source.placement.gpu()) {
  Placement host = source.placement;
  if (host.kind == MemoryKind::device) {
    const std::uint32_t split = round_up<std::uint32_t>(source.header_bytes, kCacheLine);
    body_stride_ = round_up(std::max<std::size_t>(longest, split + 1), kCacheLine);
    bodies_ = Buffer(count * body_stride_, source.placement);
    bodies_key_ = MemoryKey::of_gpu(device, bodies_.as<std::byte>(), *gpu_, IBV_ACCESS_LOCAL_WRITE);
    split_ = bodies_key_ ? split : 0;
    if (!bodies_key_) bodies_ = {};
    host.kind = MemoryKind::host_pinned;
  }
  head_stride_ = split_ != 0 ? split_ : round_up(longest, kCacheLine);
  heads_ = std::make_shared<Buffer>(count * head_stride_, host, &diagnostics);
  heads_key_ = MemoryKey(device, heads_->as<std::byte>(), IBV_ACCESS_LOCAL_WRITE);
}

RxEngine::Traits ReceiveSlots::traits(std::size_t most) const {
  return {.lends_gpu = split_ != 0 ? gpu_ : std::nullopt,
          .lending = {.memory = heads_,
                      .pinned_for = gpu_,
                      .most = static_cast<std::uint32_t>(most),
                      .is_for_every_packet = true,
                      .split = split_,
                      .has_room_before_body = true}};
}

int ReceiveSlots::describe(std::uint32_t slot, std::size_t bytes, Parts& parts) const {
  const auto first = static_cast<std::uint32_t>(std::min(bytes, head_stride_));
  parts[0] = {address_of(head(slot)), first, heads_key_.lkey()};
  if (first == bytes) return bytes != 0 ? 1 : 0;
  parts[1] = {address_of(body(slot)), static_cast<std::uint32_t>(bytes - first),
              bodies_key_.lkey()};
  return 2;
}

SendKeys::SendKeys(const RdmaDevice& device, const NetworkLink::Sink& sink)
    : device_(device), on_gpu_(sink.gpu.has_value()) {
  if (sink.memory.empty()) return;
  packets_ = on_gpu_ ? MemoryKey::of_gpu(device, sink.memory, *sink.gpu, 0)
                     : MemoryKey(device, sink.memory, 0);
}

}  // namespace gpuwire::detail
