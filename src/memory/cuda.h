#pragma once

// The part of the CUDA runtime that gpuwire uses, without its headers. cuda_runtime.cpp implements
// it, or cuda_absent.cpp in a build without CUDA. Failures throw Error.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/export.h"
#include "gpuwire/memory.h"

namespace gpuwire::detail::cuda {

using EventHandle = void*;

/// The legacy default stream, whose work follows that of every stream that is not non-blocking.
constexpr std::nullptr_t kDefaultStream = nullptr;

struct DeviceInfo {
  std::string name;
  std::string pci_address;
  int runtime_version = 0;  ///< 1000 × major + 10 × minor.
};

/// Memory that CUDA knows.
struct Allocation {
  MemoryKind kind;
  int device;
  std::byte* base;
  std::size_t bytes;
  bool managed;
};

struct CopySpan {
  std::byte* to;
  const std::byte* from;
  std::uint64_t bytes;
};

/// Lets another process map an allocation. It is a credential.
using IpcHandle = std::array<std::uint64_t, 8>;

GPUWIRE_TOOLS_API bool built();
int device_count() noexcept;
/// Why device_count() is 0.
GPUWIRE_TOOLS_API std::string absence_reason();
GPUWIRE_TOOLS_API DeviceInfo device_info(int device);
int current_device();
GPUWIRE_TOOLS_API void set_device(int device);
/// The calling thread's context, which is null until it uses a GPU. Call current_device() first.
void* current_context();
void restore_context(void* context) noexcept;
/// Whether a running kernel sees a NIC's writes to that GPU's memory in the order they were made.
bool orders_nic_writes(int device);
/// Makes what a NIC has written to the current GPU visible to all its kernels.
void flush_nic_writes();
int count_multiprocessors(int device);
std::optional<int> find_device(const std::string& pci_address);
/// Lets the current GPU reach the memory of another.
void enable_peer_access(int device);
/// Whether the current GPU may read and write there. Peer access does not cover the memory of
/// cudaMallocAsync or cuMemCreate.
bool can_access(const void* memory);

/// Returns null when the device is out of memory.
void* allocate(std::size_t bytes);
void free(void* memory) noexcept;
/// Pins host memory and maps it at the same address for every GPU.
GPUWIRE_TOOLS_API void pin(void* memory, std::size_t bytes);
GPUWIRE_TOOLS_API void unpin(void* memory) noexcept;
/// Lets the current GPU store into a device's registers, until unpin(). Returns them as it sees
/// them, or null if the driver refuses.
void* map_registers(void* registers, std::size_t bytes);

/// Does not start CUDA in a process that has not used it.
GPUWIRE_TOOLS_API std::optional<Allocation> find_allocation(const void* memory);
/// Makes synchronous copies to that allocation of the current GPU end before their calls return, as
/// GPUDirect RDMA requires. False for memory that has no such setting, as that of cuMemCreate.
bool try_to_sync_memory_operations(void* memory);
/// The same for all the memory of the current context.
void sync_memory_operations_of_context();
inline void ready_for_nic(void* memory) {
  if (!try_to_sync_memory_operations(memory)) sync_memory_operations_of_context();
}
/// A DMA-BUF file of whole host pages of the current GPU's memory, or -1 if it cannot give one.
int export_dmabuf(void* memory, std::size_t bytes);
IpcHandle export_ipc(void* base);
/// Returns the base of the allocation, as the current GPU sees it.
void* open_ipc(const IpcHandle& handle);
void close_ipc(void* base) noexcept;

// A segment is one allocation of cuMemCreate, where it is mapped. These use the current GPU.
using Segment = std::span<std::byte>;
Segment find_segment(const void* memory);
/// A file by which another process can map it. Throws unless the segment was made to have one.
int export_segment(Segment segment);
std::byte* reserve_addresses(std::size_t bytes);
void map_segment(Segment place, int file, bool is_writable);
/// Waits for the GPU, unmaps `mapped`, and frees the addresses.
void free_addresses(std::span<std::byte> reserved, std::span<const Segment> mapped) noexcept;

// For allocations of cudaMallocAsync, whose extent find_segment() gives. These use the current GPU.
bool is_from_pool(const void* memory);
/// A file of the allocation's pool, and the allocation's handle in it. Throws unless the pool was
/// made to have a file.
std::pair<int, IpcHandle> export_from_pool(void* base);
using PoolHandle = void*;
/// Each import of one pool gives the same handle, and needs a close_pool() of its own.
PoolHandle import_pool(int file);
/// Works only once all the pool's imported allocations have been freed.
void close_pool(PoolHandle pool) noexcept;
/// Each import of one allocation gives the same address, and the first free_import() ends them all.
std::byte* import_from_pool(PoolHandle pool, const IpcHandle& allocation);
/// Does not wait for a kernel that uses the memory.
void free_import(std::byte* base) noexcept;
/// Waits for all work on the current GPU.
void wait_for_gpu() noexcept;

/// Packets cannot wait, so every stream goes ahead of an application's default ones.
enum class Priority { highest, high };
GPUWIRE_TOOLS_API CudaStream create_stream(Priority priority);
GPUWIRE_TOOLS_API void destroy_stream(CudaStream stream) noexcept;
GPUWIRE_TOOLS_API EventHandle create_event();
GPUWIRE_TOOLS_API void destroy_event(EventHandle event) noexcept;
GPUWIRE_TOOLS_API void record(EventHandle event, CudaStream stream);
GPUWIRE_TOOLS_API bool is_done(EventHandle event);
/// Whether all the work that has been queued on the stream has finished.
bool is_idle(CudaStream stream);
GPUWIRE_TOOLS_API void make_wait(CudaStream stream, EventHandle event);

GPUWIRE_TOOLS_API void copy(void* to, const void* from, std::size_t bytes, CudaStream stream);
GPUWIRE_TOOLS_API void copy_rows(void* to, std::size_t to_pitch, const void* from,
                                 std::size_t from_pitch, std::size_t width, std::size_t rows,
                                 CudaStream stream);
/// By the copy engines, in no particular order.
void copy_all(std::span<const CopySpan> spans, CudaStream stream);
/// Stores to pinned memory after the stream's earlier work. It needs no multiprocessor.
void write_word(std::uint32_t* word, std::uint32_t value, CudaStream stream);
void clear(void* memory, std::size_t bytes, CudaStream stream);
/// Throws if the last kernel launch of this thread failed.
void check_launch();

}  // namespace gpuwire::detail::cuda
