#pragma once

#include "memory/gpu.h"
#include "transfer/gpu_watch.h"
#include "transfer/lease.h"

namespace gpuwire::detail {

/// The inside of a Request. It is checked, waits for its CUDA stream, is carried, sends its
/// notification, and ends. One thread at a time moves it on.
class Operation final : public ProcessStamp,
                        RequestData,
                        GpuWatch::Item,
                        Connection::PendingNotification,
                        Supervised {
 public:
  /// Throws Error.
  Operation(Resources& resources, GpuWatch& watch, Lease& lease, std::size_t max_pieces);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  TransferStatus submit(bool writes, std::span<const Piece> asked, const RequestOptions& options);
  TransferStatus poll();
  TransferStatus wait(Duration timeout);
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }

 private:
  /// What orders a CUDA stream with a route that knows none.
  struct StreamHold {
    int gpu;
    GpuEvent reached;
    CompletionFlagPool::Handle released;
    bool holding = false;
  };

  TransferStatus accept(bool writes, std::span<const Piece> asked, const RequestOptions& options);
  void hold_stream();
  void start_transport();
  void finish(TransferStatus status);

  void complete(TransferStatus status) override;
  void complete_with(const CompletionFlag& completion) override;
  bool is_cancelled() const override { return is_cancelled_.load(std::memory_order_relaxed); }
  void supervise(TimePoint now) override;
  bool poll_gpu() override;
  void send_notification() override;
  void on_acknowledged(TransferStatus status) override { finish(status); }

  Resources& resources_;
  GpuWatch& watch_;
  Lease& lease_;
  const std::size_t max_pieces_;
  std::unique_ptr<TransportRequest> transport_request_;
  bool follows_streams_ = false;
  std::optional<StreamHold> hold_;
  std::optional<Notification> notification_;
  bool started_ = false;
  std::atomic<bool> is_cancelled_{false};

  std::atomic<const CompletionFlag*> completion_{nullptr};
  /// The completion flag's turn while any thread may end the request on seeing it, or else 0.
  std::atomic<std::uint32_t> awaited_{0};
  std::atomic<TimePoint> deadline_{kNever};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
