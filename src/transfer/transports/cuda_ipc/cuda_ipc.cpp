#include "transfer/transports/cuda_ipc/cuda_ipc.h"

#include "memory/gpu.h"
#include "transfer/connection.h"
#include "transfer/gpu_copy.h"
#include "transfer/transports/cuda_ipc/pool_allocation.h"
#include "transfer/transports/cuda_ipc/segments.h"
#include "transfer/transports/cuda_ipc/shared_buffer.h"
#include "transfer/transports/same_host.h"

namespace gpuwire::detail {
namespace {

/// What an initiator may ask next, if the target's GPU memory has no IPC handle.
enum class IpcFallback : std::uint8_t { segments, shared_buffer, pool };

/// What the target says of its region, and what follows from that here.
struct IpcGrant {
  IpcGrant(const SessionSetup& opening, Reader fields) : where(MemoryLocation::read(fields)) {
    const Region& local = *opening.local;
    if (opening.remote.on_gpu()) {
      remote_gpu = cuda::find_device(std::string(fields.text()));
      refusal = fields.text();
      if (!refusal.empty()) {
        fallback = fields.get<IpcFallback>();
      } else {
        handle = fields.get<cuda::IpcHandle>();
        offset = fields.get<std::uint64_t>();
      }
    }
    if (local.on_gpu()) {
      gpu = local.gpu;
    } else if (remote_gpu) {
      gpu = *remote_gpu;
    } else {
      decline("the peer's GPU is not visible to this process");
    }
    other_memory = local.kind == MemoryKind::host              ? OtherMemory::pageable
                   : local.on_gpu() && opening.remote.on_gpu() ? OtherMemory::device
                                                               : OtherMemory::pinned;
  }

  MemoryLocation where;
  std::optional<int> remote_gpu;
  std::string refusal;                  ///< Why there is no handle.
  std::optional<IpcFallback> fallback;  ///< The way to try before a shared buffer.
  /// It stands for the whole allocation, in which the region starts at `offset`.
  cuda::IpcHandle handle{};
  std::uint64_t offset = 0;
  int gpu = 0;  ///< The one that copies.
  OtherMemory other_memory{};
};

Message ask_fallback(const SessionSetup& opening, IpcFallback fallback,
                     std::span<const std::byte> question = {}) {
  return opening.ask(pack(fallback, question));
}

class IpcRoute : public Route {
 public:
  IpcRoute(Resources& resources, const SessionSetup& opening, const IpcGrant& grant)
      : completion_flags_(resources.completion_flags),
        local_(opening.local->data),
        remote_(grant.where.pointer()) {
    const MemoryLocation& where = grant.where;
    gpu = grant.gpu;
    is_on_own_gpu = grant.remote_gpu == gpu;
    other_memory = grant.other_memory;
    method = other_memory == OtherMemory::pageable
                 ? "one cudaMemcpyAsync for each piece, since the local memory is not pinned"
                 : "one kernel for a request's pieces, and the copy engines for long ones";
    const GpuScope scope(gpu);
    const auto ask = [&](std::span<const std::byte> question) {
      return ask_fallback(opening, *grant.fallback, question);
    };

    if (opening.remote.on_gpu() && where.is_this_process()) {
      if (!is_on_own_gpu) cuda::enable_peer_access(opening.remote.gpu);
      if (!is_on_own_gpu && !cuda::can_access(remote_))
        decline("the other GPU's memory is from a pool or mapping that gives this GPU no access");
    } else if (grant.fallback == IpcFallback::pool) {
      remote_ = pool_allocation_.emplace(grant.gpu, ask).data();
      method += ", with the peer's pool mapped by its handle";
    } else if (grant.fallback == IpcFallback::segments) {
      remote_ =
          segments_.emplace(grant.gpu, opening.remote, !opening.is_remote_read_only, ask).data();
      method += ", with the peer's segments mapped by their handles";
    } else if (opening.remote.on_gpu()) {
      if (!grant.refusal.empty()) decline("on the peer, " + grant.refusal);
      allocation_ = own_on_current_gpu(cuda::open_ipc(grant.handle), cuda::close_ipc);
      remote_ = static_cast<std::byte*>(allocation_.get()) + grant.offset;
    } else if (where.is_mappable()) {
      remote_ = mapping_.emplace(where.file, where.offset, opening.remote.size, gpu).data();
    } else if (!where.is_this_process() || opening.remote.kind != MemoryKind::host_pinned) {
      decline("the peer's host memory is not from allocate(), so no GPU here can map it");
    }
    mapped = remote_;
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
      const GpuScope scope(route_.gpu);
      copy_.add(work_.pieces, route_.local_, route_.remote_, work_.is_write);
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
  GpuResource allocation_;
  std::optional<MappedSegments> segments_;
  std::optional<MappedPoolAllocation> pool_allocation_;
  std::optional<SharedMemory> mapping_;
  std::optional<GpuStream> stream_;
};

class CudaIpc : public Transport {
 public:
  explicit CudaIpc(Resources& resources)
      : resources_(resources), shared_buffers_(make_shared_buffer_target(resources)) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (!opening.local->on_gpu() && !opening.remote.on_gpu()) decline("neither side is GPU memory");
    const Message granted = opening.ask({});
    const IpcGrant grant(opening, Reader(granted));
    try {
      return std::make_unique<IpcRoute>(resources_, opening, grant);
    } catch (const Error& error) {
      if (!grant.fallback || grant.where.is_this_process()) throw;
      opening.connection->check();
      ask_fallback(opening, IpcFallback::shared_buffer);
      auto route = open_shared_buffer_route(resources_, opening, grant.gpu, grant.other_memory);
      route->method =
          std::string("through a shared buffer on the peer's GPU, since ") + error.what();
      return route;
    }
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
      return pack(where, bus, std::string_view(error.what()),
                  cuda::is_from_pool(region->data) ? IpcFallback::pool : IpcFallback::segments);
    }
  }

  Message serve(const SetupMessage& setup_message) override {
    const Region& region = *setup_message.region;
    if (!region.on_gpu()) Reader::refuse();
    Reader fields(setup_message.details);
    const auto fallback = fields.get<IpcFallback>();
    if (fallback == IpcFallback::shared_buffer) return shared_buffers_->grant(setup_message);
    cuda::set_device(region.gpu);
    if (fallback == IpcFallback::pool)
      return export_pool_allocation(region, Reader(fields.bytes()));
    if (fallback != IpcFallback::segments) Reader::refuse();
    return export_segments(region, Reader(fields.bytes()));
  }

  void adopt(FileDescriptor socket, const SetupMessage& setup_message) override {
    shared_buffers_->adopt(std::move(socket), setup_message);
  }
  void revoke(const Region& region) override { shared_buffers_->revoke(region); }
  void forget(std::uint64_t initiator) override { shared_buffers_->forget(initiator); }

 private:
  Resources& resources_;
  const std::unique_ptr<Transport> shared_buffers_;
};

}  // namespace

std::unique_ptr<Transport> make_cuda_ipc(Resources& resources) {
  return std::make_unique<CudaIpc>(resources);
}

}  // namespace gpuwire::detail
