#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <memory>

#include "base/text.h"
#include "gpuwire/error.h"
#include "memory/cuda.h"

namespace gpuwire::detail::cuda {
namespace {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the next launch would be blamed.
  throw Error(Layer::system,
              fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status)),
              "Check the GPU with nvidia-smi, and that this build targets its architecture.");
}

/// For a failure that nothing can be done about. The next launch must not be blamed for it.
void ignore(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
}

cudaStream_t native(CudaStream stream) {
  return static_cast<cudaStream_t>(stream);
}

cudaEvent_t native_event(EventHandle event) {
  return static_cast<cudaEvent_t>(event);
}

/// Null unless the process has loaded the driver, which then stays.
template <class Function>
Function* find_in_driver(const char* name) {
  const std::unique_ptr<void, int (*)(void*)> driver(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD),
                                                     dlclose);
  return driver ? reinterpret_cast<Function*>(dlsym(driver.get(), name)) : nullptr;
}

template <class Function, class... Arguments>
CUresult call_driver(const char* name, Arguments... arguments) noexcept {
  Function* const function = find_in_driver<Function>(name);
  return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
}

void check(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = "unknown error";
  call_driver<decltype(cuGetErrorString)>("cuGetErrorString", status, &cause);
  throw Error(Layer::system, fmt::format("CUDA could not {}: {}", action, cause),
              "Check the GPU and its driver with nvidia-smi.");
}

CUdeviceptr address_of(const void* memory) {
  return reinterpret_cast<CUdeviceptr>(memory);
}

std::byte* pointer_to(CUdeviceptr address) {
  return std::bit_cast<std::byte*>(address);
}

/// Null for memory that is not from cudaMallocAsync.
cudaMemPool_t pool_of(const void* memory) {
  CUmemoryPool pool = nullptr;
  call_driver<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute", static_cast<void*>(&pool),
                                               CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                               address_of(memory));
  return pool;
}

/// Reads the result of a query about an event or a stream.
bool has_finished(cudaError_t status) {
  if (status == cudaErrorNotReady) return false;
  check(status, "finish its work");
  return true;
}

}  // namespace

bool built() {
  return true;
}

int device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::string absence_reason() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) return "no NVIDIA driver";
  int count = 0;
  return cudaGetErrorString(cudaGetDeviceCount(&count));
}

DeviceInfo device_info(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  DeviceInfo info{.name = properties.name,
                  .pci_address = fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID,
                                             properties.pciBusID, properties.pciDeviceID)};
  check(cudaRuntimeGetVersion(&info.runtime_version), "read its version");
  return info;
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  return device;
}

void set_device(int device) {
  check(cudaSetDevice(device), "select the GPU");
}

void* current_context() {
  static const auto get = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get != nullptr) get(&context);
  return context;
}

void restore_context(void* context) noexcept {
  static const auto set = find_in_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set != nullptr) set(static_cast<CUcontext>(context));
}

bool orders_nic_writes(int device) {
  int ordering = 0;
  check(cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, device),
        "describe the GPU");
  return ordering >= cudaGPUDirectRDMAWritesOrderingOwner;
}

void flush_nic_writes() {
  const cudaError_t status = cudaDeviceFlushGPUDirectRDMAWrites(
      cudaFlushGPUDirectRDMAWritesTargetCurrentDevice, cudaFlushGPUDirectRDMAWritesToOwner);
  // Where there is no such call, only the launch of a kernel orders the writes.
  status == cudaErrorNotSupported ? ignore(status) : check(status, "flush a NIC's writes");
}

int count_multiprocessors(int device) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), "describe the GPU");
  return count;
}

std::optional<int> find_device(const std::string& pci_address) {
  int device = 0;
  if (cudaDeviceGetByPCIBusId(&device, pci_address.c_str()) == cudaSuccess) return device;
  cudaGetLastError();
  return std::nullopt;
}

