#pragma once

#include "memory/gpu.h"
#include "transfer/gpu_watch.h"
#include "transfer/lease.h"

namespace gpuwire::detail {

/// The inside of a Request. It is checked, waits for its CUDA stream, is carried, sends its
/// notification, and ends. One thread at a time moves it on.
class Operation final : Work, GpuWatch::Item, Connection::Notice {
 public:
  /// Throws Error.
  Operation(Resources& resources, GpuWatch& watch, Lease& lease, std::size_t max_pieces);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  TransferStatus submit(bool writes, std::span<const Piece> asked, const RequestOptions& options);
  TransferStatus poll();
  TransferStatus wait(Duration timeout);
  /// From any thread, at any time.
  void supervise(TimePoint now);

 private:
  /// What orders a CUDA stream with a route that knows none.
  struct StreamHold {
    int gpu;
    GpuEvent reached;
    MailboxPool::Handle released;
    bool holding = false;
  };

  TransferStatus accept(bool writes, std::span<const Piece> asked, const RequestOptions& options);
  void hold_stream();
  void carry();
  void finish(TransferStatus status);

  void arrive(TransferStatus status) override;
  void arrive_with(const Mailbox& mailbox) override;
  bool look() override;
  void send_notice() override;
  void on_heard(TransferStatus status) override { finish(status); }

  Resources& resources_;
  GpuWatch& watch_;
  Lease& lease_;
  const std::size_t max_pieces_;
  std::unique_ptr<Carrier> carrier_;
  bool follows_streams_ = false;
  std::optional<StreamHold> hold_;
  std::optional<Notification> notification_;
  bool carried_ = false;

  std::atomic<const Mailbox*> mailbox_{nullptr};
  /// The mailbox's turn while any thread may end the request on seeing it, or else 0.
  std::atomic<std::uint32_t> awaited_{0};
  std::atomic<TimePoint> deadline_{kNever};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
