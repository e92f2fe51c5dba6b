#include "transfer/gpu_batch.h"

#include <bit>

namespace gpuwire::detail {

/// With blocks of 32 KiB, the GPU takes about six times as long to copy one as the host to list it.
/// Below some thousands, the second launch costs more than it saves.
std::size_t GpuBatch::blocks_in_first(std::size_t total) const {
  return other_memory_ == OtherMemory::device && total >= 2048 ? total / 6 : 0;
}

void GpuBatch::make_room(CompletionFlagPool& completion_flags) {
  if (has_room()) return;
  const GpuScope scope(gpu_);
  const std::size_t capacity = std::bit_ceil(blocks);
  const std::array sizes{blocks_in_first(capacity), capacity};
  capacity_ = 0;
  for (std::size_t i = 0; i < launches_.size(); ++i) {
    if (sizes[i] == 0) continue;
    if (!launches_[i].stream) launches_[i].stream.emplace();
    launches_[i].copy.emplace(completion_flags, gpu_, other_memory_, sizes[i]);
  }
  capacity_ = capacity;
}

void GpuBatch::begin() {
  launches_[0].blocks_left = blocks_in_first(blocks);
  launches_[1].blocks_left = blocks - launches_[0].blocks_left;
  for (Launch& launch : launches_) {
    if (launch.copy) launch.copy->discard();
  }
}

void GpuBatch::add(Side to, Side from, std::size_t count, std::uint64_t bytes) {
  for (Launch& launch : launches_) {
    const std::size_t taken = std::min(count, launch.blocks_left);
    if (taken == 0) continue;
    launch.copy->add(taken, bytes, [to, from](std::size_t i) {
      return std::pair(to.data + to.offset_of(to.indices[i]),
                       from.data + from.offset_of(from.indices[i]));
    });
    to.indices += taken;
    from.indices += taken;
    count -= taken;
    if ((launch.blocks_left -= taken) != 0) return;
    const GpuScope scope(gpu_);
    launch.copy->launch(launch.stream->get());
  }
}

bool GpuBatch::done() const {
  return std::ranges::all_of(launches_, [](auto& each) { return !each.copy || each.copy->done(); });
}

}  // namespace gpuwire::detail
