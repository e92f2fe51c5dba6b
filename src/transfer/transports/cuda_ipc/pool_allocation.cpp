#include "transfer/transports/cuda_ipc/pool_allocation.h"

#include <map>
#include <mutex>

#include "base/diagnostics.h"
#include "memory/gpu.h"
#include "transfer/transports/cuda_ipc/file_mailbox.h"

namespace gpuwire::detail {
namespace {

/// What this process has imported. Sessions of any engine may share an allocation, and CUDA does
/// not count its users.
class PoolImports {
 public:
  std::pair<cuda::PoolHandle, std::byte*> add(int file, const cuda::IpcHandle& allocation) {
    const std::scoped_lock lock(mutex_);
    const cuda::PoolHandle handle = cuda::import_pool(file);
    Pool& pool = pools_[handle];
    ++pool.imports;
    try {
      std::byte* const base = cuda::import_from_pool(handle, allocation);
      ++pool.users[base];
      return {handle, base};
    } catch (const Error&) {
      close_if_unused(handle);
      throw;
    }
  }

  void remove(cuda::PoolHandle handle, std::byte* base) {
    const std::scoped_lock lock(mutex_);
    auto& users = pools_.at(handle).users;
    if (--users.at(base) != 0) return;
    users.erase(base);
    cuda::free_import(base);
    close_if_unused(handle);
  }

 private:
  struct Pool {
    std::uint64_t imports = 0;
    std::map<std::byte*, std::uint64_t> users;  ///< Of each allocation.
  };

  /// CUDA closes a pool only when no allocation is mapped, so all its imports are closed together.
  void close_if_unused(cuda::PoolHandle handle) {
    const Pool& pool = pools_.at(handle);
    if (!pool.users.empty()) return;
    for (std::uint64_t i = 0; i < pool.imports; ++i) cuda::close_pool(handle);
    pools_.erase(handle);
  }

  std::mutex mutex_;
  std::map<cuda::PoolHandle, Pool> pools_;
};

PoolImports& pool_imports() {
  // Never destroyed, since an engine that is a static object may still need it at exit.
  static auto* const only = new PoolImports;
  return *only;
}

}  // namespace

MappedPoolAllocation::MappedPoolAllocation(int gpu, const SessionSetup::Ask& ask) : gpu_(gpu) {
  FileMailbox mailbox;
  const Message answer = ask(pack(mailbox.address));
  MessageReader fields(answer);
  const auto allocation = fields.get<cuda::IpcHandle>();
  region_offset_ = fields.get<std::uint64_t>();
  const GpuScope scope(gpu_);
  std::tie(pool_, base_) = pool_imports().add(mailbox.receive(1).front().get(), allocation);
}

MappedPoolAllocation::~MappedPoolAllocation() {
  Diagnostics ignored;  // A GPU that has failed maps nothing.
  ignored.guard([this] {
    const GpuScope scope(gpu_);
    cuda::wait_for_gpu();
    pool_imports().remove(pool_, base_);
  });
}

Message export_pool_allocation(const Region& region, MessageReader question) {
  const auto mailbox = question.get<FileMailbox::Address>();
  const std::span<std::byte> whole = cuda::find_segment(region.data);
  std::byte* const base = whole.data();
  if (!fits(region.data - base, region.size, whole.size()))
    decline("the memory lies in several allocations of a pool");
  const auto [file, allocation] = cuda::export_from_pool(base);
  const FileDescriptor pool(file);
  FileMailbox::send(mailbox, {&pool, 1});
  return pack(allocation, static_cast<std::uint64_t>(region.data - base));
}

}  // namespace gpuwire::detail
