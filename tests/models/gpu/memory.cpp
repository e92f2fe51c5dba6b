// A model of a GPU, linked in place of CUDA so that the host's side of the GPU paths is tested on
// any machine. This file has its memory and copies.

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "memory/cuda.h"
#include "memory/shared_memory.h"
#include "models/gpu/controls.h"
#include "models/gpu/streams.h"

namespace gpuwire::detail {
namespace cuda {
namespace {

/// Device memory is shared memory, so that another process can open it.
class Memories {
 public:
  void* add(MemoryKind kind, void* base, std::size_t bytes, std::unique_ptr<SharedMemory> shared) {
    const std::scoped_lock lock(mutex_);
    auto* const start = static_cast<std::byte*>(base);
    // By its last byte, so that lower_bound finds it from any of them.
    by_end_[start + bytes - 1] = {Allocation{kind, 0, start, bytes, false}, std::move(shared)};
    return base;
  }
  void remove(void* base) {
    model::run_all();
    const std::scoped_lock lock(mutex_);
    by_end_.erase(by_end_.lower_bound(base));
  }
  std::optional<Allocation> find(const void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_end_.lower_bound(memory);
    if (found == by_end_.end() || memory < found->second.first.base) return std::nullopt;
    return found->second.first;
  }
  SharedMemory::Name name_of(void* base) {
    const std::scoped_lock lock(mutex_);
    return by_end_.lower_bound(base)->second.second->name();
  }

 private:
  std::mutex mutex_;
  std::map<const void*, std::pair<Allocation, std::unique_ptr<SharedMemory>>> by_end_;
};

Memories memories;
thread_local void* thread_context = nullptr;

void* add_device_memory(std::unique_ptr<SharedMemory> shared, std::size_t bytes) {
  std::byte* const base = shared->data();
  return memories.add(MemoryKind::device, base, bytes, std::move(shared));
}

}  // namespace

// clang-format off
bool built() { return true; }
int device_count() noexcept { return 1; }
std::string absence_reason() { return {}; }
DeviceInfo device_info(int) { return {.name = "model"}; }
int current_device() { return 0; }
void set_device(int) { thread_context = &memories; }
void* current_context() { return thread_context; }
void restore_context(void* context) noexcept { thread_context = context; }
bool orders_nic_writes(int) { return model::controls().orders_nic_writes; }
bool can_access(const void*) { return true; }
std::optional<int> find_device(const std::string&) { return 0; }
void enable_peer_access(int) {}
void free(void* memory) noexcept { memories.remove(memory); }
void pin(void* memory, std::size_t bytes) {
  memories.add(MemoryKind::host_pinned, memory, bytes, nullptr);
}
void unpin(void* memory) noexcept { memories.remove(memory); }
std::optional<Allocation> find_allocation(const void* memory) { return memories.find(memory); }
void ready_for_nic(void*) {}
int export_dmabuf(void*, std::size_t bytes) {
  const int file = memfd_create("dmabuf", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(bytes)) == 0 ? file : -1;
}
void* map_registers(void* registers, std::size_t bytes) { return pin(registers, bytes), registers; }
void close_ipc(void* base) noexcept { memories.remove(base); }
void check_launch() {}
// clang-format on

void* allocate(std::size_t bytes) {
  try {
    return std::memset(
        add_device_memory(std::make_unique<SharedMemory>(bytes, std::nullopt), bytes), 0xcd, bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

IpcHandle export_ipc(void* base) {
  const auto name = std::bit_cast<std::array<std::uint64_t, 2>>(memories.name_of(base));
  return {name[0], name[1], memories.find(base)->bytes};
}

void* open_ipc(const IpcHandle& handle) {
  const auto name = std::bit_cast<SharedMemory::Name>(std::array{handle[0], handle[1]});
  if (name.process == getpid()) std::abort();  // CUDA refuses this.
  return add_device_memory(std::make_unique<SharedMemory>(name, 0, handle[2], std::nullopt),
                           handle[2]);
}

void copy(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  copy_rows(to, bytes, from, bytes, bytes, 1, stream);
}

void clear(void* memory, std::size_t bytes, CudaStream stream) {
  model::defer(stream, [=] { std::memset(memory, 0, bytes); });
}

void copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
               std::size_t width, std::size_t rows, CudaStream stream) {
  if (width > to_pitch || width > from_pitch) std::abort();  // CUDA refuses this.
  if (model::is_on_poller()) model::controls().bytes_copied_by_pollers += width * rows;
  model::defer(stream, [=] {
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<const char*>(from) + row * from_pitch, width);
    }
  });
  const auto target = find_allocation(to);
  if (model::controls().uploads_overtake && target && target->kind == MemoryKind::device)
    model::synchronize(stream);
  // CUDA has finished with pageable memory when the call returns.
  if (!target || !find_allocation(from)) model::synchronize(stream);
}

}  // namespace cuda

}  // namespace gpuwire::detail
