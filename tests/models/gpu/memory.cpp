// A model of a GPU, linked in place of CUDA so that the host's side of the GPU paths is tested on
// any machine. This file has its memory and copies.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "memory/cuda.h"
#include "memory/shared_memory.h"
#include "models/gpu/controls.h"
#include "models/gpu/streams.h"
#include "support/gpu_allocators.h"

namespace gpuwire::detail {
namespace cuda {
namespace {

[[noreturn]] void refuse(const std::string& action) {
  throw Error(Layer::system, "CUDA could not " + action, "It is a model.");
}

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
    const auto& shared = by_end_.lower_bound(base)->second.second;
    if (!shared) refuse("share memory that is not from cudaMalloc");
    return shared->name();
  }

  void add_segment(Segment place, int file) {
    const std::scoped_lock lock(mutex_);
    segments_by_end_[&place.back()] = {place, FileDescriptor(fcntl(file, F_DUPFD_CLOEXEC, 0))};
  }
  void remove_segment(Segment place) {
    const std::scoped_lock lock(mutex_);
    segments_by_end_.erase(&place.back());
  }
  bool is_in_segment(const void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto found = segments_by_end_.lower_bound(memory);
    return found != segments_by_end_.end() && memory >= found->second.first.data();
  }
  std::pair<Segment, int> find_segment(const void* memory) {
    const std::scoped_lock lock(mutex_);
    const auto found = segments_by_end_.lower_bound(memory);
    if (found == segments_by_end_.end() || memory < found->second.first.data())
      refuse("find a handle for memory that is not from cuMemCreate");
    return {found->second.first, found->second.second.get()};
  }

  /// An allocation of a pool is one segment.
  void set_from_pool(Segment place, bool is_from_pool) {
    const std::scoped_lock lock(mutex_);
    is_from_pool ? void(from_pools_.insert(place.data())) : void(from_pools_.erase(place.data()));
  }
  bool is_from_pool(const void* base) {
    const std::scoped_lock lock(mutex_);
    return from_pools_.contains(base);
  }

