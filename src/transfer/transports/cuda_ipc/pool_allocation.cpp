#include "transfer/transports/cuda_ipc/pool_allocation.h"

#include "base/diagnostics.h"
#include "memory/gpu.h"
#include "transfer/transports/cuda_ipc/file_mailbox.h"

namespace gpuwire::detail {

MappedPoolAllocation::MappedPoolAllocation(int gpu, const SessionSetup::Ask& ask) : gpu_(gpu) {
  FileMailbox mailbox;
  const Message answer = ask(pack(mailbox.address));
  Reader fields(answer);
  const auto allocation = fields.get<cuda::IpcHandle>();
  region_offset_ = fields.get<std::uint64_t>();
  const GpuScope scope(gpu_);
  imported_ = cuda::import_from_pool(mailbox.receive(1).front().get(), allocation);
}

MappedPoolAllocation::~MappedPoolAllocation() {
  Diagnostics ignored;  // A GPU that has failed maps nothing.
  ignored.guard([this] {
    const GpuScope scope(gpu_);
    cuda::close_pool_import(imported_);
  });
}

Message export_pool_allocation(const Region& region, Reader question) {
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
