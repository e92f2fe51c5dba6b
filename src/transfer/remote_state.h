#pragma once

#include <list>
#include <unordered_map>

#include "gpuwire/remote_engine.h"
#include "transfer/block_operation.h"
#include "transfer/core.h"

namespace gpuwire::detail {

/// The inside of a RemoteEngine: a connection of its own, the leases on it, and its requests. Only
/// the application's handles own it.
class RemoteState : public ProcessStamp {
 public:
  /// Throws Error.
  RemoteState(std::shared_ptr<TransferCore> engine, const Descriptor& target);
  RemoteState(const RemoteState&) = delete;
  RemoteState& operator=(const RemoteState&) = delete;
  ~RemoteState();

  std::vector<RemoteRegistration> learn(const Descriptor& descriptor);
  std::vector<RemoteRegistration> registrations();
  std::optional<DescribedRegion> find_region(std::uint64_t id);

  /// An operation that is not pending. One that was used before has its routes ready.
  BlockOperation& lend();
  /// It may still be pending.
  void take_back(BlockOperation& operation) noexcept;
  /// Whether every operation has ended by the deadline.
  bool wait_all(TimePoint deadline) noexcept;
  void close() noexcept;

  /// From `opener`. Throws Error.
  std::shared_ptr<Lease> lease_for(std::uint64_t local, const RegionIdentity& remote);

  const std::shared_ptr<TransferCore> core;
  const std::string name;
  WorkerPool& workers;
  /// Opens leases and allocates for requests, so that their callers never wait. A frozen peer holds
  /// up only its own.
  EventLoop opener{"gw-opener"};
  const std::shared_ptr<Connection> connection;

 private:
  using Operations = std::list<BlockOperation>;

  /// Needs `mutex_`. Returns the end of `returned_` if it finds none soon.
  Operations::iterator find_idle();

  const std::uint64_t engine_id_;
  const std::uint64_t generation_;  ///< Of the descriptor that it connected with.
  const std::shared_ptr<void> use_ = connection->use();
  WeakTable<RegionPair, Lease> leases_;  ///< Only `opener` touches it.

  std::mutex mutex_;
  std::vector<RemoteRegistration> listed_;
  std::unordered_map<std::uint64_t, DescribedRegion> regions_;
  Operations lent_;
  Operations returned_;  ///< The most recent first.
};

}  // namespace gpuwire::detail
