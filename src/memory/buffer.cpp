#include "memory/buffer.h"

#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>

#include "base/host_device.h"
#include "base/posix.h"
#include "memory/available.h"
#include "memory/gpu.h"
#include "memory/shared_memory.h"
#include "memory/supplied_memory.h"

namespace gpuwire::detail {
namespace {

constexpr int kHugePageFlag = 21 << MAP_HUGE_SHIFT;

[[noreturn]] void refuse(std::size_t bytes, const Placement& placement, std::string_view reason) {
  throw Error(Layer::lifecycle,
              fmt::format("cannot allocate {} bytes for {}: {}", bytes, placement.name, reason),
              placement.advice);
}

std::byte* map(std::size_t bytes, int flags) {
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<std::byte*>(memory);
}

bool prefer_node(std::byte* memory, std::size_t bytes, std::size_t node) {
  constexpr std::size_t kNodes = 1024;
  if (node >= kNodes) return false;
  std::array<unsigned long, kNodes / 64> nodes{};
  nodes[node / 64] = 1UL << (node % 64);
  // Node 0 is the default, and a container or a kernel without NUMA may refuse the call.
  return syscall(SYS_mbind, memory, bytes, MPOL_PREFERRED, nodes.data(), kNodes + 1, 0) == 0 ||
         node == 0;
}

}  // namespace

void require_available(std::size_t bytes, const Placement& placement) {
  constexpr std::size_t kNotWorthAsking = 65536;
  if (bytes < kNotWorthAsking) return;
  if (const std::uint64_t room = available_memory(); bytes > room)
    refuse(bytes, placement, fmt::format("only {} MiB of memory is available", room >> 20));
}

Buffer::Buffer(std::size_t bytes, const Placement& placement, Diagnostics* diagnostics)
    : size_(bytes) {
  const auto warn = [&](std::string_view warning) {
    if (diagnostics != nullptr) diagnostics->warn(fmt::format("{}: {}", placement.name, warning));
  };
  const std::optional<int> gpu = placement.gpu();
  if (gpu) require_gpu(*gpu, placement.name);
  const GpuScope scope(gpu);

  if (placement.supplied) {
    memory_ = {placement.supplied->take(bytes, placement), Release{0, {}, placement.supplied}};
    return;
  }
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  // Kernels read whole aligned vectors, so the allocation never ends inside one.
  bytes = round_up(std::max<std::size_t>(bytes, 1), page);
  if (placement.is_shared && placement.kind != MemoryKind::device) {
    require_available(bytes, placement);
    auto shared = std::make_shared<SharedMemory>(bytes, gpu);
    std::byte* const memory = shared->data();
    memory_ = {memory, Release{0, {}, {}, std::move(shared)}};
    return;
  }
  if (placement.kind == MemoryKind::device) {
    // CUDA shares whole blocks, which must not hold anything else.
    if (placement.is_shared) bytes = round_up(bytes, kHugePage);
    auto* const memory = static_cast<std::byte*>(cuda::allocate(bytes));
    memory_ = {memory, Release{0, own_on_current_gpu(memory, cuda::free)}};
    if (!memory_) refuse(bytes, placement, "the GPU is out of memory");
    return;
  }

  if (placement.kind == MemoryKind::huge) {
    const std::size_t whole = round_up(bytes, kHugePage);
    memory_ = {map(whole, MAP_HUGETLB | kHugePageFlag), Release{whole}};
    if (!memory_) warn("too few huge pages are reserved (vm.nr_hugepages); using ordinary pages");
  }
  if (!memory_) {
    require_available(bytes, placement);
    memory_ = {map(bytes, 0), Release{bytes}};
    if (!memory_) refuse(bytes, placement, describe_errno());
    madvise(data(), bytes, MADV_HUGEPAGE);
  }
  bytes = memory_.get_deleter().mapped_bytes;
  if (!needs_gpu(placement.kind) && !prefer_node(data(), bytes, placement.affinity)) {
    warn(fmt::format("NUMA node {} cannot be used; using any", placement.affinity));
  }
  if (placement.prefault || gpu) {
    for (std::size_t offset = 0; offset < bytes; offset += page) data()[offset] = std::byte{0};
  }
  if (gpu) memory_.get_deleter().on_gpu = pin_memory(data(), bytes);
}

void Buffer::Release::operator()(std::byte* memory) noexcept {
  if (supplied) return supplied->give_back(memory);
  on_gpu.reset();
  shared.reset();
  if (mapped_bytes != 0) munmap(memory, mapped_bytes);
}

}  // namespace gpuwire::detail
