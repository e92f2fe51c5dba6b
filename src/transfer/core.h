#pragma once

#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "transfer/gpu_watch.h"
#include "transfer/request_plan.h"
#include "transfer/server.h"
#include "transfer/weak_table.h"

namespace gpuwire::detail {

/// The inside of a TransferEngine. Only the application's handles own it, so it is never destroyed
/// on one of its own threads.
class TransferCore : public ProcessStamp, public std::enable_shared_from_this<TransferCore> {
 public:
  explicit TransferCore(const TransferOptions& options);
  ~TransferCore();

  std::unique_ptr<RegistrationState> add(Region region);
  /// Waits for the requests that use the region, on this side and on every peer.
  void remove(const Region& region);
  /// Null unless it is registered.
  std::shared_ptr<const Region> find_region(std::uint64_t id);
  Message descriptor();
  Message descriptor_of(const Region& region, std::uint64_t generation) const;
  // These wait for the peer, and throw Error.
  std::shared_ptr<Connection> open_connection(const Descriptor& target);
  /// The lease lasts until it is ended, or either region or the connection is.
  std::shared_ptr<Lease> open_lease(const std::shared_ptr<Connection>& connection,
                                    std::uint64_t local, const RegionIdentity& remote,
                                    std::uint64_t generation, std::string_view transport);
  /// `transport` overrides the engine's choice for a new session.
  std::shared_ptr<SessionState> session(const RegistrationState& local,
                                        std::span<const std::byte> descriptor,
                                        std::string_view transport = {});

  Resources resources;
  std::vector<NamedTransport> transports;
  Server server;
  const std::shared_ptr<GpuWatch> watch;

 private:
  /// Sessions with one peer are opened one at a time, without holding up those with others.
  struct Peer {
    std::mutex opening;
    std::shared_ptr<Connection> connection;  ///< Changed only with `mutex_` held as well.
  };
  struct Registered {
    std::shared_ptr<const Region> region;
    std::uint64_t number;  ///< In the order of registration.
  };

  Message describe(std::uint64_t generation, std::optional<Descriptor::EngineKey> key,
                   std::span<const std::byte> packed_regions) const;
  std::shared_ptr<SessionState> find_session(const Region& local, const Descriptor& target,
                                             const RegionIdentity& remote);
  std::shared_ptr<Peer> peer_for(std::uint64_t engine);
  void choose_route(Lease& lease, std::string_view transport);

  const std::shared_ptr<LeaseMonitor> lease_monitor_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Peer>> peers_;
  WeakTable<RegionPair, SessionState> sessions_;
  std::map<std::uint64_t, Registered> regions_;
  std::set<std::string> names_;  ///< Of the registrations that have one.
  std::uint64_t regions_so_far_ = 0;
  std::map<const std::byte*, std::shared_ptr<const Region>, std::greater<>> allocated_;
};

/// The inside of a Registration.
class RegistrationState : public ProcessStamp {
 public:
  RegistrationState(std::shared_ptr<TransferCore> engine, std::shared_ptr<const Region> memory)
      : core(std::move(engine)), region(std::move(memory)) {}
  RegistrationState(const RegistrationState&) = delete;
  RegistrationState& operator=(const RegistrationState&) = delete;
  ~RegistrationState();

  /// As Registration::deregister().
  bool end();
  bool has_ended() const { return has_ended_; }
  /// Of the engine's present generation. From any thread.
  std::span<const std::byte> descriptor();

  const std::shared_ptr<TransferCore> core;
  const std::shared_ptr<const Region> region;

 private:
  std::once_flag removing_;
  std::atomic<bool> has_ended_{false};
  std::mutex mutex_;
  /// One for each generation that has been asked for, since the caller may keep a span of any.
  std::list<Message> descriptors_;
  std::uint64_t generation_ = 0;  ///< Of the last of those.
};

struct SessionState final : ProcessStamp, LeaseSource {
  ~SessionState() {
    if (lease) lease->end();
  }

  PairDescription describe_pair(std::uint64_t /*local*/, std::uint64_t /*remote*/) override {
    return {lease->local, lease->remote, lease->is_remote_read_only, false};
  }
  std::shared_ptr<Lease> lease_for(std::uint64_t /*local*/,
                                   const RegionIdentity& /*remote*/) override {
    return lease;
  }
  EventLoop* opener() override { return nullptr; }

  std::shared_ptr<TransferCore> core;
  std::shared_ptr<Lease> lease;
};

}  // namespace gpuwire::detail
