#pragma once

#include "transfer/gpu_watch.h"
#include "transfer/lease.h"
#include "transfer/stream_wait.h"

namespace gpuwire::detail {

/// The inside of a Request. It is checked, waits for its CUDA stream, is carried, sends its
/// notification, and ends. One thread at a time moves it on.
class Operation final : public ProcessStamp,
                        RequestData,
                        GpuWatch::Item,
                        NotificationSender::Item,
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
  TransferStatus accept(bool writes, std::span<const Piece> asked, const RequestOptions& options);
  void follow_streams(const RequestOptions& options);
  void start_transport();
  void finish(TransferStatus status);

  void complete(TransferStatus status) override;
  void complete_with(const CompletionFlag& completion) override;
  bool is_cancelled() const override { return is_cancelled_.load(std::memory_order_relaxed); }
  void supervise(TimePoint now) override;
  bool poll_gpu() override;
  void on_notified(TransferStatus status) override { finish(status); }

  Resources& resources_;
  GpuWatch& watch_;
  Lease& lease_;
  const std::size_t max_pieces_;
  std::unique_ptr<TransportRequest> transport_request_;
  /// The GPU whose streams it can follow, if any.
  std::optional<int> gpu_;
  bool runs_on_streams_ = false;  ///< Its route follows RequestData::stream by itself.
  StreamWait stream_wait_;
  /// For any other route: a kernel holds the request's stream until this is raised.
  CompletionFlagPool::Handle stream_released_;
  bool holds_stream_ = false;
  bool is_watched_ = false;  ///< The GpuWatch started it, so no caller is sure to be polling.
  bool has_notification_ = false;
  std::array<char, Notification::kLongest> notification_{};
  bool started_ = false;
  std::atomic<bool> is_cancelled_{false};

  std::atomic<const CompletionFlag*> completion_{nullptr};
  /// The completion flag's turn while any thread may end the request on seeing it, or else 0.
  std::atomic<std::uint32_t> awaited_{0};
  std::atomic<TimePoint> deadline_{kNever};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
