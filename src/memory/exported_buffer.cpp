#include "memory/exported_buffer.h"

#include "memory/gpu.h"

namespace gpuwire::detail {

ExportedBuffer::ExportedBuffer(const Buffer& buffer, const Placement& placement)
    : bytes(buffer.size()) {
  if (buffer.shared() != nullptr) file = buffer.shared()->name();
  if (placement.kind != MemoryKind::device || bytes == 0) return;
  const GpuScope scope(placement.affinity);
  handle = cuda::export_ipc(buffer.data());
  cuda::device_info(placement.affinity)
      .pci_address.copy(gpu_address.data(), gpu_address.size() - 1);
}

ImportedBuffer::ImportedBuffer(const ExportedBuffer& exported) {
  if (exported.bytes == 0) return;
  if (exported.gpu_address[0] == '\0') {
    data_ = on_host_.emplace(exported.file, 0, exported.bytes, std::nullopt).data();
    on_host_->forbid_writes();
    return;
  }
  require_gpu(0, "memory that another process shares");
  gpu_ = cuda::find_device(exported.gpu_address.data());
  if (!gpu_) {
    throw Error(Layer::device,
                std::string("this process cannot see the GPU at ") + exported.gpu_address.data(),
                "Check CUDA_VISIBLE_DEVICES.");
  }
  const GpuScope scope(gpu_);
  on_gpu_ = own_on_current_gpu(cuda::open_ipc(exported.handle), cuda::close_ipc);
  data_ = static_cast<std::byte*>(on_gpu_.get());
}

}  // namespace gpuwire::detail
