#include "transfer/region.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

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
  region.tensor = {.rank = 1, .shape = {static_cast<std::int64_t>(bytes)}, .strides = {1}};
  return region;
}

[[noreturn]] void refuse_tensor(std::string_view why) {
  throw Error(Layer::input, fmt::format("cannot register a tensor that {}", why),
              "Register another view of it, or its bytes.");
}

}  // namespace

bool has_gaps(const TensorLayout& tensor, std::uint64_t size) {
  std::array<std::pair<std::uint64_t, std::uint64_t>, TensorLayout::kMostAxes> axes{};
  for (unsigned i = 0; i < tensor.rank; ++i)
    axes[i] = {tensor.shape[i] > 1 ? std::abs(tensor.strides[i]) : 0, tensor.shape[i]};
  std::ranges::sort(axes);
  std::uint64_t covered = tensor.dtype.bytes();
  for (const auto& [stride, length] : axes) {
    if (stride > covered) return true;
    covered += stride * (length - 1);
  }
  return covered != size;
}

std::optional<std::pair<std::int64_t, std::int64_t>> extent_of(const TensorLayout& tensor) {
  std::int64_t low = tensor.offset;
  std::int64_t high = 0;
  if (tensor.dtype.bytes() == 0 || __builtin_add_overflow(low, tensor.dtype.bytes(), &high))
    return std::nullopt;
  for (unsigned i = 0; i < tensor.rank; ++i) {
    std::int64_t& end = tensor.strides[i] < 0 ? low : high;
    std::int64_t reach = 0;
    if (tensor.shape[i] < 1 || tensor.strides[i] == INT64_MIN ||
        __builtin_mul_overflow(tensor.shape[i] - 1, tensor.strides[i], &reach) ||
        __builtin_add_overflow(end, reach, &end))
      return std::nullopt;
  }
  return std::pair(low, high);
}

Region Region::of(const Tensor& tensor) {
  const std::size_t rank = tensor.shape.size();
  if (rank > TensorLayout::kMostAxes) refuse_tensor("has more than 8 axes");
  if (!tensor.strides.empty() && tensor.strides.size() != rank)
    refuse_tensor("has not one stride for each axis");
  if (tensor.dtype.bits * tensor.dtype.lanes % 8 != 0)
    refuse_tensor("has elements of part of a byte");
  TensorLayout layout{tensor.dtype, static_cast<std::uint32_t>(rank)};
  bool overflows = false;
  std::int64_t dense = 1;
  for (std::size_t i = rank; i-- > 0;) {
    layout.shape[i] = tensor.shape[i];
    overflows |= __builtin_mul_overflow(tensor.strides.empty() ? dense : tensor.strides[i],
                                        tensor.dtype.bytes(), &layout.strides[i]) ||
                 __builtin_mul_overflow(dense, tensor.shape[i], &dense);
  }
  const auto extent = extent_of(layout);
  if (overflows || !extent || extent->first == INT64_MIN) refuse_tensor("is empty or too large");
  layout.offset = -extent->first;
  Region region = of(static_cast<std::byte*>(tensor.data) + extent->first,
                     static_cast<std::uint64_t>(extent->second) + layout.offset);
  region.tensor = layout;
  return region;
}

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
