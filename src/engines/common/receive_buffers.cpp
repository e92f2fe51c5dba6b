#include "engines/common/receive_buffers.h"

#include <bit>

#include "memory/supplied_memory.h"

namespace gpuwire::detail {

ReceiveBuffers plan_receive_buffers(const NetworkLink::Source& source, std::size_t stride,
                                    std::size_t ring, std::size_t slack) {
  constexpr std::size_t kLeastSupplied = 64;
  constexpr std::size_t kMostLendable = std::size_t{1} << 22;
  constexpr std::size_t kSmallBytes = kNicRingBytes / 2;
  ReceiveBuffers plan{.placement = source.placement};
  // A stage that scatters holds few of them, and packets that are copied hold none.
  const bool holds_few = source.is_copied || source.scatter;
  if (const auto& supplied = source.placement.supplied;
      supplied && !holds_few && source.region_bytes >= slack + kLeastSupplied * stride &&
      supplied->has_room(source.region_bytes)) {
    plan.count = (source.region_bytes - slack) / stride;
    plan.lendable = plan.count - std::min(ring, plan.count / 2);
    return plan;
  }
  plan.placement.supplied = nullptr;
  // A buffer must take a frame of the MTU. Where buf_size is far less, copying saves memory.
  const bool fits = source.buffers * stride <= 2 * source.region_bytes + kSmallBytes;
  const std::size_t few = std::max<std::size_t>(kSmallBytes / stride, 1);
  plan.lendable = fits && !holds_few ? source.buffers : few;
  plan.lendable = std::clamp(plan.lendable, std::min<std::size_t>(few, 256), kMostLendable);
  plan.count = plan.lendable + ring;
  return plan;
}

std::size_t depth_for_scatter(std::size_t stride) {
  return std::bit_floor(std::clamp<std::size_t>(kNicRingBytes / 2 / stride, 512, 4096));
}

std::span<std::byte> whole_pages_in(std::span<std::byte> memory, std::size_t page) {
  memory = memory.subspan(-reinterpret_cast<std::uintptr_t>(memory.data()) % page);
  return memory.first(memory.size() / page * page);
}

Scatter allocate_batches(const ScatterRequest& request, std::size_t depth, std::size_t page,
                         Diagnostics& diagnostics) {
  // The posted buffers start and end inside a batch, and one more takes over an open batch.
  constexpr std::size_t kLeastExtra = 3;
  constexpr std::size_t kLongestPoll =
      256;  // Its packets keep their buffers while more are posted.
  const std::size_t extra = kLeastExtra + std::min((depth + kLongestPoll) / request.slots,
                                                   kNicRingBytes / request.stride);
  const std::size_t bytes = round_up((request.buffers + extra) * request.stride, page) + page;
  if (request.placement.supplied && !request.placement.supplied->has_room(bytes)) return {};
  const auto memory = std::make_shared<Buffer>(bytes, request.placement, &diagnostics);
  return {std::make_shared<SuppliedMemory>(whole_pages_in(memory->as<std::byte>(), page), memory),
          extra};
}

}  // namespace gpuwire::detail
