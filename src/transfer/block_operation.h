#pragma once

#include <list>
#include <map>

#include "gpuwire/remote_engine.h"
#include "transfer/block_pairs.h"
#include "transfer/descriptor.h"
#include "transfer/gpu_batch.h"
#include "transfer/gpu_watch.h"
#include "transfer/lease.h"
#include "transfer/stream_wait.h"

namespace gpuwire::detail {

class RemoteState;

/// The inside of a BlockRequest. Its blocks are sorted into parts, one for each pair of
/// registrations. It opens what those lack, waits for its CUDA stream, moves the parts, sends its
/// notification, and ends. One thread at a time moves it on.
class BlockOperation final : GpuWatch::Item,
                             NotificationSender::Item,
                             Supervised,
                             BlockPairs::Registrations {
 public:
  explicit BlockOperation(RemoteState& remote);
  BlockOperation(const BlockOperation&) = delete;
  BlockOperation& operator=(const BlockOperation&) = delete;
  ~BlockOperation();

  /// It must not be pending.
  void submit(bool is_write, std::span<const Blocks> local, std::span<const Blocks> remote,
              const BlockRequestOptions& options);
  void submit(bool is_write, const BlockSelection& local, const BlockSelection& remote,
              const BlockRequestOptions& options);

  TransferStatus poll() const { return status_.load(); }
  TransferStatus wait(Duration timeout) const;
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }
  std::string transport() const;
  std::string reason() const;

  std::list<BlockOperation>::iterator place;  ///< In the list of its RemoteState.

 private:
  using GpuBatches = std::map<std::pair<int, OtherMemory>, GpuBatch>;

  struct Part final : RequestData, RegistrationPair {
    void complete(TransferStatus status) override { operation->end_part(status); }
    /// Only routes on a GPU call this, and a GpuBatch takes their place.
    void complete_with(const CompletionFlag& /*completion*/) override {
      complete(TransferStatus::failed);
    }
    bool is_cancelled() const override { return operation->is_cancelled_.load(); }
    bool are_parts_starting() const override { return operation->is_starting_.load(); }

    BlockOperation* operation = nullptr;
    bool is_local_read_only = false;
    bool is_local_on_gpu = false;
    std::optional<int> local_gpu;  ///< Also for pinned memory.
    std::shared_ptr<WaitingRequests> local_waiting;
    DescribedRegion remote;
    bool is_used = false;  ///< By the present request.

    /// Weak, so that a spare operation keeps no registration's memory alive.
    std::weak_ptr<Lease> lease;
    // Of the present request, if a GPU copies it.
    std::byte* local_data = nullptr;
    std::byte* remote_data = nullptr;
    // One of these two moves it.
    GpuBatch* batch = nullptr;
    std::unique_ptr<TransportRequest> request;
    std::size_t capacity = 0;
  };

  /// Hands the operation to another thread.
  struct Step final : EventLoop::Job {
    Step(BlockOperation& owner, void (BlockOperation::*next)()) : operation(owner), action(next) {}
    void run() override { (operation.*action)(); }

    BlockOperation& operation;
    void (BlockOperation::*action)();
  };

  // On the caller's thread. These throw Refusal.
  template <class Side>
  void accept(bool is_write, const Side& local, const Side& remote,
              const BlockRequestOptions& options);
  void clear();
  Part& find_pair(std::uint64_t local, std::uint64_t remote) override;
  void follow_streams(const BlockRequestOptions& options);
  /// Until the request has entered its leases, this makes a deregistration wait for it.
  void count_as_waiting();
  void end_waiting();

  /// Whether every part has a lease, and room for its pieces.
  bool is_prepared();
  bool is_quick_to_start() const;
  void prepare();
  void prepare_part(Part& part);
  void start_after_stream();
  void start();
  TransferStatus enter_leases();
  void leave_leases();
  void launch_batches();
  void start_parts();
  void end_part(TransferStatus status);
  void finish(TransferStatus status);

  bool poll_gpu() override;
  void on_notified(TransferStatus status) override { finish(status); }
  void supervise(TimePoint now) override;

  RemoteState& remote_;
  Resources& resources_;
  Step preparing_{*this, &BlockOperation::prepare};
  Step starting_{*this, &BlockOperation::start};
  std::map<RegionPair, Part> parts_;
  GpuBatches batches_;

  // Of the present request.
  bool is_write_ = false;
  BlockPairs blocks_;
  std::vector<Part*> used_;
  std::vector<std::shared_ptr<Lease>> entering_;
  std::vector<Lease*> entered_;  ///< Each lives until it has been left.
  StreamWait stream_wait_;
  std::size_t waiting_parts_ = 0;  ///< The first of used_, which are counted as waiting.
  bool has_notification_ = false;
  std::string notification_;
  std::string cause_;  ///< Of a refusal or a failure, if its status does not say it all.
  TimePoint deadline_;
  std::atomic<bool> is_cancelled_{false};
  std::atomic<bool> is_starting_{false};
  std::atomic<std::size_t> parts_left_{0};
  std::atomic<TransferStatus> outcome_{TransferStatus::done};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
