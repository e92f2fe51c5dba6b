#include "transfer/operation.h"

#include <fmt/core.h>
#include <sched.h>

namespace gpuwire::detail {

Operation::Operation(Resources& resources, GpuWatch& watch, Lease& lease, std::size_t max_pieces)
    : resources_(resources), watch_(watch), lease_(lease), max_pieces_(max_pieces) {
  if (max_pieces == 0 || max_pieces > Session::kMostPieces) {
    throw Error(Layer::config, fmt::format("a request cannot have {} pieces", max_pieces),
                fmt::format("Ask for 1 to {}.", Session::kMostPieces));
  }
  pieces.reserve(max_pieces);
  // On a session that has ended it needs no TransportRequest, since every use is refused.
  if (const auto use = lease.use()) {
    transport_request_ = lease.route->make_request(*this, max_pieces);
    gpu_ = lease.route->gpu;
  }
  runs_on_streams_ = gpu_.has_value();
  if (!gpu_) gpu_ = lease.local->usable_by();
  if (gpu_) stream_wait_.prepare(*gpu_);
  if (gpu_ && !runs_on_streams_) {
    const GpuScope scope(gpu_);
    stream_released_ = resources.completion_flags.take(*gpu_);
  }
  lease.add(*this);
}

Operation::~Operation() {
  wait(Duration::max());
  lease_.remove(*this);
}

TransferStatus Operation::accept(bool writes, std::span<const Piece> asked,
                                 const RequestOptions& options) {
  if (asked.size() > max_pieces_ || (options.signal && !writes) ||
      ((options.stream || options.after) && !gpu_) || (options.stream && options.after) ||
      options.notification.value_or("").size() > Notification::kLongest) {
    return TransferStatus::invalid;
  }
  if (writes ? lease_.is_remote_read_only : lease_.local->is_read_only)
    return TransferStatus::read_only;
  const std::uint64_t local_size = lease_.local->size;
  const std::uint64_t remote_size = lease_.remote.size;
  if (options.signal &&
      !holds_signal(lease_.remote_alignment, remote_size, options.signal->remote_offset)) {
    return TransferStatus::out_of_range;
  }
  pieces.clear();
  bytes = 0;
  if (!add(asked, local_size, remote_size)) return TransferStatus::out_of_range;
  is_cancelled_.store(false, std::memory_order_relaxed);
  is_write = writes;
  signal = options.signal;
  stream = options.stream;
  has_notification_ = options.notification.has_value();
  if (!has_notification_) return TransferStatus::done;
  const std::string_view text(
      notification_.data(), options.notification->copy(notification_.data(), notification_.size()));
  return lease_.connection->notifications().reserve(*this, lease_.remote.id, text)
             ? TransferStatus::done
             : TransferStatus::queue_full;
}

TransferStatus Operation::submit(bool writes, std::span<const Piece> asked,
                                 const RequestOptions& options) {
  if (poll() == TransferStatus::pending) return TransferStatus::busy;
  const TimePoint now = Clock::now();
  lease_.connection->fail_if_silent(now);
  TransferStatus status = accept(writes, asked, options);
  if (status == TransferStatus::done) status = lease_.enter();
  if (status != TransferStatus::done) {
    lease_.connection->notifications().release(*this);
    status_.store(status, std::memory_order_relaxed);
    return status;
  }

  status_.store(TransferStatus::pending, std::memory_order_relaxed);
  deadline_.store(now + resources_.options.request_timeout, std::memory_order_relaxed);
  started_ = false;
  try {
    follow_streams(options);
  } catch (const Error&) {
    finish(TransferStatus::failed);
    return TransferStatus::failed;
  }
  is_watched_ = holds_stream_ || stream_wait_.is_pending();
  if (is_watched_) {
    watch_.add(*this);
  } else {
    start_transport();
  }
  return status_.load(std::memory_order_acquire);
}

void Operation::follow_streams(const RequestOptions& options) {
  stream_wait_.clear();
  if (options.after) return stream_wait_.follow(*gpu_, *options.after);
  if (!options.stream) {
    if (lease_.local->on_gpu() && !options.data_ready)
      stream_wait_.follow(lease_.local->gpu, cuda::kDefaultStream);
    return;
  }
  if (runs_on_streams_) return;
  const GpuScope scope(gpu_);
  stream_wait_.follow(*gpu_, *stream);
  // The host always raises the flag by the request's deadline. The kernel's is a last resort.
  const Duration limit = resources_.options.request_timeout + 1s;
  launch_hold(stream_released_->flag, stream_released_->next_turn(), limit.count(), *stream);
  holds_stream_ = true;
}

void Operation::start_transport() {
  started_ = true;
  try {
    transport_request_->start();
  } catch (const std::exception&) {
    finish(TransferStatus::failed);
  }
}

bool Operation::poll_gpu() {
  if (started_) {
    const CompletionFlag& completion = *completion_.load(std::memory_order_relaxed);
    const bool arrived = completion.read() == completion.turn;
    if (!arrived && Clock::now() < deadline_.load(std::memory_order_relaxed)) return false;
    complete(arrived ? TransferStatus::done : TransferStatus::timed_out);
    return true;
  }
  TransferStatus status = is_cancelled() ? TransferStatus::cancelled : lease_.status();
  try {
    if (status == TransferStatus::done && !stream_wait_.poll()) return false;
  } catch (const Error&) {
    status = TransferStatus::failed;
  }
  if (status == TransferStatus::done) {
    start_transport();
  } else {
    finish(status);
  }
  return true;
}

void Operation::complete_with(const CompletionFlag& completion) {
  completion_.store(&completion, std::memory_order_relaxed);
  // A notification must go out even if nobody polls. Otherwise the caller's own poll is quickest.
  if (has_notification_ || is_watched_) return watch_.add(*this);
  awaited_.store(completion.turn, std::memory_order_release);
}

void Operation::complete(TransferStatus status) {
  // A copy into the mapped memory of a dead peer succeeds, but has delivered nothing.
  const TransferStatus of_peer = lease_.connection->status();
  if (of_peer != TransferStatus::done) status = of_peer;
  if (status != TransferStatus::done || !has_notification_) return finish(status);
  if (is_cancelled()) return finish(TransferStatus::cancelled);
  lease_.connection->notifications().post(*this);
}

void Operation::finish(TransferStatus status) {
  if (std::exchange(holds_stream_, false)) stream_released_->raise();
  if (has_notification_) lease_.connection->notifications().release(*this);
  deadline_.store(kNever, std::memory_order_relaxed);
  lease_.leave();
  Notifier& notifier = resources_.finished;
  // Pairs with poll(), and publishes the data. The request may be destroyed from here on.
  status_.store(status, std::memory_order_release);
  notifier.notify();
}

TransferStatus Operation::poll() {
  std::uint32_t turn = awaited_.load(std::memory_order_acquire);
  if (turn != 0 && completion_.load(std::memory_order_relaxed)->read() == turn &&
      awaited_.compare_exchange_strong(turn, 0)) {
    complete(TransferStatus::done);
  }
  return status_.load(std::memory_order_acquire);
}

void Operation::supervise(TimePoint now) {
  poll();
  if (now < deadline_.load(std::memory_order_relaxed)) return;
  lease_.connection->fail(TransferStatus::timed_out, "did not finish a request in time");
  if (awaited_.exchange(0) != 0) complete(TransferStatus::timed_out);
}

TransferStatus Operation::wait(Duration timeout) {
  const auto ended = [this] { return poll() != TransferStatus::pending; };
  if (ended() || timeout <= 0ns) return poll();
  const TimePoint deadline = deadline_after(timeout);
  const TimePoint spin_until = std::min(deadline, deadline_after(resources_.options.spin));
  while (!ended() && Clock::now() < spin_until) {
    if (awaited_.load(std::memory_order_relaxed) == 0) sched_yield();
  }
  while (!ended() && Clock::now() < deadline) {
    // A GPU rings no bell.
    const bool on_gpu = awaited_.load(std::memory_order_relaxed) != 0;
    resources_.finished.wait_until(std::min(deadline, deadline_after(on_gpu ? 20us : 1s)), ended);
  }
  return poll();
}

}  // namespace gpuwire::detail