void enable_peer_access(int device) {
  const cudaError_t status = cudaDeviceEnablePeerAccess(device, 0);
  if (status != cudaErrorPeerAccessAlreadyEnabled) check(status, "reach the other GPU");
  cudaGetLastError();
}

bool can_access(const void* memory) {
  const auto get = find_in_driver<decltype(cuPointerGetAttribute)>("cuPointerGetAttribute");
  std::uint64_t flags = 0;
  return get != nullptr &&
         get(&flags, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, address_of(memory)) == CUDA_SUCCESS &&
         flags == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
}

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocate memory");
  return memory;
}

void free(void* memory) noexcept {
  ignore(cudaFree(memory));
}

void pin(void* memory, std::size_t bytes) {
  check(cudaHostRegister(memory, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
        "pin host memory");
  void* mapped = nullptr;
  if (cudaHostGetDevicePointer(&mapped, memory, 0) != cudaSuccess || mapped != memory) {
    unpin(memory);
    throw Error(Layer::device, "this GPU cannot use pinned memory at its host address",
                "Use host regions and reorder_type: cpu.");
  }
}

void unpin(void* memory) noexcept {
  ignore(cudaHostUnregister(memory));
}

void* map_registers(void* registers, std::size_t bytes) {
  void* mapped = nullptr;
  if (cudaHostRegister(registers, bytes, cudaHostRegisterMapped | cudaHostRegisterIoMemory) ==
          cudaSuccess &&
      cudaHostGetDevicePointer(&mapped, registers, 0) != cudaSuccess) {
    unpin(registers);
  }
  cudaGetLastError();
  return mapped;
}

std::optional<Allocation> find_allocation(const void* memory) {
  // The runtime cannot tell an allocation's extent, and would start CUDA.
  static std::atomic<decltype(cuPointerGetAttributes)*> found_query{nullptr};
  if (found_query == nullptr)
    found_query = find_in_driver<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  const auto query = found_query.load();
  unsigned type = 0;
  unsigned managed = 0;
  Allocation found{};
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, 5> values{&type, &managed, &found.device, &found.base, &found.bytes};
  if (query == nullptr ||
      query(names.size(), names.data(), values.data(), address_of(memory)) != CUDA_SUCCESS ||
      type == 0) {
    return std::nullopt;
  }
  found.kind = type == CU_MEMORYTYPE_HOST ? MemoryKind::host_pinned : MemoryKind::device;
  found.managed = managed != 0;
  return found;
}

bool try_to_sync_memory_operations(void* memory) {
  const unsigned on = 1;
  return call_driver<decltype(cuPointerSetAttribute)>("cuPointerSetAttribute", &on,
                                                      CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                                      address_of(memory)) == CUDA_SUCCESS;
}

void sync_memory_operations_of_context() {
#if CUDA_VERSION >= 12010
  unsigned flags = 0;
  if (call_driver<decltype(cuCtxGetFlags)>("cuCtxGetFlags", &flags) == CUDA_SUCCESS)
    call_driver<decltype(cuCtxSetFlags)>("cuCtxSetFlags", flags | CU_CTX_SYNC_MEMOPS);
#endif
}

int export_dmabuf(void* memory, std::size_t bytes) {
  const auto get =
      find_in_driver<decltype(cuMemGetHandleForAddressRange)>("cuMemGetHandleForAddressRange");
  int file = -1;
  return get != nullptr && get(&file, address_of(memory), bytes,
                               CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) == CUDA_SUCCESS
             ? file
             : -1;
}

IpcHandle export_ipc(void* base) {
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, base), "share memory that is not from cudaMalloc");
  return std::bit_cast<IpcHandle>(handle);
}

void* open_ipc(const IpcHandle& handle) {
  void* base = nullptr;
  check(cudaIpcOpenMemHandle(&base, std::bit_cast<cudaIpcMemHandle_t>(handle),
                             cudaIpcMemLazyEnablePeerAccess),
        "map the peer's memory");
  return base;
}

