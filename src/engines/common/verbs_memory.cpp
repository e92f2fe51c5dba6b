#include "engines/common/verbs_memory.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kCacheLine = 64;

}  // namespace

ReceiveSlots::ReceiveSlots(const RdmaDevice& device, const NetworkLink::Source& source,
                           std::size_t longest, std::size_t ring, Diagnostics& diagnostics)
    : longest_(longest), gpu_(source.placement.gpu()) {
  const bool is_for_gpu = source.placement.kind == MemoryKind::device;
  const std::uint32_t split =
      is_for_gpu ? round_up<std::uint32_t>(source.header_bytes, kCacheLine) : 0;
  const std::size_t stride = round_up(std::max<std::size_t>(longest, split + 1), kCacheLine);
  const ReceiveBuffers plan = plan_receive_buffers(source, stride, ring);
  count_ = plan.count;
  lendable_ = plan.lendable;
  Placement host = plan.placement;
  if (is_for_gpu) {
    Buffer bodies(count_ * stride, plan.placement);
    bodies_key_ = MemoryKey::of_gpu(device, bodies.as<std::byte>(), *gpu_, kReceiveAccess);
    host.kind = MemoryKind::host_pinned;
    host.supplied = nullptr;
    if (bodies_key_) {
      memory_->bodies = std::move(bodies);
      body_stride_ = stride;
      split_ = split;
    }
  }
  is_supplied_ = plan.placement.supplied && (!is_for_gpu || split_ != 0);
  head_stride_ = split_ != 0 ? split_ : stride;
  memory_->heads = Buffer(count_ * head_stride_, host, &diagnostics);
  heads_key_ = MemoryKey(device, memory_->heads.as<std::byte>(), kReceiveAccess);
}

RxEngine::Traits ReceiveSlots::traits() const {
  return {.lends_gpu = split_ != 0 ? gpu_ : std::nullopt,
          .lending = {.memory = memory_,
                      .pinned_for = gpu_,
                      .most = static_cast<std::uint32_t>(lendable_),
                      .is_for_every_packet = true,
                      .split = split_,
                      .has_room_before_body = true,
                      .is_supplied = is_supplied_}};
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
  packets_ = on_gpu_ ? MemoryKey::of_gpu(device, sink.memory, *sink.gpu, MemoryKey::kRelaxed)
                     : MemoryKey(device, sink.memory, MemoryKey::kRelaxed);
}

}  // namespace gpuwire::detail
