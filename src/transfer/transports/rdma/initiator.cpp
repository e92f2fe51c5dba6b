#include "transfer/transports/rdma/initiator.h"

#include <fmt/core.h>

#include "base/text.h"
#include "transfer/connection.h"
#include "transfer/transports/rdma/staging.h"

namespace gpuwire::detail {
namespace {

/// The queue pairs between one NIC of each side.
struct Channels final : Connection::Attachment {
  void connect(const RdmaEndpoint& endpoint, const SessionSetup& opening, PairUse use,
               NicPair nics) {
    std::vector<QpAddress> addresses;
    addresses.reserve(all.size());
    for (const auto& channel : all) addresses.push_back(channel->pair().address);
    const std::vector<RemotePair> others = ask_for_pairs(opening.ask, use, addresses, nics);
    for (std::size_t i = 0; i < all.size(); ++i) all[i]->connect(others[i]);
    for (const auto& channel : all) QueuePairPoller::start(channel);
    description = endpoint.describe(others.front().address);
  }

  void abort() override {
    for (const auto& channel : all)
      channel->worker.defer([channel] { channel->close(TransferStatus::peer_lost, nullptr); });
  }

  bool is_healthy() const { return std::ranges::none_of(all, &RdmaChannel::is_closed); }

  std::vector<std::shared_ptr<RdmaChannel>> all;
  std::atomic<unsigned> turn{0};
  std::string description;
  /// Why it could not connect. It is kept, since trying again takes seconds.
  std::optional<Error> failure;
};

/// One way between a session's two registrations.
struct NicPath {
  std::shared_ptr<Channels> channels;
  RdmaAddresses sides;
  bool is_spare;  ///< Used only once all the others have failed.
};

class RdmaRoute final : public Route {
 public:
  RdmaRoute(const TransferOptions& given, std::shared_ptr<Connection> peer)
      : options(given), connection(std::move(peer)) {}

  ~RdmaRoute() override {
    if (own_key.empty()) return;
    for (const auto& channel : paths.front().channels->all) channel->stop();
    connection->detach(own_key);
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work,
                                                 std::size_t max_pieces) override;

  /// Takes the healthy paths in turn. Null if there is none.
  const NicPath* choose(unsigned turn) const {
    for (const bool takes_spare : {false, true}) {
      for (std::size_t i = 0; i < paths.size(); ++i) {
        const NicPath& path = paths[(turn % nearest() + i) % paths.size()];
        if (path.is_spare == takes_spare && path.channels->is_healthy()) return &path;
      }
    }
    return nullptr;
  }

  /// The number of paths that are no spare. They come first.
  unsigned nearest() const {
    return static_cast<unsigned>(paths.size()) -
           (paths.size() > 1 && paths.back().is_spare ? 1 : 0);
  }

  const TransferOptions& options;
  const std::shared_ptr<Connection> connection;
  std::vector<NicPath> paths;
  std::string own_key;  ///< If set, the channels are attached under it, and end with the route.
};

class RdmaRequest final : public TransportRequest, RdmaChunk::Owner {
 public:
  RdmaRequest(const RdmaRoute& route, RequestData& work, std::size_t max_pieces)
      : route_(route),
        work_(work),
        chunks_(work, max_pieces, route.options.channels * route.nearest(), route.options),
        chunk_jobs_(chunks_.most()) {}

  void start() override {
    const unsigned count = chunks_.cut();
    const unsigned first =
        route_.paths.front().channels->turn.fetch_add(count, std::memory_order_relaxed);
    for (unsigned i = 0; i < count; ++i) {
      RdmaChunk& chunk_job = chunk_jobs_[i];
      chunk_job.owner = this;
      chunk_job.chunks = &chunks_;
      chunk_job.turn = first + i;
      const NicPath* const path = route_.choose(chunk_job.turn);
      send(chunk_job, path != nullptr ? *path : route_.paths.front());
    }
  }

 private:
  void send(RdmaChunk& chunk_job, const NicPath& path) {
    const auto& channels = path.channels->all;
    const auto index = static_cast<unsigned>(&chunk_job - chunk_jobs_.data());
    chunk_job.channel = channels[chunk_job.turn / route_.nearest() % channels.size()].get();
    chunk_job.load = {path.sides, work_.is_write, chunks_[index], work_.signal};
    chunk_job.is_cut_short = false;
    chunk_job.channel->worker.post(chunk_job);
  }

  void on_channel_closed(RdmaChunk& chunk_job, TransferStatus status, const char* why) override {
    // A target that has seen the signal may be using the memory again.
    const bool may_have_signalled = work_.signal && !chunk_job.load.signal;
    const NicPath* const other = may_have_signalled ? nullptr : route_.choose(chunk_job.turn);
    if (other != nullptr && route_.connection->status() == TransferStatus::done)
      return send(chunk_job, *other);
    // That closes the control link, by which the peer learns of it. It comes first, so that whoever
    // sees a request fail also finds that it has to reconnect.
    route_.connection->fail(status, fmt::format("was lost to RDMA: {}", why));
    chunks_.complete(status);
  }

