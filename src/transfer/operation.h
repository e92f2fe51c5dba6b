#pragma once

#include <list>

#include "transfer/request_plan.h"
#include "transfer/stream_wait.h"

namespace gpuwire::detail {

class TransferCore;

/// The inside of a Request or a BlockRequest. It is checked, opens what it lacks, waits for its
/// CUDA streams, is carried, stores its signal, sends its notification, and ends. One thread at a
/// time moves it on.
class Operation final : public ProcessStamp,
                        GpuWatch::Item,
                        NotificationSender::Item,
                        Supervisor::Item {
 public:
  /// Adds a request's pieces. It may throw Refusal.
  using AddPieces = std::function<void(GroupList&)>;

  Operation(TransferCore& core, LeaseSource& source, std::shared_ptr<Connection> connection);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Waits if it is pending.
  ~Operation();

  /// For a session: makes all that its requests will need. Throws Error.
  void reserve(const std::shared_ptr<Lease>& lease, std::size_t pieces);

  TransferStatus submit(bool is_write, const AddPieces& add_pieces, const RequestOptions& options);
  /// From any thread.
  TransferStatus poll();
  TransferStatus wait(Duration timeout);
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }
  // As BlockRequest's.
  int event_fd();
  std::string transport();
  std::string reason();

  std::list<Operation>::iterator place;  ///< In the lists of a RemoteState.

 private:
  friend CarrierJob;

  enum class Starter : std::uint8_t { caller, engine };

  /// Hands the operation to the opener.
  struct Opening final : EventLoop::Job {
    explicit Opening(Operation& owner) : operation(owner) {}
    void run() override { operation.arrange_later(); }

    Operation& operation;
  };

  // These throw Refusal or Error.
  void accept(bool is_write, const AddPieces& add_pieces, const RequestOptions& options);
  /// False if the opener has to do it.
  bool try_to_arrange(const RequestOptions& options);
  void follow_streams(const RequestOptions& options);
  void hold_stream(int gpu, CudaStream stream);

  void arrange_later();
  void start(Starter starter);
  void start_job(CarrierJob& job);
  void end_job(TransferStatus status);
  void finish(TransferStatus status);
  /// Finishes with the status that the exception stands for.
  void fail(const std::exception& exception);
  std::shared_ptr<Lease> first_lease();

  bool is_cancelled() const { return is_cancelled_.load(std::memory_order_relaxed); }
  bool poll_gpu() override;
  void supervise(TimePoint now) override;
  void on_notified(TransferStatus status) override { finish(status); }

  Resources& resources_;
  GpuWatch& watch_;
  EventLoop* const opener_;
  const std::shared_ptr<Connection> connection_;
  RequestPlan plan_;
  Opening opening_{*this};
  std::uint64_t notified_registration_ = 0;

  // Of the present request.
  StreamWait stream_wait_;
  /// Unless one job runs on the request's stream, a kernel holds that until this is raised.
  CompletionFlagPool::Handle stream_released_;
  bool holds_stream_ = false;
  /// Its one job is on a GPU, and nothing follows. The caller's own poll is then quickest.
  bool is_left_to_caller_ = false;
  bool has_notification_ = false;
  std::string notification_;
  std::string cause_;  ///< Of a refusal or a failure, if its status does not say it all.
  std::atomic<bool> is_cancelled_{false};
  std::atomic<std::size_t> jobs_left_{0};
  std::atomic<TransferStatus> outcome_{TransferStatus::done};
  std::atomic<const CompletionFlag*> completion_{nullptr};
  /// The completion flag's turn while any thread may end the request on seeing it, or else 0.
  std::atomic<std::uint32_t> awaited_{0};
  std::atomic<TimePoint> deadline_{kNever};
  std::atomic<TransferStatus> status_{TransferStatus::done};
};

}  // namespace gpuwire::detail
