#include "transfer/transports/cuda_ipc/cuda_ipc.h"

#include <fmt/core.h>

#include "transfer/connection.h"
#include "transfer/transports/cuda_ipc/ipc_request.h"
#include "transfer/transports/cuda_ipc/pool_allocation.h"
#include "transfer/transports/cuda_ipc/segments.h"
#include "transfer/transports/same_host.h"

namespace gpuwire::detail {
namespace {

/// What an initiator may ask next, if the target's GPU memory has no IPC handle.
enum class IpcFallback : std::uint8_t { segments, pool };

/// What the target says of its region, and what follows from that here.
struct IpcGrant {
  IpcGrant(const SessionSetup& opening, MessageReader fields)
      : where(MemoryLocation::read(fields)) {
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
  }

  MemoryLocation where;
  std::optional<int> remote_gpu;
  std::string refusal;                  ///< Why there is no handle.
  std::optional<IpcFallback> fallback;  ///< The way to try before a shared buffer.
  /// It stands for the whole allocation, in which the region starts at `offset`.
  cuda::IpcHandle handle{};
  std::uint64_t offset = 0;
  int gpu = 0;  ///< The one that copies.
};

class IpcRoute final : public Route {
 public:
  IpcRoute(Resources& resources, IpcStreams& streams, const SessionSetup& opening,
           const IpcGrant& grant)
      : resources_(resources),
        streams_(streams),
        other_memory_(other_memory_between(*opening.local, opening.remote)) {
    const MemoryLocation& where = grant.where;
    gpu = grant.gpu;
    is_on_own_gpu = grant.remote_gpu == gpu;
    carrier =
        carrier_named(fmt::format("cuda-ipc {} {}", grant.gpu, static_cast<int>(other_memory_)));
    copies_indices_at_start = other_memory_ != OtherMemory::pageable;
    mapped = where.pointer();
    method = other_memory_ == OtherMemory::pageable
                 ? "one cudaMemcpyAsync for each piece, since the local memory is not pinned"
                 : "one kernel for a request's pieces, and the copy engines for long ones";
    const GpuScope scope(gpu);
    const auto ask = [&](std::span<const std::byte> question) {
      return opening.ask(pack(*grant.fallback, question));
    };

    if (opening.remote.on_gpu() && where.is_this_process()) {
      if (!is_on_own_gpu) cuda::enable_peer_access(opening.remote.gpu);
      if (!is_on_own_gpu && !cuda::can_access(mapped))
        decline("the other GPU's memory is from a pool or mapping that gives this GPU no access");
    } else if (grant.fallback == IpcFallback::pool) {
      mapped = pool_allocation_.emplace(grant.gpu, ask).data();
      method += ", with the peer's pool mapped by its handle";
    } else if (grant.fallback == IpcFallback::segments) {
      mapped =
          segments_.emplace(grant.gpu, opening.remote, !opening.is_remote_read_only, ask).data();
      method += ", with the peer's segments mapped by their handles";
    } else if (opening.remote.on_gpu()) {
      if (!grant.refusal.empty()) decline("on the peer, " + grant.refusal);
      allocation_ = own_on_current_gpu(cuda::open_ipc(grant.handle), cuda::close_ipc);
      mapped = static_cast<std::byte*>(allocation_.get()) + grant.offset;
    } else if (where.is_mappable()) {
      mapped = mapping_.emplace(where.file, where.offset, opening.remote.size, gpu).data();
    } else if (!where.is_this_process() || opening.remote.kind != MemoryKind::host_pinned) {
      decline("the peer's host memory is not from allocate(), so no GPU here can map it");
    }
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work) override {
    return make_ipc_request(resources_, work, *gpu, other_memory_, streams_.next(*gpu));
  }

 private:
  Resources& resources_;
  IpcStreams& streams_;
  const OtherMemory other_memory_;
  GpuResource allocation_;
  std::optional<MappedSegments> segments_;
  std::optional<MappedPoolAllocation> pool_allocation_;
  std::optional<SharedMemory> mapping_;
};

class CudaIpc : public Transport {
 public:
  explicit CudaIpc(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (!opening.local->on_gpu() && !opening.remote.on_gpu()) decline("neither side is GPU memory");
    const Message granted = opening.ask({});
    const IpcGrant grant(opening, MessageReader(granted));
    try {
      return std::make_unique<IpcRoute>(resources_, streams_, opening, grant);
    } catch (const Error& error) {
      if (!grant.fallback || grant.where.is_this_process()) throw;
      opening.connection->check();
      return std::make_unique<PackedRoute>(
          Packing{.maps_buffer = true, .is_remote_on_gpu = true},
          std::string("through a shared buffer on the peer's GPU, since ") + error.what());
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
    if (!region.on_gpu()) MessageReader::refuse();
    MessageReader fields(setup_message.details);
    const auto fallback = fields.get<IpcFallback>();
    cuda::set_device(region.gpu);
    if (fallback == IpcFallback::pool)
      return export_pool_allocation(region, MessageReader(fields.bytes()));
    if (fallback != IpcFallback::segments) MessageReader::refuse();
    return export_segments(region, MessageReader(fields.bytes()));
  }

 private:
  Resources& resources_;
  IpcStreams streams_{resources_};
};

}  // namespace

std::unique_ptr<Transport> make_cuda_ipc(Resources& resources) {
  return std::make_unique<CudaIpc>(resources);
}

}  // namespace gpuwire::detail