  const RdmaRoute& route_;
  RequestData& work_;
  Chunks chunks_;
  std::vector<RdmaChunk> chunk_jobs_;
};

std::unique_ptr<TransportRequest> RdmaRoute::make_request(RequestData& work,
                                                          std::size_t max_pieces) {
  return std::make_unique<RdmaRequest>(*this, work, max_pieces);
}

std::string describe(const char* side, RemoteKey::Reach reach) {
  if (reach == RemoteKey::host) return {};
  return fmt::format(", {} GPU memory {}", side,
                     reach == RemoteKey::dma_buf   ? "by DMA-BUF"
                     : reach == RemoteKey::peermem ? "by nvidia_peermem"
                                                   : "staged through pinned memory");
}

struct PlannedPath {
  std::uint32_t local;
  RemoteNic remote;
  bool is_spare;
};

/// Pairs the two sides' nearest NICs in order, and then their spares.
std::vector<PlannedPath> plan_paths(Nics& nics, const SessionSetup& opening) {
  const std::vector<NicChoice> own = nics.choose_for(*opening.local);
  std::vector<RemoteNic> theirs;
  const Message answer = opening.ask({});
  for (Reader fields(answer); theirs.empty() || !fields.ended();)
    theirs.push_back(fields.get<RemoteNic>());
  const std::size_t own_nearest = own.size() - (own.back().is_nearest ? 0 : 1);
  const std::size_t their_nearest =
      theirs.size() - (theirs.size() > 1 && theirs.back().is_nearest == 0 ? 1 : 0);
  const std::size_t count = std::min(std::max(own_nearest, their_nearest), NicPair::kMostNics);
  std::vector<PlannedPath> planned;
  planned.reserve(count + 1);
  for (std::size_t i = 0; i < count; ++i)
    planned.push_back({own[i % own_nearest].index, theirs[i % their_nearest], false});
  if (own_nearest < own.size() || their_nearest < theirs.size())
    planned.push_back({own.back().index, theirs.back(), true});
  return planned;
}

/// Adds the path to the route, and returns its description. Throws Error.
std::string add_path(RdmaRoute& route, Resources& resources, Nics& nics,
                     const SessionSetup& opening, const PlannedPath& planned, bool is_only) {
  const Region& local = *opening.local;
  const RemoteKey& remote = planned.remote.key;
  const std::shared_ptr<const RdmaEndpoint> endpoint = nics.endpoint(planned.local);
  const MemoryKey& key = nics.key_of(local, planned.local, Nics::Order::relaxed);
  const bool stages_remote = remote.reach == RemoteKey::staged;
  const bool stages = !key || stages_remote;
  if (stages && !route.paths.empty()) decline("it would have to stage GPU memory");
  const PairUse use = stages_remote ? PairUse::relay
                      : stages      ? PairUse::lease
                                    : PairUse::connection;
  const NicPair pair{static_cast<std::uint8_t>(planned.remote.index),
                     static_cast<std::uint8_t>(planned.local)};
  const std::string name =
      fmt::format("rdma {} {} {}", pair.initiator, pair.target, stages ? opening.lease : 0);
  const auto channels = std::static_pointer_cast<Channels>(opening.connection->attach(name, [&] {
    const auto made = std::make_shared<Channels>();
    try {
      while (made->all.size() < route.options.channels) {
        made->all.push_back(
            stages ? make_staged_channel(resources, endpoint, opening, !key, stages_remote)
                   : std::make_shared<RdmaChannel>(resources, endpoint));
      }
      made->connect(*endpoint, opening, use, pair);
    } catch (const Error& error) {
      if (is_only || stages) throw;
      made->all.clear();
      made->failure = error;
    }
    return made;
  }));
  if (channels->failure) throw Error(*channels->failure);

  if (stages) route.own_key = name;
  route.kernels_see_order &= planned.remote.ordering.kernels_see_order != 0;
  route.paths.push_back({channels,
                         {address_of(local.data), key ? key.lkey() : 0, !local.on_gpu(),
                          remote.address, planned.remote.ordering.relaxed_key, remote.key},
                         planned.is_spare});
  return fmt::format("{}{} queue pair{} on {}{}{}", planned.is_spare ? "as a spare, " : "",
                     channels->all.size(), channels->all.size() == 1 ? "" : "s",
                     channels->description, describe("local", reach_of(local, key)),
                     describe("remote", remote.reach));
}

}  // namespace

std::unique_ptr<Route> open_rdma_route(Resources& resources, Nics& nics,
                                       const SessionSetup& opening) {
  // Before registering, which pins memory, since the peer may have no RDMA.
  const std::vector<PlannedPath> planned = plan_paths(nics, opening);
  auto route = std::make_unique<RdmaRoute>(resources.options, opening.connection);
  std::vector<std::string> descriptions;
  for (const PlannedPath& path : planned) {
    try {
      descriptions.push_back(add_path(*route, resources, nics, opening, path, planned.size() == 1));
    } catch (const Error& error) {
      if (route->paths.empty() && &path == &planned.back()) throw;
      descriptions.push_back(
          fmt::format("not {}: {}", nics.endpoint(path.local)->choice.port.name(), error.what()));
    }
    if (!route->own_key.empty()) break;  // A staged session has one path.
  }
  route->method = join(descriptions, "; ");
  return route;
}

}  // namespace gpuwire::detail
