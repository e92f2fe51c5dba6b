#include "transfer/region.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

[[noreturn]] void refuse(std::size_t bytes, std::string_view why) {
  throw Error(Layer::lifecycle, fmt::format("cannot register {} bytes: {}", bytes, why),
              "Give the address and size of host, pinned or GPU memory, or of a part of it.");
}

Region named(void* data, std::size_t bytes, MemoryKind kind, int gpu) {
  Region region;
  static_cast<RegionIdentity&>(region) = {
      random_word(), {random_word(), random_word()}, bytes, kind, gpu};
  region.data = static_cast<std::byte*>(data);
  return region;
}

}  // namespace

Region Region::of(void* data, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (bytes == 0 || !fits(address, bytes, UINTPTR_MAX)) refuse(bytes, "that is no size");
  if (const auto known = cuda::find_allocation(data)) {
    if (known->managed) refuse(bytes, "managed memory is not supported");
    if (fits(static_cast<std::byte*>(data) - known->base, bytes, known->bytes))
      return named(data, bytes, known->kind, known->device);
    if (known->kind == MemoryKind::device) refuse(bytes, "they run past the GPU's allocation");
  }
  const std::size_t lead = address % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (msync(static_cast<std::byte*>(data) - lead, lead + bytes, MS_ASYNC) != 0)
    refuse(bytes, "not all of them are mapped");
  return named(data, bytes, MemoryKind::host, 0);
}

Region Region::allocate(std::size_t bytes, MemoryKind kind, int gpu) {
  if (bytes == 0 || bytes > PTRDIFF_MAX) refuse(bytes, "that is no size");
  if (kind == MemoryKind::huge) refuse(bytes, "the engine does not allocate huge pages");
  Region region = named(nullptr, bytes, kind, needs_gpu(kind) ? gpu : 0);
  if (needs_gpu(kind)) require_gpu(gpu, "a registration");
  if (kind == MemoryKind::device) {
    region.device = std::make_shared<Buffer>(
        bytes, Placement{kind, gpu, "a registration", {}, true, "Ask for less."});
    region.data = region.device->data();
  } else {
    region.shared = std::make_shared<SharedMemory>(bytes, region.usable_by());
    region.data = region.shared->data();
  }
  return region;
}

}  // namespace gpuwire::detail
