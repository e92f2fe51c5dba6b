#pragma once

#include <list>
#include <unordered_map>

#include "gpuwire/remote_engine.h"
#include "transfer/core.h"
#include "transfer/operation.h"

namespace gpuwire::detail {

/// The inside of a RemoteEngine: a connection of its own, the leases on it, and its requests. Only
/// the application's handles own it.
class RemoteState final : public ProcessStamp, LeaseSource {
 public:
  /// Throws Error.
  RemoteState(std::shared_ptr<TransferCore> engine, const Descriptor& target);
  RemoteState(const RemoteState&) = delete;
  RemoteState& operator=(const RemoteState&) = delete;
  ~RemoteState();

  std::vector<RemoteRegistration> learn(const Descriptor& descriptor);
  std::vector<RemoteRegistration> registrations();
  // These throw Error.
  Selection select(std::string_view tensor_name);
  Selection select(std::uint64_t id);

  /// An operation that is not pending. One that was used before has its routes ready.
  Operation& lend();
  /// It may still be pending.
  void take_back(Operation& operation) noexcept;
  /// Whether every operation has ended by the deadline.
  bool wait_all(TimePoint deadline) noexcept;
  void close() noexcept;

  const std::shared_ptr<TransferCore> core;
  const std::shared_ptr<Connection> connection;

 private:
  using Operations = std::list<Operation>;

  struct Known {
    RegionIdentity identity;
    bool is_read_only;
    TensorLayout tensor;
  };

  PairDescription describe_pair(std::uint64_t local, std::uint64_t remote) override;
  std::shared_ptr<Lease> lease_for(std::uint64_t local, const RegionIdentity& remote) override;
  EventLoop* opener() override { return &opener_; }
  /// Needs `mutex_`. Returns the end of `returned_` if it finds none soon.
  Operations::iterator find_idle();

  /// Opens leases and allocates for requests, so that their callers never wait. A frozen peer holds
  /// up only its own.
  EventLoop opener_{"gw-opener"};
  const std::uint64_t engine_id_;
  const std::uint64_t generation_;  ///< Of the descriptor that it connected with.
  const std::shared_ptr<void> use_ = connection->use();
  WeakTable<RegionPair, Lease> leases_;  ///< Only `opener_` touches it.

  std::mutex mutex_;
  std::vector<RemoteRegistration> listed_;
  std::unordered_map<std::uint64_t, Known> regions_;
  std::map<std::string, std::uint64_t, std::less<>> ids_by_name_;
  Operations lent_;
  Operations returned_;  ///< The most recent first.
};

}  // namespace gpuwire::detail
