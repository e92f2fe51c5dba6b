// The rdma transport's registrations, and the target's side.

#include "transfer/transports/rdma/rdma.h"

#include <deque>
#include <map>

#include "base/diagnostics.h"
#include "memory/cuda.h"
#include "transfer/transports/rdma/initiator.h"
#include "transfer/transports/rdma/staging.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostPairs = 1024;  ///< Of one lease.

class Rdma final : public Transport {
 public:
  explicit Rdma(Resources& resources) : resources_(resources) {
    // A NIC that was asked for and is absent is an error now, not at the first session.
    const TransferOptions& options = resources.options;
    if (!options.rdma.device.empty() || options.transport == "rdma") endpoint();
  }

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (opening.automatic && active_rdma_ports().empty()) decline("there is no RDMA NIC");
    const auto own = endpoint();
    // Before registering, which pins memory, since the peer may have no RDMA.
    const Message answer = opening.ask({});
    Reader fields(answer);
    const auto remote = fields.get<RemoteKey>();
    const auto ordering =
        fields.ended() ? RemoteOrdering{remote.key, 1} : fields.get<RemoteOrdering>();
    return open_rdma_route(resources_, own, key_of(*opening.local, Order::relaxed), remote,
                           ordering, opening);
  }

  Message grant(const SetupMessage& setup_message) override {
    const std::shared_ptr<const Region>& region = setup_message.region;
    const MemoryKey& key = key_of(*region, Order::strict);
    const bool is_ordered = !key || !region->on_gpu() || cuda::orders_nic_writes(region->gpu);
    RemoteOrdering ordering{key ? key.rkey() : 0, is_ordered ? 1U : 0U};
    // Without room for a second registration, the data goes by the strict key too.
    Diagnostics().guard([&] {
      if (const MemoryKey& relaxed = key_of(*region, Order::relaxed))
        ordering.relaxed_key = relaxed.rkey();
    });
    return pack(RemoteKey{address_of(region->data), key ? key.rkey() : 0, reach_of(*region, key)},
                ordering);
  }

  Message serve(const SetupMessage& setup_message) override {
    Reader fields(setup_message.details);
    const auto use = fields.get<PairUse>();
    if (use > PairUse::relay || (use == PairUse::relay && !setup_message.region->on_gpu()))
      Reader::refuse();
    const Holder holder{setup_message.initiator->id, use == PairUse::connection
                                                         ? std::nullopt
                                                         : std::optional(setup_message.lease)};
    if (use == PairUse::connection) served_.erase(holder);
    PeerState& served = served_[holder];
    Message answer;
    while (!fields.ended()) {
      const auto other = fields.get<QpAddress>();
      if (served.pairs.size() + served.relays.size() == kMostPairs)
        decline("the session has too many queue pairs");
      RemotePair told{};
      if (use == PairUse::relay) {
        served.relays.push_back(make_relay(resources_, endpoint(), setup_message, other, told));
      } else {
        // The NIC serves it alone.
        ReliablePair& pair = served.pairs.emplace_back(*endpoint(), ibv_qp_cap{1, 1, 1, 1, 0}, 2);
        endpoint()->connect(*pair.pair, pair.address, other);
        told.address = pair.address;
      }
      append(answer, told);
    }
    return answer;
  }

  void release(std::uint64_t initiator, std::uint64_t lease) override {
    end_between({initiator, lease}, {initiator, lease});
  }

  void forget(std::uint64_t initiator) override {
    end_between({initiator, {}}, {initiator, UINT64_MAX});
  }

  void revoke(const Region& region) override {
    const std::scoped_lock lock(mutex_);
    for (const Order order : {Order::strict, Order::relaxed}) keys_.erase({region.id, order});
  }

 private:
  enum class Order { strict, relaxed };

  /// An initiator, and one of its leases or none.
  using Holder = std::pair<std::uint64_t, std::optional<std::uint64_t>>;
  struct PeerState {
    std::deque<ReliablePair> pairs;
    std::vector<std::shared_ptr<QueuePairPoller>> relays;
  };

  void end_between(const Holder& first, const Holder& last) {
    const auto end = served_.upper_bound(last);
    for (auto entry = served_.lower_bound(first); entry != end; entry = served_.erase(entry)) {
      for (const auto& relay : entry->second.relays) relay->stop();
    }
  }

  std::shared_ptr<const RdmaEndpoint> endpoint() {
    const std::scoped_lock lock(mutex_);
    const TransferOptions& options = resources_.options;
    if (!endpoint_)
      endpoint_ =
          std::make_shared<RdmaEndpoint>(options.rdma, resolve_peer(options.address, 0).host());
    return endpoint_;
  }

  /// Registers it the first time.
  const MemoryKey& key_of(const Region& region, Order order) {
    if (endpoint()->choice.port.is_software()) order = Order::strict;  // It has no PCIe.
    const RdmaDevice& device = endpoint()->device;
    const std::scoped_lock lock(mutex_);
    if (const auto found = keys_.find({region.id, order}); found != keys_.end())
      return found->second;
    const std::span memory(region.data, region.size);
    const int access =
        (region.is_read_only ? int{IBV_ACCESS_REMOTE_READ} : MemoryKey::kEveryAccess) |
        (order == Order::relaxed ? MemoryKey::kRelaxed : 0);
    MemoryKey key;
    if (!region.on_gpu()) {
      key = MemoryKey(device, memory, access);
    } else if (!resources_.options.rdma.stage_gpu_memory) {
      key = MemoryKey::of_gpu(device, memory, region.gpu, access);
    }
    return keys_[{region.id, order}] = std::move(key);
  }

  Resources& resources_;
  std::mutex mutex_;
  std::shared_ptr<const RdmaEndpoint> endpoint_;
  std::map<std::pair<std::uint64_t, Order>, MemoryKey> keys_;
  std::map<Holder, PeerState> served_;  ///< Only the blocking loop touches it.
};

}  // namespace

std::unique_ptr<Transport> make_rdma(Resources& resources) {
  return std::make_unique<Rdma>(resources);
}

}  // namespace gpuwire::detail
