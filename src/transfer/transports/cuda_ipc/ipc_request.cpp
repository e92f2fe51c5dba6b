#include "transfer/transports/cuda_ipc/ipc_request.h"

#include <bit>

namespace gpuwire::detail {
namespace {

class IpcRequest final : public TransportRequest, EventLoop::Job {
 public:
  IpcRequest(Resources& resources, RequestData& work, int gpu, OtherMemory other_memory,
             CudaStream stream)
      : resources_(resources),
        work_(work),
        gpu_(gpu),
        other_memory_(other_memory),
        stream_(stream) {}

  bool has_room() const override { return copy_ && copy_->room().holds(count_room()); }
  void make_room() override { grow(count_room()); }
  void reserve(std::size_t pieces) override { grow(GpuCopy::Room::for_pieces(pieces)); }

  void start() override {
    // A copy of pageable memory holds up its thread.
    if (other_memory_ == OtherMemory::pageable && !work_.may_block && !work_.stream)
      return resources_.workers.next().post(*this);
    launch();
  }

 private:
  GpuCopy::Way way() const {
    std::uint64_t pieces = 0;
    for (const Group& group : work_.groups) pieces += group.count;
    return {other_memory_, work_.is_write, pieces <= GpuCopy::kFewPieces};
  }

  GpuCopy::Room count_room() const {
    const GpuCopy::Way chosen = way();
    GpuCopy::Room room;
    for (const Group& group : work_.groups)
      GpuCopy::count(group, group.pair->route->mapped, chosen, room);
    return room;
  }

  /// With some to spare, so that requests which grow slowly seldom allocate.
  void grow(const GpuCopy::Room& needed) {
    const GpuCopy::Room old = copy_ ? copy_->room() : GpuCopy::Room{};
    const auto enough = [](std::size_t wanted, std::size_t had) {
      return wanted <= had ? had : std::bit_ceil(wanted);
    };
    const GpuScope scope(gpu_);
    copy_.emplace(resources_.completion_flags, gpu_,
                  GpuCopy::Room{enough(needed.spans, old.spans), enough(needed.groups, old.groups),
                                enough(needed.indices, old.indices)});
  }

  void launch() {
    const GpuScope scope(gpu_);
    const GpuCopy::Way chosen = way();
    for (const Group& group : work_.groups) copy_->add(group, group.pair->route->mapped, chosen);
    copy_->launch(
        work_.stream.value_or(stream_),
        work_.signal ? signal_in(work_.signal_pair->route->mapped, work_.signal) : SignalStore{});
    work_.complete_with(copy_->completion());
  }

  void run() override {
    if (work_.is_cancelled()) return work_.complete(TransferStatus::cancelled);
    try {
      launch();
    } catch (const Error&) {
      work_.complete(TransferStatus::failed);
    }
  }

  Resources& resources_;
  RequestData& work_;
  const int gpu_;
  const OtherMemory other_memory_;
  CudaStream stream_;
  std::optional<GpuCopy> copy_;
};

}  // namespace

CudaStream IpcStreams::next(int gpu) {
  // A stream's copies run one after another, and CUDA has eight hardware queues by default.
  constexpr std::size_t kStreams = 8;
  if (const auto given = resources_.stream_for(gpu)) return *given;
  const std::scoped_lock lock(mutex_);
  OfGpu& own = by_gpu_[gpu];
  const GpuScope scope(gpu);
  if (own.all.size() < kStreams) return own.all.emplace_back().get();
  return own.all[own.turn++ % kStreams].get();
}

std::unique_ptr<TransportRequest> make_ipc_request(Resources& resources, RequestData& work, int gpu,
                                                   OtherMemory other_memory, CudaStream stream) {
  return std::make_unique<IpcRequest>(resources, work, gpu, other_memory, stream);
}

}  // namespace gpuwire::detail
