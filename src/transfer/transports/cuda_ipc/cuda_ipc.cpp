#include "transfer/transports/cuda_ipc/cuda_ipc.h"

#include "memory/gpu.h"
#include "transfer/gpu_copy.h"
#include "transfer/transports/same_host.h"

namespace gpuwire::detail {
namespace {

class IpcRoute : public Route {
 public:
  IpcRoute(Resources& resources, const SessionSetup& opening, Reader grant)
      : completion_flags_(resources.completion_flags), local_(opening.local->data) {
    const Region& local = *opening.local;
    const MemoryLocation where = MemoryLocation::read(grant);
    remote_ = where.pointer();
    gpu = local.gpu;
    std::optional<int> remote_gpu;
    if (opening.remote.on_gpu()) remote_gpu = cuda::find_device(std::string(grant.text()));
    if (!local.on_gpu()) {
      if (!remote_gpu) decline("the peer's GPU is not visible to this process");
      gpu = remote_gpu;
    }
    const GpuScope scope(gpu);

    if (opening.remote.on_gpu() && where.is_this_process()) {
      if (remote_gpu != gpu) cuda::enable_peer_access(opening.remote.gpu);
      if (remote_gpu != gpu && !cuda::can_access(remote_))
        decline("the other GPU's memory is from a pool or mapping that gives this GPU no access");
    } else if (opening.remote.on_gpu()) {
      const auto refusal = grant.text();
      if (!refusal.empty()) decline("on the peer, " + std::string(refusal));
      // The handle stands for the whole allocation, wherever in it the registration starts.
      allocation_.reset(cuda::open_ipc(grant.get<cuda::IpcHandle>()));
      remote_ = static_cast<std::byte*>(allocation_.get()) + grant.get<std::uint64_t>();
    } else if (where.is_mappable()) {
      remote_ = mapping_.emplace(where.file, where.offset, opening.remote.size, gpu).data();
    } else if (!where.is_this_process() || opening.remote.kind != MemoryKind::host_pinned) {
      decline("the peer's host memory is not from allocate(), so no GPU here can map it");
    }

    other_memory = local.kind == MemoryKind::host              ? OtherMemory::pageable
                   : local.on_gpu() && opening.remote.on_gpu() ? OtherMemory::device
                                                               : OtherMemory::pinned;
    method = other_memory == OtherMemory::pageable
                 ? "one cudaMemcpyAsync for each piece, since the local memory is not pinned"
                 : "one kernel for a request's pieces, and the copy engines for long ones";
    mapped = remote_;
    is_on_own_gpu = remote_gpu == gpu;
    stream_.emplace();
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                 std::size_t max_pieces) override {
    return std::make_unique<IpcRequest>(*this, work, max_pieces);
  }

 private:
  class IpcRequest : public TransportRequest {
   public:
    IpcRequest(IpcRoute& route, RequestData& work, std::size_t max_pieces)
        : route_(route),
          work_(work),
          copy_(route.completion_flags_, *route.gpu, route.other_memory, max_pieces) {}

    void start() override {
      copy_.discard();
      for (const Piece& piece : work_.pieces) {
        std::byte* const local = route_.local_ + piece.local_offset;
        std::byte* const remote = route_.remote_ + piece.remote_offset;
        copy_.add({work_.is_write ? remote : local, work_.is_write ? local : remote, piece.bytes});
      }
      const GpuScope scope(route_.gpu);
      copy_.launch(work_.stream.value_or(route_.stream_->get()),
                   signal_in(route_.remote_, work_.signal));
      work_.complete_with(copy_.completion());
    }

   private:
    IpcRoute& route_;
    RequestData& work_;
    GpuCopy copy_;
  };

  CompletionFlagPool& completion_flags_;
  std::byte* local_;
  std::byte* remote_;
  std::unique_ptr<void, void (*)(void*)> allocation_{nullptr, cuda::close_ipc};
  std::optional<SharedMemory> mapping_;
  std::optional<GpuStream> stream_;
};

class CudaIpc : public Transport {
 public:
  explicit CudaIpc(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (!opening.local->on_gpu() && !opening.remote.on_gpu()) decline("neither side is GPU memory");
    const Message grant = opening.ask({});
    return std::make_unique<IpcRoute>(resources_, opening, Reader(grant));
  }

  Message grant(const SetupMessage& setup_message) override {
    const std::shared_ptr<const Region>& region = setup_message.region;
    const MemoryLocation where = MemoryLocation::of(*region, resources_);
    if (!region->on_gpu()) return pack(where);
    cuda::set_device(region->gpu);
    const std::string bus = cuda::device_info(region->gpu).pci_address;
    try {
      const auto allocation = cuda::find_allocation(region->data);
      if (!allocation) decline("the memory has been freed");
      return pack(where, bus, std::string_view(), cuda::export_ipc(allocation->base),
                  static_cast<std::uint64_t>(region->data - allocation->base));
    } catch (const Error& error) {
      // A session within this process needs no handle.
      return pack(where, bus, std::string_view(error.what()));
    }
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<Transport> make_cuda_ipc(Resources& resources) {
  return std::make_unique<CudaIpc>(resources);
}

}  // namespace gpuwire::detail
