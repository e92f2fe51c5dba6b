#include "memory/supplied_memory.h"

#include <fmt/core.h>

#include "memory/gpu.h"

namespace gpuwire::detail {

std::optional<std::size_t> SuppliedMemory::find_room(std::size_t bytes) const {
  std::size_t start = 0;
  for (const auto& [first, end] : taken_) {
    if (start + bytes <= first) break;
    start = end;
  }
  return start + bytes <= memory_.size() ? std::optional(start) : std::nullopt;
}

bool SuppliedMemory::has_room(std::size_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return find_room(round_up(bytes, kAlignment)).has_value();
}

std::byte* SuppliedMemory::take(std::size_t bytes, const Placement& placement) {
  const std::scoped_lock lock(mutex_);
  bytes = round_up(std::max<std::size_t>(bytes, 1), kAlignment);
  const std::optional<std::size_t> start = find_room(bytes);
  if (!start) {
    throw Error(Layer::config,
                fmt::format("{} needs {} bytes or more, and the memory supplied for it has {}",
                            placement.name, (taken_.empty() ? 0 : taken_.rbegin()->second) + bytes,
                            memory_.size()),
                "Supply more, or lower the region's num_bufs. A buffer's size is rounded up to 16 "
                "bytes for packets, and to 256 for batches.");
  }
  if (placement.gpu() && placement.kind != MemoryKind::device &&
      !cuda::find_allocation(memory_.data())) {
    pinning_ = pin_memory(memory_.data(), memory_.size());
  }
  taken_[*start] = *start + bytes;
  return memory_.data() + *start;
}

void SuppliedMemory::give_back(const std::byte* data) noexcept {
  const std::scoped_lock lock(mutex_);
  taken_.erase(data - memory_.data());
}

void check_supplied(std::span<const std::byte> memory, const Placement& placement) {
  const auto refuse = [&](const std::string& fault, const std::string& advice) {
    throw Error(Layer::config, fmt::format("the memory supplied for {} {}", placement.name, fault),
                advice);
  };
  if (memory.empty()) refuse("is empty", "Supply num_bufs × buf_size bytes.");
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % SuppliedMemory::kAlignment != 0)
    refuse("does not start at a multiple of 16 bytes", "Supply a whole allocation.");
  const std::optional<cuda::Allocation> known = cuda::find_allocation(memory.data());
  if (known && known->managed) refuse("is managed memory", "Supply device or host memory.");
  const bool is_on_gpu = known && known->kind == MemoryKind::device;
  const bool wants_gpu = placement.kind == MemoryKind::device;
  if (is_on_gpu == wants_gpu && (!is_on_gpu || known->device == placement.affinity)) return;
  const auto place = [](bool on_gpu, int gpu) {
    return on_gpu ? fmt::format("on GPU {}", gpu) : "on the host";
  };
  refuse(fmt::format("is {}, and the region is {}", place(is_on_gpu, known ? known->device : 0),
                     place(wants_gpu, placement.affinity)),
         "Change the region's kind and affinity, or the memory.");
}

}  // namespace gpuwire::detail
