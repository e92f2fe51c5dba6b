#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "transfer/gpu_watch.h"
#include "transfer/lease.h"
#include "transfer/server.h"

namespace gpuwire::detail {

/// The inside of a TransferEngine. Only the application's handles own it, so it is never destroyed
/// on one of its own threads.
class TransferCore : public std::enable_shared_from_this<TransferCore> {
 public:
  explicit TransferCore(const TransferOptions& options);
  ~TransferCore();

  std::unique_ptr<RegistrationState> add(Region region);
  bool remove(const Region& region);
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
  using SessionKey = std::pair<std::uint64_t, std::uint64_t>;

  std::shared_ptr<SessionState> find_session(const Region& local, const RegionIdentity& remote);
  std::shared_ptr<Peer> peer_for(std::uint64_t engine);
  void choose_route(SessionState& session, std::string_view transport);
  void remember(const std::shared_ptr<SessionState>& session);

  const std::shared_ptr<LeaseMonitor> lease_monitor_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Peer>> peers_;
  std::map<SessionKey, std::weak_ptr<SessionState>> sessions_;
  std::size_t sessions_at_pruning_ = 0;
  std::map<const std::byte*, std::shared_ptr<const Region>, std::greater<>> allocated_;
};

struct RegistrationState {
  ~RegistrationState() { end(); }
  bool end() {
    if (!confirmed) confirmed = core->remove(*region);
    return *confirmed;
  }

  std::shared_ptr<TransferCore> core;
  std::shared_ptr<const Region> region;
  Message descriptor;
  std::optional<bool> confirmed;  ///< Set once it has ended.
};

struct SessionState {
  ~SessionState() {
    if (lease) lease->end();
  }

  std::shared_ptr<TransferCore> core;
  std::shared_ptr<Lease> lease;
  std::string transport;
  std::string reason;
};

}  // namespace gpuwire::detail
