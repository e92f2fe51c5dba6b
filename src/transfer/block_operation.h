#pragma once

#include <list>
#include <map>

#include "gpuwire/remote_engine.h"
#include "memory/gpu.h"
#include "transfer/descriptor.h"
#include "transfer/gpu_copy.h"
#include "transfer/gpu_watch.h"
#include "transfer/lease.h"

namespace gpuwire::detail {

class RemoteState;

inline std::uint64_t stride_of(const Blocks& blocks) {
  return blocks.stride != 0 ? blocks.stride : blocks.bytes;
}

/// The inside of a BlockRequest. Its blocks are sorted into parts, one for each pair of
/// registrations. It opens what those lack, waits for its CUDA stream, moves the parts, sends its
/// notification, and ends. One thread at a time moves it on.
class BlockOperation final : GpuWatch::Item, Connection::PendingNotification, Supervised {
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
  /// The parts that one GPU copies to or from one kind of memory, which share a kernel.
  struct GpuBatch {
    std::optional<GpuCopy> copy;
    std::optional<GpuStream> stream;
    std::size_t capacity = 0;
    std::size_t pieces = 0;  ///< In the present request.
  };
  using GpuBatches = std::map<std::pair<int, OtherMemory>, GpuBatch>;

  struct Part final : RequestData {
    void complete(TransferStatus status) override { operation->end_part(status); }
    /// Only routes on a GPU call this, and a GpuBatch takes their place.
    void complete_with(const CompletionFlag& /*completion*/) override {
      complete(TransferStatus::failed);
    }
    bool is_cancelled() const override { return operation->is_cancelled_.load(); }
    bool are_parts_starting() const override { return operation->is_starting_.load(); }

    bool joins(const Blocks& own, const Blocks& theirs) const {
      return own.registration == local_id && theirs.registration == remote.identity.id;
    }

    BlockOperation* operation = nullptr;
    std::uint64_t local_id = 0;
    std::uint64_t local_size = 0;
    bool is_local_read_only = false;
    std::optional<int> local_gpu;
    DescribedRegion remote;
    bool is_used = false;  ///< By the present request.

    /// Weak, so that a spare operation keeps no registration's memory alive.
    std::weak_ptr<Lease> lease;
    Lease* entered = nullptr;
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
  template <class AddBlocks>
  void accept(bool is_write, const BlockRequestOptions& options, const AddBlocks& add_blocks);
  void clear();
  Part& part_for(std::uint64_t local, std::uint64_t remote);
  static void add_pieces(Part& part, std::span<const Piece> pieces);
  void mark_stream(CudaStream stream);

  /// Whether every part has a lease, and room for its pieces.
  bool is_prepared();
  void prepare();
  void prepare_part(Part& part);
  void start_after_stream();
  void start();
  TransferStatus enter_leases();
  void leave_leases();
  void launch_batches();
  void end_part(TransferStatus status);
  void finish(TransferStatus status);

  bool poll_gpu() override;
  void send_notification() override;
  void on_acknowledged(TransferStatus status) override { finish(status); }
  void supervise(TimePoint now) override;

  RemoteState& remote_;
  Resources& resources_;
  Step preparing_{*this, &BlockOperation::prepare};
  Step starting_{*this, &BlockOperation::start};
  std::map<RegionPair, Part> parts_;
  GpuBatches batches_;
  std::map<int, GpuEvent> stream_marks_;  ///< By GPU.

  // Of the present request.
  bool is_write_ = false;
  std::vector<Part*> used_;
  const GpuEvent* awaited_mark_ = nullptr;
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