void close_ipc(void* base) noexcept {
  ignore(cudaIpcCloseMemHandle(base));
}

Segment find_segment(const void* memory) {
  CUdeviceptr base = 0;
  std::size_t bytes = 0;
  check(call_driver<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange_v2", &base, &bytes,
                                                    address_of(memory)),
        "find the memory's mapping");
  return {pointer_to(base), bytes};
}

int export_segment(Segment segment) {
  CUmemGenericAllocationHandle handle = 0;
  check(call_driver<decltype(cuMemRetainAllocationHandle)>("cuMemRetainAllocationHandle", &handle,
                                                           segment.data()),
        "find a handle for memory that is not from cuMemCreate");
  int file = -1;
  const CUresult status = call_driver<decltype(cuMemExportToShareableHandle)>(
      "cuMemExportToShareableHandle", &file, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0U);
  call_driver<decltype(cuMemRelease)>("cuMemRelease", handle);
  check(status, "export the memory as a file descriptor");
  return file;
}

std::byte* reserve_addresses(std::size_t bytes) {
  CUdeviceptr base = 0;
  check(call_driver<decltype(cuMemAddressReserve)>("cuMemAddressReserve", &base, bytes, 0U, 0U, 0U),
        "reserve addresses");
  return pointer_to(base);
}

void map_segment(Segment place, int file, bool is_writable) {
  CUmemAccessDesc access{};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = current_device();
  access.flags = is_writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
  const CUdeviceptr at = address_of(place.data());
  CUmemGenericAllocationHandle handle = 0;
  check(call_driver<decltype(cuMemImportFromShareableHandle)>(
            "cuMemImportFromShareableHandle", &handle, pointer_to(file),
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "import the peer's memory");
  CUresult status = call_driver<decltype(cuMemMap)>("cuMemMap", at, place.size(), 0U, handle, 0U);
  call_driver<decltype(cuMemRelease)>("cuMemRelease", handle);  // The mapping keeps it alive.
  check(status, "map the peer's memory");
  status = call_driver<decltype(cuMemSetAccess)>("cuMemSetAccess", at, place.size(), &access, 1U);
  if (status != CUDA_SUCCESS) call_driver<decltype(cuMemUnmap)>("cuMemUnmap", at, place.size());
  check(status, "reach the peer's memory");
}

void free_addresses(std::span<std::byte> reserved, std::span<const Segment> mapped) noexcept {
  // Unlike cudaFree, cuMemUnmap may not wait for a kernel that uses the memory.
  if (!mapped.empty()) wait_for_gpu();
  for (const Segment each : mapped)
    call_driver<decltype(cuMemUnmap)>("cuMemUnmap", address_of(each.data()), each.size());
  call_driver<decltype(cuMemAddressFree)>("cuMemAddressFree", address_of(reserved.data()),
                                          reserved.size());
}

bool is_from_pool(const void* memory) {
  return pool_of(memory) != nullptr;
}

std::pair<int, IpcHandle> export_from_pool(void* base) {
  int file = -1;
  check(cudaMemPoolExportToShareableHandle(&file, pool_of(base),
                                           cudaMemHandleTypePosixFileDescriptor, 0),
        "export the memory's pool as a file descriptor");
  cudaMemPoolPtrExportData allocation{};
  const cudaError_t status = cudaMemPoolExportPointer(&allocation, base);
  if (status != cudaSuccess) close(file);
  check(status, "export an allocation of a pool");
  return {file, std::bit_cast<IpcHandle>(allocation)};
}

PoolHandle import_pool(int file) {
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolImportFromShareableHandle(&pool, pointer_to(file),
                                             cudaMemHandleTypePosixFileDescriptor, 0),
        "import the peer's pool");
  return pool;
}

void close_pool(PoolHandle pool) noexcept {
  ignore(cudaMemPoolDestroy(static_cast<cudaMemPool_t>(pool)));
}

