#include "transfer/transports/rdma/initiator.h"

#include <fmt/core.h>

#include "transfer/connection.h"
#include "transfer/transports/rdma/staging.h"

namespace gpuwire::detail {
namespace {

struct Channels final : Connection::Attachment {
  Channels(const TransferOptions& options, const RdmaEndpoint& endpoint,
           const SessionSetup& opening, PairUse use,
           const std::function<std::shared_ptr<RdmaChannel>()>& make) {
    std::vector<QpAddress> addresses;
    while (all.size() < options.channels)
      addresses.push_back(all.emplace_back(make())->pair().address);
    const std::vector<RemotePair> others = ask_for_pairs(opening.ask, use, addresses);
    for (std::size_t i = 0; i < all.size(); ++i) all[i]->connect(others[i]);
    for (const auto& channel : all) QueuePairPoller::start(channel);
    path = endpoint.describe(others.front().address);
  }

  void abort() override {
    for (const auto& channel : all)
      channel->worker.defer([channel] { channel->close(TransferStatus::peer_lost, nullptr); });
  }

  std::vector<std::shared_ptr<RdmaChannel>> all;
  std::atomic<unsigned> turn{0};
  std::string path;
};

class RdmaRequest final : public TransportRequest {
 public:
  RdmaRequest(const TransferOptions& options, Channels& channels, const RdmaAddresses& sides,
              RequestData& work, std::size_t max_pieces)
      : channels_(channels),
        sides_(sides),
        work_(work),
        chunks_(work, max_pieces, options.channels, options),
        chunk_jobs_(chunks_.most()) {}

  void start() override {
    const unsigned count = chunks_.cut();
    const unsigned first = channels_.turn.fetch_add(count, std::memory_order_relaxed);
    for (unsigned i = 0; i < count; ++i) {
      RdmaChunk& chunk_job = chunk_jobs_[i];
      chunk_job.channel = channels_.all[(first + i) % channels_.all.size()].get();
      chunk_job.chunks = &chunks_;
      chunk_job.load = {sides_, work_.is_write, chunks_[i], work_.signal};
      chunk_job.channel->worker.post(chunk_job);
    }
  }

 private:
  Channels& channels_;
  const RdmaAddresses sides_;
  RequestData& work_;
  Chunks chunks_;
  std::vector<RdmaChunk> chunk_jobs_;
};

class RdmaRoute final : public Route {
 public:
  /// Channels that are attached under `own_key` end with it.
  RdmaRoute(const TransferOptions& options, const SessionSetup& opening,
            std::shared_ptr<Channels> channels, const RdmaAddresses& sides, std::string own_key)
      : options_(options),
        connection_(opening.connection),
        channels_(std::move(channels)),
        sides_(sides),
        own_key_(std::move(own_key)) {}
  ~RdmaRoute() override {
    if (own_key_.empty()) return;
    for (const auto& channel : channels_->all) channel->stop();
    connection_->detach(own_key_);
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                 std::size_t max_pieces) override {
    return std::make_unique<RdmaRequest>(options_, *channels_, sides_, work, max_pieces);
  }

 private:
  const TransferOptions& options_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Channels> channels_;
  RdmaAddresses sides_;
  std::string own_key_;
};

std::string describe(const char* side, RemoteKey::Reach reach) {
  if (reach == RemoteKey::host) return {};
  return fmt::format(", {} GPU memory {}", side,
                     reach == RemoteKey::dma_buf   ? "by DMA-BUF"
                     : reach == RemoteKey::peermem ? "by nvidia_peermem"
                                                   : "staged through pinned memory");
}

}  // namespace

RemoteKey::Reach reach_of(const Region& region, const MemoryKey& key) {
  if (!region.on_gpu()) return RemoteKey::host;
  if (!key) return RemoteKey::staged;
  return key.method() == "DMA-BUF" ? RemoteKey::dma_buf : RemoteKey::peermem;
}

std::unique_ptr<Route> open_rdma_route(Resources& resources,
                                       const std::shared_ptr<const RdmaEndpoint>& endpoint,
                                       const MemoryKey& key, const RemoteKey& remote,
                                       const RemoteOrdering& ordering,
                                       const SessionSetup& opening) {
  const TransferOptions& options = resources.options;
  const Region& local = *opening.local;
  const bool stages_remote = remote.reach == RemoteKey::staged;
  const bool stages = !key || stages_remote;
  const PairUse use = stages_remote ? PairUse::relay
                      : stages      ? PairUse::lease
                                    : PairUse::connection;
  const std::string own_key = stages ? fmt::format("rdma {}", opening.lease) : "";
  const auto channels =
      std::static_pointer_cast<Channels>(opening.connection->attach(stages ? own_key : "rdma", [&] {
        return std::make_shared<Channels>(options, *endpoint, opening, use, [&] {
          return stages ? make_staged_channel(resources, endpoint, opening, !key, stages_remote)
                        : std::make_shared<RdmaChannel>(resources, endpoint, opening);
        });
      }));
  const RdmaAddresses sides{address_of(local.data), key ? key.lkey() : 0, !local.on_gpu(),
                            remote.address,         ordering.relaxed_key, remote.key};
  auto route = std::make_unique<RdmaRoute>(options, opening, channels, sides, own_key);
  route->kernels_see_order = ordering.kernels_see_order != 0;
  route->method = fmt::format(
      "{} queue pair{} on {}{}{}", options.channels, options.channels == 1 ? "" : "s",
      channels->path, describe("local", reach_of(local, key)), describe("remote", remote.reach));
  return route;
}

}  // namespace gpuwire::detail
