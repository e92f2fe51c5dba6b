#pragma once

#include <map>

#include "transfer/gpu_watch.h"
#include "transfer/lease.h"

namespace gpuwire::detail {

class Operation;

/// Where requests find their registrations and leases: a session, or a RemoteEngine.
class LeaseSource {
 public:
  struct PairDescription {
    std::shared_ptr<const Region> local;
    RegionIdentity remote;
    bool is_remote_read_only;
    bool has_remote_gaps;
  };

  /// Throws Refusal.
  virtual PairDescription describe_pair(std::uint64_t local, std::uint64_t remote) = 0;
  /// On the opener, if there is one. It may wait for the peer, and throws Error.
  virtual std::shared_ptr<Lease> lease_for(std::uint64_t local, const RegionIdentity& remote) = 0;
  /// Where a request waits for what it lacks. Null for a session, whose requests lack nothing.
  virtual EventLoop* opener() = 0;

 protected:
  ~LeaseSource() = default;
};

/// The groups of a request that one carrier moves.
class CarrierJob final : public RequestData, public GpuWatch::Item {
 public:
  CarrierJob(Operation& operation, Route& route);

  /// Replaces its work.
  void assign(bool writes, std::span<const Group> own_groups);

  void complete(TransferStatus status) override;
  void complete_with(const CompletionFlag& completion) override;
  bool is_cancelled() const override;
  bool poll_gpu() override;

  // As its routes have them.
  const std::optional<int> gpu;
  const bool keeps_signal_last;
  const bool copies_indices_at_start;
  const std::unique_ptr<TransportRequest> request;

 private:
  Operation& operation_;
  const CompletionFlag* completion_ = nullptr;
};

/// What one request moves, by which leases and carriers. It keeps all that it has made for the next
/// request. One thread at a time may use it.
class RequestPlan final : GroupList::Registrations {
 public:
  /// A pair of registrations that requests have used.
  struct Part : RegistrationPair {
    bool is_local_read_only = false;
    bool is_remote_read_only = false;
    bool has_remote_gaps = false;
    std::optional<int> local_gpu;  ///< Also for pinned memory.
    std::shared_ptr<WaitingRequests> local_waiting;
    /// Weak, so that a spare plan keeps no registration's memory alive.
    std::weak_ptr<Lease> lease;
    // Of the present request.
    bool is_used = false;
    Lease* entered = nullptr;  ///< It lives until it has been left.
  };

  RequestPlan(Operation& operation, LeaseSource& source, const TransferOptions& options);

  /// Makes all that a request of up to that many pieces on this lease needs. Throws Error.
  void reserve(const std::shared_ptr<Lease>& lease, std::size_t pieces);

  /// Forgets the last request. Add the next one's pieces to the result.
  GroupList& begin(bool is_write);
  // These throw Refusal.
  void end_list(const std::optional<Signal>& signal);
  /// Enters the leases and makes the jobs. Returns false if that would have to wait, and may not.
  /// If it does wait, it may throw Error too.
  bool try_to_arrange(bool may_wait);
  /// Makes a deregistration wait for the request, until it has been arranged or has left.
  void count_as_waiting();
  void keep_indices() { list_.keep_indices(); }
  void leave();

  bool is_write() const { return is_write_; }
  std::uint64_t bytes() const { return list_.bytes(); }
  /// The first is that of the first piece.
  std::span<Part* const> parts() const { return used_; }
  std::span<CarrierJob* const> jobs() const { return used_jobs_; }
  /// Whether a signal has to wait for the end of jobs().
  bool has_late_signal() const { return late_signal_job_ != nullptr; }
  CarrierJob& take_late_signal();
  /// Whether some pieces go through a relay because they are short.
  bool packs_short_pieces() const { return packs_short_pieces_; }

 private:
  Part& find_part(std::uint64_t local, std::uint64_t remote);
  /// The same, for the present request.
  Part& find_pair(std::uint64_t local, std::uint64_t remote) override;
  bool try_to_enter(Part& part, bool may_wait);
  bool is_short(const Group& group) const;
  /// Null if it would have to wait, and may not.
  CarrierJob* find_job(Lease& lease, bool packs, bool may_wait);
  bool try_to_make_jobs(bool may_wait);
  bool try_to_place_signal(bool may_wait);
  void end_waiting();

  Operation& operation_;
  LeaseSource& source_;
  const std::uint64_t pack_below_bytes_;
  std::map<RegionPair, Part> parts_;
  std::map<std::uint64_t, CarrierJob> jobs_;  ///< By carrier.

  // Of the present request.
  bool is_write_ = false;
  GroupList list_{*this};
  std::vector<Part*> used_;
  std::size_t waiting_parts_ = 0;  ///< The first of used_, which are counted as waiting.
  std::vector<CarrierJob*> used_jobs_;
  bool packs_short_pieces_ = false;
  std::optional<Signal> signal_;
  const Part* signal_part_ = nullptr;
  CarrierJob* late_signal_job_ = nullptr;
};

}  // namespace gpuwire::detail