 private:
  std::mutex mutex_;
  std::set<const void*> from_pools_;
  std::map<const void*, std::pair<Segment, FileDescriptor>> segments_by_end_;
  std::map<const void*, std::pair<Allocation, std::unique_ptr<SharedMemory>>> by_end_;
};

Memories memories;
thread_local void* thread_context = nullptr;

void* add_device_memory(std::unique_ptr<SharedMemory> shared, std::size_t bytes) {
  std::byte* const base = shared->data();
  return memories.add(MemoryKind::device, base, bytes, std::move(shared));
}

/// A peer's pool, which here has one allocation. The library's own lock protects it.
struct ImportedPool {
  FileDescriptor file;
  unsigned imports = 0;
  std::byte* base = nullptr;
};
std::map<ino_t, ImportedPool> imported_pools;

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
void unpin(void* memory) noexcept { free(memory); }
std::optional<Allocation> find_allocation(const void* memory) { return memories.find(memory); }
void flush_nic_writes() { model::require_context(), ++model::controls().flushes_of_nic_writes; }
int count_multiprocessors(int) { return 4; }
bool try_to_sync_memory_operations(void* memory) { return !memories.is_in_segment(memory); }
void sync_memory_operations_of_context() { model::controls().context_syncs_memory_operations = true; }
int export_dmabuf(void*, std::size_t bytes) {
  const int file = memfd_create("dmabuf", MFD_CLOEXEC);
  return ftruncate(file, static_cast<off_t>(bytes)) == 0 ? file : -1;
}
void* map_registers(void* registers, std::size_t bytes) { return pin(registers, bytes), registers; }
void close_ipc(void* base) noexcept { free(base); }
void check_launch() {}
// clang-format on

void free(void* memory) noexcept {
  model::require_context();
  memories.remove(memory);
}

void pin(void* memory, std::size_t bytes) {
  model::require_context();
  memories.add(MemoryKind::host_pinned, memory, bytes, nullptr);
}

void* allocate(std::size_t bytes) {
  model::require_context();
  try {
    return std::memset(
        add_device_memory(std::make_unique<SharedMemory>(bytes, std::nullopt), bytes), 0xcd, bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

IpcHandle export_ipc(void* base) {
  model::require_context();
  const auto name = std::bit_cast<std::array<std::uint64_t, 2>>(memories.name_of(base));
  return {name[0], name[1], memories.find(base)->bytes};
}

void* open_ipc(const IpcHandle& handle) {
  model::require_context();
  const auto name = std::bit_cast<SharedMemory::Name>(std::array{handle[0], handle[1]});
  if (name.process == getpid()) std::abort();  // CUDA refuses this.
  return add_device_memory(std::make_unique<SharedMemory>(name, 0, handle[2], std::nullopt),
                           handle[2]);
}

Segment find_segment(const void* memory) {
  return memories.find_segment(memory).first;
}

int export_segment(Segment segment) {
  return fcntl(memories.find_segment(segment.data()).second, F_DUPFD_CLOEXEC, 0);
}

std::byte* reserve_addresses(std::size_t bytes) {
  void* const base = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) refuse("reserve addresses");
  return static_cast<std::byte*>(memories.add(MemoryKind::device, base, bytes, nullptr));
}

void map_segment(Segment place, int file, bool is_writable) {
  struct stat status{};
  if (fstat(file, &status) != 0 || status.st_size != std::ssize(place) ||
      mmap(place.data(), place.size(), PROT_READ | (is_writable ? PROT_WRITE : 0),
           MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) {
    refuse("map the peer's memory");
  }
  memories.add_segment(place, file);
}

void free_addresses(std::span<std::byte> reserved, std::span<const Segment> mapped) noexcept {
  memories.remove(reserved.data());
  for (const Segment each : mapped) memories.remove_segment(each);
  munmap(reserved.data(), reserved.size());
}

bool is_from_pool(const void* memory) {
  return memories.is_from_pool(memories.find(memory).value().base);
}

std::pair<int, IpcHandle> export_from_pool(void* base) {
  const Segment whole = find_segment(base);
  if (whole.data() != base) std::abort();  // CUDA would give the peer another address.
  return {export_segment(whole), {whole.size()}};
}

PoolHandle import_pool(int file) {
  struct stat status{};
  if (fstat(file, &status) != 0) refuse("import the peer's pool");
  ImportedPool& pool = imported_pools[status.st_ino];
  if (pool.imports++ == 0) pool.file = FileDescriptor(fcntl(file, F_DUPFD_CLOEXEC, 0));
  return &pool;
}

void close_pool(PoolHandle pool) noexcept {
  ImportedPool& closed = *static_cast<ImportedPool*>(pool);
  if (closed.base != nullptr) std::abort();  // CUDA refuses this.
  if (--closed.imports == 0)
    std::erase_if(imported_pools, [&](const auto& each) { return &each.second == &closed; });
}

std::byte* import_from_pool(PoolHandle pool, const IpcHandle& allocation) {
  ImportedPool& source = *static_cast<ImportedPool*>(pool);
  if (source.base == nullptr) {
    std::byte* const base = reserve_addresses(allocation[0]);
    map_segment({base, allocation[0]}, source.file.get(), true);
    source.base = base;
  }
  return source.base;
}

void free_import(std::byte* base) noexcept {
  model::require_context();
  const Segment whole = find_segment(base);
  free_addresses(whole, {&whole, 1});
  for (auto& [inode, pool] : imported_pools) {
    if (pool.base == base) pool.base = nullptr;
  }
}

void wait_for_gpu() noexcept {
  model::require_context();
  model::run_all();
}

void copy(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  copy_rows(to, bytes, from, bytes, bytes, 1, stream);
}

void copy_all(std::span<const CopySpan> spans, CudaStream stream) {
  for (const CopySpan& span : spans) copy(span.to, span.from, span.bytes, stream);
}

void write_word(std::uint32_t* word, std::uint32_t value, CudaStream stream) {
  model::defer(stream, [=] { std::atomic_ref<std::uint32_t>(*word).store(value); }, true);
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

namespace gpuwire::test {
namespace {

detail::FileDescriptor make_file(std::size_t bytes) {
  detail::FileDescriptor file(memfd_create("segment", MFD_CLOEXEC));
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw std::bad_alloc();
  return file;
}

}  // namespace

std::shared_ptr<std::byte> allocate_in_segments(std::size_t bytes) {
  // Small, so that a few MiB need more files than one message carries.
  const std::size_t each = std::max<std::size_t>(1, bytes >> 23) << 16;
  const std::size_t total = (bytes + each - 1) / each * each;
  std::byte* const base = detail::cuda::reserve_addresses(total);
  std::vector<detail::cuda::Segment> segments;
  for (std::size_t at = 0; at < total; at += each) {
    detail::cuda::map_segment(segments.emplace_back(base + at, each), make_file(each).get(), true);
  }
  return {base, [total, segments](std::byte* memory) {
            detail::cuda::free_addresses({memory, total}, segments);
          }};
}

std::shared_ptr<std::byte> allocate_from_pool(std::size_t bytes, bool has_handle) {
  const detail::cuda::Segment whole(detail::cuda::reserve_addresses(bytes), bytes);
  if (mprotect(whole.data(), bytes, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  if (has_handle) detail::cuda::map_segment(whole, make_file(bytes).get(), true);
  detail::cuda::memories.set_from_pool(whole, true);
  return {whole.data(), [whole](std::byte* /*memory*/) {
            detail::cuda::memories.set_from_pool(whole, false);
            detail::cuda::free_addresses(whole, {&whole, 1});
          }};
}

}  // namespace gpuwire::test
