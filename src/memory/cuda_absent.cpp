// A build without CUDA: there is never a GPU, and anything that needs one is refused.

#include "gpuwire/error.h"
#include "memory/cuda.h"

namespace gpuwire::detail::cuda {
namespace {

[[noreturn]] void refuse() {
  throw Error(Layer::build, "this build has no CUDA support",
              "Install CUDA 12 or later and build again.");
}

}  // namespace

// clang-format off
bool built() { return false; }
int device_count() noexcept { return 0; }
std::string absence_reason() { return "this build has no CUDA support"; }
DeviceInfo device_info(int) { refuse(); }
int current_device() { refuse(); }
void set_device(int) { refuse(); }
std::optional<int> find_device(const std::string&) { return std::nullopt; }
void* current_context() { refuse(); }
void restore_context(void*) noexcept {}
bool orders_nic_writes(int) { refuse(); }
void enable_peer_access(int) { refuse(); }
bool can_access(const void*) { refuse(); }
std::optional<Allocation> find_allocation(const void*) { return std::nullopt; }
bool try_to_sync_memory_operations(void*) { refuse(); }
void sync_memory_operations_of_context() { refuse(); }
void flush_nic_writes() { refuse(); }
int count_multiprocessors(int) { refuse(); }
int export_dmabuf(void*, std::size_t) { refuse(); }
void* map_registers(void*, std::size_t) { refuse(); }
IpcHandle export_ipc(void*) { refuse(); }
void* open_ipc(const IpcHandle&) { refuse(); }
void close_ipc(void*) noexcept {}
Segment find_segment(const void*) { refuse(); }
int export_segment(Segment) { refuse(); }
std::byte* reserve_addresses(std::size_t) { refuse(); }
void map_segment(Segment, int, bool) { refuse(); }
void free_addresses(std::span<std::byte>, std::span<const Segment>) noexcept {}
bool is_from_pool(const void*) { return false; }
std::pair<int, IpcHandle> export_from_pool(void*) { refuse(); }
PoolHandle import_pool(int) { refuse(); }
void close_pool(PoolHandle) noexcept {}
std::byte* import_from_pool(PoolHandle, const IpcHandle&) { refuse(); }
void free_import(std::byte*) noexcept {}
void wait_for_gpu() noexcept {}
void* allocate(std::size_t) { refuse(); }
void free(void*) noexcept {}
void pin(void*, std::size_t) { refuse(); }
void unpin(void*) noexcept {}
CudaStream create_stream(Priority) { refuse(); }
void destroy_stream(CudaStream) noexcept {}
EventHandle create_event() { refuse(); }
void destroy_event(EventHandle) noexcept {}
void record(EventHandle, CudaStream) { refuse(); }
bool is_done(EventHandle) { refuse(); }
bool is_idle(CudaStream) { refuse(); }
void make_wait(CudaStream, EventHandle) { refuse(); }
void copy(void*, const void*, std::size_t, CudaStream) { refuse(); }
void copy_rows(void*, std::size_t, const void*, std::size_t, std::size_t, std::size_t, CudaStream) {
  refuse();
}
void copy_all(std::span<const CopySpan>, CudaStream) { refuse(); }
void write_word(std::uint32_t*, std::uint32_t, CudaStream) { refuse(); }
void clear(void*, std::size_t, CudaStream) { refuse(); }
void check_launch() { refuse(); }
// clang-format on

}  // namespace gpuwire::detail::cuda
