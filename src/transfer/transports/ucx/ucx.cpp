// The ucx transport's context, and the target's side.

#include "transfer/transports/ucx/ucx.h"

#include "transfer/transports/ucx/initiator.h"

namespace gpuwire::detail {
namespace {

/// Where UCX has no RDMA, it is this worker that carries out the initiator's puts.
class TargetWorker final : public UcxWorker {
 public:
  TargetWorker(Resources& resources, std::shared_ptr<UcxContext> context,
               std::shared_ptr<Initiator> initiator)
      : UcxWorker(resources, std::move(context)), initiator_(std::move(initiator)) {}

 private:
  TimePoint service() override {
    if (initiator_->still_waits()) return UcxWorker::service();
    close(false);
    return kNever;
  }

  std::shared_ptr<Initiator> initiator_;
};

class Ucx : public Transport {
 public:
  explicit Ucx(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    return open_ucx_route(resources_, context(), opening);
  }

  Message grant(const SetupMessage& setup_message) override {
    const std::shared_ptr<const Region>& region = setup_message.region;
    const std::shared_ptr<UcxContext> ucx = context();
    enter_gpu_of(*region);
    void* key = nullptr;
    std::size_t length = 0;
    ucx->ucp.check(ucx->ucp.rkey_pack(ucx->handle, ucx->map(*region), &key, &length), "make a key");
    const std::unique_ptr<void, void (*)(void*)> owner(key, ucx->ucp.rkey_buffer_release);
    PeerState& served = initiators_[setup_message.initiator->id];
    if (!served.worker)
      served.worker = std::make_shared<TargetWorker>(resources_, ucx, setup_message.initiator);
    served.worker->loop.call([&] {
      enter_gpu_of(*region);
      if (served.address.empty()) served.address = UcxWorker::open(served.worker);
    });
    return pack(served.address,
                std::span<const std::byte>(static_cast<const std::byte*>(key), length),
                reinterpret_cast<std::uint64_t>(region->data));
  }

  void revoke(const Region& region) override {
    const std::scoped_lock lock(mutex_);
    if (context_) context_->unmap(region);
  }

  void forget(std::uint64_t initiator) override {
    const auto node = initiators_.extract(initiator);
    if (!node || !node.mapped().worker) return;
    UcxWorker& worker = *node.mapped().worker;
    worker.loop.call([&] { worker.close(false); });
  }

 private:
  struct PeerState {
    std::shared_ptr<UcxWorker> worker;
    Message address;
  };

  std::shared_ptr<UcxContext> context() {
    const std::scoped_lock lock(mutex_);
    if (!context_) context_ = std::make_shared<UcxContext>(resources_.options.address);
    return context_;
  }

  Resources& resources_;
  std::mutex mutex_;
  std::shared_ptr<UcxContext> context_;
  std::map<std::uint64_t, PeerState> initiators_;
};

}  // namespace

std::unique_ptr<Transport> make_ucx(Resources& resources) {
  return std::make_unique<Ucx>(resources);
}

}  // namespace gpuwire::detail
