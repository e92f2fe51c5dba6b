// The target's side of the rdma transport.

#include "transfer/transports/rdma/rdma.h"

#include <deque>
#include <map>

#include "base/diagnostics.h"
#include "memory/cuda.h"
#include "transfer/transports/rdma/initiator.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostPairs = 1024;  ///< Of one lease.

class Rdma final : public Transport {
 public:
  explicit Rdma(Resources& resources) : resources_(resources), nics_(resources.options) {
    // A NIC that was asked for and is absent is an error now, not at the first session.
    const TransferOptions& options = resources.options;
    const bool names_nic = !options.rdma.device.empty() && options.rdma.device != "all";
    if (names_nic || options.transport == "rdma") nics_.endpoint(0);
  }

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    if (opening.automatic && active_rdma_ports().empty()) decline("there is no RDMA NIC");
    return open_rdma_route(resources_, nics_, opening);
  }

  /// Leaves out a NIC that cannot register the region, unless none can.
  Message grant(const SetupMessage& setup_message) override {
    const Region& region = *setup_message.region;
    Message answer;
    Diagnostics failures;
    for (const NicChoice& nic : nics_.choose_for(region))
      failures.guard([&] { append(answer, offer(region, nic)); });
    if (const auto error = failures.error(); error && answer.empty()) throw Error(*error);
    return answer;
  }

  Message serve(const SetupMessage& setup_message) override {
    MessageReader fields(setup_message.details);
    const auto use = fields.get<PairUse>();
    const auto nics = fields.get<NicPair>();
    if (use > PairUse::lease || nics.initiator >= NicPair::kMostNics) MessageReader::refuse();
    const std::shared_ptr<const RdmaEndpoint> endpoint = nics_.endpoint(nics.target);
    const Holder holder{
        setup_message.initiator->id,
        use == PairUse::connection ? std::nullopt : std::optional(setup_message.lease), nics};
    if (use == PairUse::connection) served_.erase(holder);
    std::deque<ReliablePair>& served = served_[holder];
    Message answer;
    while (!fields.ended()) {
      const auto other = fields.get<QpAddress>();
      if (served.size() == kMostPairs) decline("the session has too many queue pairs");
      // The NIC serves it alone.
      ReliablePair& pair = served.emplace_back(*endpoint, ibv_qp_cap{1, 1, 1, 1, 0}, 2);
      endpoint->connect(*pair.pair, pair.address, other);
      append(answer, pair.address);
    }
    return answer;
  }

  void release(std::uint64_t initiator, std::uint64_t lease) override {
    end_between({initiator, lease, {}}, {initiator, lease, kLastNics});
  }

  void forget(std::uint64_t initiator) override {
    end_between({initiator, {}, {}}, {initiator, UINT64_MAX, kLastNics});
  }

  void revoke(const Region& region) override { nics_.deregister(region); }

 private:
  /// An initiator, one of its leases or none, and two NICs.
  using Holder = std::tuple<std::uint64_t, std::optional<std::uint64_t>, NicPair>;
  static constexpr NicPair kLastNics{UINT8_MAX, UINT8_MAX};

  void end_between(const Holder& first, const Holder& last) {
    served_.erase(served_.lower_bound(first), served_.upper_bound(last));
  }

  RemoteNic offer(const Region& region, const NicChoice& nic) {
    const MemoryKey& key = nics_.key_of(region, nic.index, Nics::Order::strict);
    const bool is_ordered = !key || !region.on_gpu() || cuda::orders_nic_writes(region.gpu);
    RemoteOrdering ordering{key ? key.rkey() : 0, is_ordered ? 1U : 0U};
    // Without room for a second registration, the data goes by the strict key too.
    Diagnostics().guard([&] {
      if (const MemoryKey& relaxed = nics_.key_of(region, nic.index, Nics::Order::relaxed))
        ordering.relaxed_key = relaxed.rkey();
    });
    return {{address_of(region.data), key ? key.rkey() : 0, reach_of(region, key)},
            ordering,
            nic.index,
            nic.is_nearest ? 1U : 0U};
  }

  Resources& resources_;
  Nics nics_;
  std::map<Holder, std::deque<ReliablePair>> served_;  ///< Only the blocking loop touches it.
};

}  // namespace

std::unique_ptr<Transport> make_rdma(Resources& resources) {
  return std::make_unique<Rdma>(resources);
}

}  // namespace gpuwire::detail
