#include "transfer/transports/rdma/initiator.h"

#include <fmt/core.h>

#include "base/text.h"
#include "memory/cuda.h"
#include "transfer/chunks.h"
#include "transfer/connection.h"
#include "transfer/transports/rdma/channel.h"

namespace gpuwire::detail {
namespace {

/// The queue pairs between one NIC of each side.
struct QueuePairs final : Connection::Attachment {
  void connect(const RdmaEndpoint& endpoint, const SessionSetup& opening, NicPair nics) {
    std::vector<QpAddress> addresses;
    addresses.reserve(all.size());
    for (const auto& channel : all) addresses.push_back(channel->pair().address);
    const std::vector<QpAddress> others =
        ask_for_pairs(opening.ask, PairUse::connection, addresses, nics);
    for (std::size_t i = 0; i < all.size(); ++i) all[i]->connect(others[i]);
    gathers = all.front()->pair().granted.max_send_sge;
    for (const auto& channel : all) RdmaChannel::start(channel);
    description = endpoint.describe(others.front());
  }

  void abort() override {
    for (const auto& channel : all)
      channel->worker.defer(
          [channel] { channel->close(TransferStatus::peer_lost, "it was closed"); });
  }

  bool is_healthy() const { return std::ranges::none_of(all, &RdmaChannel::is_closed); }

  const std::uint64_t id = random_word();
  std::vector<std::shared_ptr<RdmaChannel>> all;
  std::atomic<unsigned> turn{0};
  unsigned gathers = 1;
  std::string description;
  /// Why it could not connect. It is kept, since trying again takes seconds.
  std::optional<Error> failure;
};

/// What the routes of one carrier share.
struct NicPaths {
  /// Takes the healthy paths in turn, and the spare only once all the others have failed.
  std::optional<std::size_t> choose(unsigned turn) const {
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::size_t path = i < nearest() ? (turn + i) % nearest() : i;
      if (all[path]->is_healthy()) return path;
    }
    return std::nullopt;
  }
  /// The number of paths that are no spare. They come first.
  unsigned nearest() const {
    return static_cast<unsigned>(all.size()) - (all.size() > 1 && ends_with_spare ? 1 : 0);
  }

  std::shared_ptr<Connection> connection;
  std::vector<std::shared_ptr<QueuePairs>> all{};
  bool ends_with_spare = false;
  /// Set if the local memory is on a GPU whose running kernels may not see what a NIC has written.
  std::optional<int> gpu_to_flush{};
};

class RdmaRequest final : public TransportRequest, RdmaChunk::Owner {
 public:
  RdmaRequest(NicPaths paths, RequestData& work, const TransferOptions& options)
      : paths_(std::move(paths)),
        work_(work),
        chunks_(work, paths_.all.front()->all.size() * paths_.nearest(), options),
        chunk_jobs_(chunks_.most()) {}

  void start() override {
    const unsigned count = chunks_.cut();
    const unsigned first = paths_.all.front()->turn.fetch_add(count, std::memory_order_relaxed);
    for (unsigned i = 0; i < count; ++i) {
      RdmaChunk& chunk_job = chunk_jobs_[i];
      chunk_job.owner = this;
      chunk_job.work = &work_;
      chunk_job.turn = first + i;
      send(chunk_job, paths_.choose(chunk_job.turn).value_or(0));
    }
  }

 private:
  void send(RdmaChunk& chunk_job, std::size_t path) {
    const auto& channels = paths_.all[path]->all;
    const auto index = static_cast<unsigned>(&chunk_job - chunk_jobs_.data());
    chunk_job.channel = channels[chunk_job.turn / paths_.nearest() % channels.size()].get();
    chunk_job.load = {chunks_[index], path, work_.is_write, work_.signal, work_.signal_pair};
    chunk_job.is_cut_short = false;
    chunk_job.channel->worker.post(chunk_job);
  }

  void on_chunk_ended(RdmaChunk& chunk_job) override {
    TransferStatus status =
        chunk_job.is_cut_short ? TransferStatus::cancelled : TransferStatus::done;
    try {
      if (!work_.is_write && paths_.gpu_to_flush) {
        cuda::set_device(*paths_.gpu_to_flush);
        cuda::flush_nic_writes();
      }
    } catch (const Error&) {
      status = TransferStatus::failed;
    }
    chunks_.complete(status);
  }

  void on_channel_closed(RdmaChunk& chunk_job, TransferStatus status, const char* why) override {
    // A target that has seen the signal may be using the memory again.
    const bool may_have_signalled = work_.signal && !chunk_job.load.signal;
    const auto other = may_have_signalled ? std::nullopt : paths_.choose(chunk_job.turn);
    if (other && paths_.connection->status() == TransferStatus::done)
      return send(chunk_job, *other);
    // That closes the control link, by which the peer learns of it. It comes first, so that whoever
    // sees a request fail also finds that it has to reconnect.
    paths_.connection->fail(status, fmt::format("was lost to RDMA: {}", why));
    chunks_.complete(status);
  }