std::byte* import_from_pool(PoolHandle pool, const IpcHandle& allocation) {
  const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, current_device()},
                                 cudaMemAccessFlagsProtReadWrite};
  check(cudaMemPoolSetAccess(static_cast<cudaMemPool_t>(pool), &access, 1),
        "reach the peer's pool");
  auto handle = std::bit_cast<cudaMemPoolPtrExportData>(allocation);
  void* base = nullptr;
  check(cudaMemPoolImportPointer(&base, static_cast<cudaMemPool_t>(pool), &handle),
        "map an allocation of the peer's pool");
  return static_cast<std::byte*>(base);
}

void free_import(std::byte* base) noexcept {
  ignore(cudaFree(base));
}

void wait_for_gpu() noexcept {
  ignore(cudaDeviceSynchronize());
}

CudaStream create_stream(Priority priority) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read stream priorities");
  const int rank = priority == Priority::highest ? highest : highest + 1;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, rank), "create a stream");
  return stream;
}

void destroy_stream(CudaStream stream) noexcept {
  ignore(cudaStreamDestroy(native(stream)));
}

EventHandle create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return event;
}

void destroy_event(EventHandle event) noexcept {
  ignore(cudaEventDestroy(native_event(event)));
}

void record(EventHandle event, CudaStream stream) {
  check(cudaEventRecord(native_event(event), native(stream)), "record an event");
}

bool is_done(EventHandle event) {
  return has_finished(cudaEventQuery(native_event(event)));
}

bool is_idle(CudaStream stream) {
  return has_finished(cudaStreamQuery(native(stream)));
}

void make_wait(CudaStream stream, EventHandle event) {
  check(cudaStreamWaitEvent(native(stream), native_event(event), 0), "order two streams");
}

void copy(void* to, const void* from, std::size_t bytes, CudaStream stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "copy");
}

void copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
               std::size_t width, std::size_t rows, CudaStream stream) {
  check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, cudaMemcpyDefault,
                          native(stream)),
        "copy");
}

void copy_all(std::span<const CopySpan> spans, CudaStream stream) {
#if CUDART_VERSION >= 13000
  constexpr std::size_t kAtOnce = 256;
  // The default stream takes no batch.
  while (spans.size() > 2 && stream != nullptr && stream != cudaStreamLegacy) {
    const std::size_t count = std::min(spans.size(), kAtOnce);
    std::array<void*, kAtOnce> to{};
    std::array<const void*, kAtOnce> from{};
    std::array<std::size_t, kAtOnce> sizes{};
    for (std::size_t i = 0; i < count; ++i)
      std::tie(to[i], from[i], sizes[i]) = std::tuple(spans[i].to, spans[i].from, spans[i].bytes);
    cudaMemcpyAttributes how{.srcAccessOrder = cudaMemcpySrcAccessOrderStream,
                             .flags = cudaMemcpyFlagPreferOverlapWithCompute};
    std::size_t first = 0;
    check(cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), count, &how, &first, 1,
                               native(stream)),
          "copy");
    spans = spans.subspan(count);
  }
#endif
  for (const CopySpan& span : spans) copy(span.to, span.from, span.bytes, stream);
}

void write_word(std::uint32_t* word, std::uint32_t value, CudaStream stream) {
  static const auto write =
      find_in_driver<decltype(cuStreamWriteValue32)>("cuStreamWriteValue32_v2");
  check(write != nullptr ? write(native(stream), address_of(word), value, 0) : CUDA_ERROR_NOT_FOUND,
        "mark the end of a copy");
}

void clear(void* memory, std::size_t bytes, CudaStream stream) {
  check(cudaMemsetAsync(memory, 0, bytes, native(stream)), "clear memory");
}

void check_launch() {
  check(cudaGetLastError(), "launch a kernel");
}

}  // namespace gpuwire::detail::cuda