  const NicPaths paths_;
  RequestData& work_;
  Chunks chunks_;
  std::vector<RdmaChunk> chunk_jobs_;
};

class RdmaRoute final : public AddressedRoute {
 public:
  RdmaRoute(const TransferOptions& options, const SessionSetup& opening)
      : paths{opening.connection}, options_(options) {}

  std::unique_ptr<TransportRequest> make_request(RequestData& work) override {
    return std::make_unique<RdmaRequest>(paths, work, options_);
  }

  NicPaths paths;

 private:
  const TransferOptions& options_;
};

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
  for (MessageReader fields(answer); theirs.empty() || !fields.ended();)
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

/// For GPU memory that a NIC cannot reach, on either side.
std::unique_ptr<Route> make_staged_route(bool stages_local, bool stages_remote) {
  return std::make_unique<PackedRoute>(
      Packing{.is_local_on_gpu = !stages_local, .is_remote_on_gpu = !stages_remote},
      (stages_local ? describe("local", RemoteKey::staged) : "") +
          (stages_remote ? describe("remote", RemoteKey::staged) : ""));
}

/// Adds the path to the route, and returns its description. Throws Error.
std::string add_path(RdmaRoute& route, Resources& resources, Nics& nics,
                     const SessionSetup& opening, const PlannedPath& planned, bool is_only) {
  const Region& local = *opening.local;
  const RemoteKey& remote = planned.remote.key;
  const MemoryKey& key = nics.key_of(local, planned.local, Nics::Order::relaxed);
  const NicPair pair{static_cast<std::uint8_t>(planned.remote.index),
                     static_cast<std::uint8_t>(planned.local)};
  const std::string name = fmt::format("rdma {} {}", pair.initiator, pair.target);
  const auto channels = std::static_pointer_cast<QueuePairs>(opening.connection->attach(name, [&] {
    const auto made = std::make_shared<QueuePairs>();
    try {
      const std::shared_ptr<const RdmaEndpoint> endpoint = nics.endpoint(planned.local);
      while (made->all.size() < resources.channels(4))
        made->all.push_back(std::make_shared<RdmaChannel>(resources, endpoint));
      made->connect(*endpoint, opening, pair);
    } catch (const Error& error) {
      if (is_only) throw;
      made->all.clear();
      made->failure = error;
    }
    return made;
  }));
  if (channels->failure) throw Error(*channels->failure);

  route.kernels_see_order &= planned.remote.ordering.kernels_see_order != 0;
  route.paths.all.push_back(channels);
  route.paths.ends_with_spare = planned.is_spare;
  route.addresses.push_back({address_of(local.data), key.lkey(), !local.on_gpu(), remote.address,
                             planned.remote.ordering.relaxed_key, remote.key});
  return fmt::format("{}{} queue pair{} on {}{}{}", planned.is_spare ? "as a spare, " : "",
                     channels->all.size(), channels->all.size() == 1 ? "" : "s",
                     channels->description, describe("local", reach_of(local, key)),
                     describe("remote", remote.reach));
}

}  // namespace

std::unique_ptr<Route> open_rdma_route(Resources& resources, Nics& nics,
                                       const SessionSetup& opening) {
  const Region& local = *opening.local;
  // Before registering, which pins memory, since the peer may have no RDMA.
  const std::vector<PlannedPath> planned = plan_paths(nics, opening);
  auto route = std::make_unique<RdmaRoute>(resources.options, opening);
  NicPaths& paths = route->paths;
  std::vector<std::string> descriptions;
  for (const PlannedPath& path : planned) {
    try {
      const bool stages_local = !nics.key_of(local, path.local, Nics::Order::relaxed);
      const bool stages_remote = path.remote.key.reach == RemoteKey::staged;
      if (stages_local || stages_remote) {
        if (paths.all.empty()) return make_staged_route(stages_local, stages_remote);
        decline("it would have to stage GPU memory");
      }
      descriptions.push_back(add_path(*route, resources, nics, opening, path, planned.size() == 1));
    } catch (const Error& error) {
      if (paths.all.empty() && &path == &planned.back()) throw;
      descriptions.push_back(fmt::format("not {}: {}", nics.name_of(path.local), error.what()));
    }
  }
  if (local.on_gpu() && !cuda::orders_nic_writes(local.gpu)) paths.gpu_to_flush = local.gpu;
  std::string shared = fmt::format("rdma {} {}", paths.nearest(), paths.gpu_to_flush.value_or(-1));
  for (const auto& path : paths.all) shared += fmt::format(" {}", path->id);
  route->carrier = carrier_named(shared);
  route->packing = {
      .is_local_on_gpu = true, .is_remote_on_gpu = true, .gathers = paths.all.front()->gathers};
  route->method = join(descriptions, "; ");
  return route;
}

}  // namespace gpuwire::detail
