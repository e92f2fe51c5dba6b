#include "transfer/operation.h"

#include <fmt/core.h>
#include <sched.h>

#include "base/diagnostics.h"
#include "transfer/core.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kUsualNotificationBytes = 256;

/// The GPU to which a stream belongs that a request on this part names.
std::optional<int> gpu_of_streams(const Route* route, std::optional<int> local_gpu) {
  return route != nullptr && route->gpu ? route->gpu : local_gpu;
}

}  // namespace

CarrierJob::CarrierJob(Operation& operation, Route& route)
    : gpu(route.gpu),
      keeps_signal_last(route.keeps_signal_last),
      copies_indices_at_start(route.copies_indices_at_start),
      request(route.make_request(*this)),
      operation_(operation) {}

void CarrierJob::assign(bool writes, std::span<const Group> own_groups) {
  is_write = writes;
  groups = own_groups;
  bytes = 0;
  for (const Group& group : groups) bytes += group.bytes;
  signal.reset();
  stream.reset();
  may_block = false;
}

void CarrierJob::complete(TransferStatus status) {
  operation_.end_job(status);
}

void CarrierJob::complete_with(const CompletionFlag& completion) {
  completion_ = &completion;
  if (!operation_.is_left_to_caller_) return operation_.watch_.add(*this);
  operation_.completion_.store(&completion, std::memory_order_relaxed);
  operation_.awaited_.store(completion.turn, std::memory_order_release);
}

bool CarrierJob::is_cancelled() const {
  return operation_.is_cancelled();
}

bool CarrierJob::poll_gpu() {
  const bool has_arrived = completion_->read() == completion_->turn;
  if (!has_arrived) {
    const TimePoint now = Clock::now();
    if (now < operation_.deadline_.load(std::memory_order_relaxed)) return false;
    operation_.supervise(now);
  }
  complete(has_arrived ? TransferStatus::done : TransferStatus::timed_out);
  return true;
}

Operation::Operation(TransferCore& core, LeaseSource& source,
                     std::shared_ptr<Connection> connection)
    : resources_(core.resources),
      watch_(*core.watch),
      opener_(source.opener()),
      connection_(std::move(connection)),
      plan_(*this, source, resources_.options) {
  notification_.reserve(kUsualNotificationBytes);
  resources_.supervisor.add(*this);
}

Operation::~Operation() {
  wait(Duration::max());
  resources_.supervisor.remove(*this);
}

void Operation::reserve(const std::shared_ptr<Lease>& lease, std::size_t pieces) {
  notified_registration_ = lease->remote.id;
  plan_.reserve(lease, pieces);
  const auto use = lease->use();
  const auto gpu = gpu_of_streams(use ? lease->route.get() : nullptr, lease->local->usable_by());
  if (!gpu) return;
  stream_wait_.prepare(*gpu);
  stream_released_ = resources_.completion_flags.take(*gpu);
}

TransferStatus Operation::submit(bool is_write, const AddPieces& add_pieces,
                                 const RequestOptions& options) {
  if (poll() == TransferStatus::pending) return TransferStatus::busy;
  const TimePoint now = Clock::now();
  connection_->fail_if_silent(now);
  // Pairs with RemoteState::close(): either that sees this pending, or this sees it closed.
  status_ = TransferStatus::pending;
  deadline_.store(now + resources_.options.request_timeout, std::memory_order_relaxed);
  bool is_arranged = false;
  bool starts_now = false;
  try {
    accept(is_write, add_pieces, options);
    is_arranged = try_to_arrange(options);
    if (!is_arranged) plan_.count_as_waiting();
    follow_streams(options);
    starts_now = is_arranged && !holds_stream_ && !stream_wait_.is_pending();
    if (!starts_now || !std::ranges::all_of(plan_.jobs(), &CarrierJob::copies_indices_at_start))
      plan_.keep_indices();
  } catch (const std::exception& exception) {
    fail(exception);
    return status_;
  }
  if (starts_now) {
    start(Starter::caller);
  } else {
    is_arranged ? watch_.add(*this) : opener_->post(opening_);
  }
  return status_.load(std::memory_order_acquire);
}

void Operation::accept(bool is_write, const AddPieces& add_pieces, const RequestOptions& options) {
  GroupList& list = plan_.begin(is_write);
  stream_wait_.clear();
  cause_.clear();
  is_cancelled_.store(false, std::memory_order_relaxed);
  has_notification_ = options.notification.has_value();
  if (options.stream && options.after)
    throw Refusal(TransferStatus::invalid, "a request cannot have both `stream` and `after`");
  if (options.notification.value_or("").size() > Notification::kLongest) {
    throw Refusal(TransferStatus::invalid,
                  fmt::format("a notification has up to {} bytes", Notification::kLongest));
  }
  add_pieces(list);
  plan_.end_list(options.signal);
  if (const TransferStatus status = connection_->status(); status != TransferStatus::done)
    throw Refusal(status, "");
  if (!has_notification_) return;
  notification_ = *options.notification;
  if (!connection_->notifications().reserve(*this, notified_registration_, notification_)) {
    throw Refusal(
        TransferStatus::queue_full,
        fmt::format("64 MiB of notifications are waiting for '{}'", connection_->peer_name));
  }
}

bool Operation::try_to_arrange(const RequestOptions& options) {
  if (plan_.try_to_arrange(opener_ == nullptr)) return true;
  // A stream is dealt with on this thread, and only a route tells how, or on which GPU.
  if (!options.stream && (!options.after || plan_.parts().front()->local_gpu)) return false;
  opener_->call([this] { plan_.try_to_arrange(true); });
  return true;
}

void Operation::follow_streams(const RequestOptions& options) {
  if ((options.stream || options.after) && !plan_.parts().empty()) {
    const RequestPlan::Part& first = *plan_.parts().front();
    const auto gpu =
        gpu_of_streams(first.entered != nullptr ? first.route : nullptr, first.local_gpu);
    if (!gpu) {
      throw Refusal(
          TransferStatus::invalid,
          "a request can follow a stream only if its first block is GPU or pinned memory");
    }
    const auto jobs = plan_.jobs();
    if (options.stream && jobs.size() == 1 && jobs[0]->gpu == gpu && !plan_.has_late_signal()) {
      jobs[0]->stream = options.stream;
      return;
    }
    stream_wait_.follow(*gpu, options.stream ? *options.stream : *options.after);
    if (options.stream) hold_stream(*gpu, *options.stream);
  }
  if (options.data_ready) return;
  for (const RequestPlan::Part* part : plan_.parts()) {
    if (part->local.on_gpu()) stream_wait_.follow(part->local.gpu, cuda::kDefaultStream);
  }
}

void Operation::hold_stream(int gpu, CudaStream stream) {
  if (!stream_released_ || stream_released_.get_deleter().gpu != gpu)
    stream_released_ = resources_.completion_flags.take(gpu);
  const GpuScope scope(gpu);
  // The host always raises the flag by the request's deadline. The kernel's is a last resort.
  const Duration limit = resources_.options.request_timeout + 1s;
  launch_hold(stream_released_->flag, stream_released_->next_turn(), limit.count(), stream);
  holds_stream_ = true;
}

void Operation::arrange_later() {
  if (is_cancelled()) return finish(TransferStatus::cancelled);
  try {
    plan_.try_to_arrange(true);
  } catch (const std::exception& exception) {
    return fail(exception);
  }
  if (!poll_gpu()) watch_.add(*this);
}

bool Operation::poll_gpu() {
  connection_->fail_if_silent(Clock::now());
  const TransferStatus status = is_cancelled() ? TransferStatus::cancelled : connection_->status();
  try {
    if (status == TransferStatus::done && !stream_wait_.poll()) return false;
  } catch (const Error& error) {
    fail(error);
    return true;
  }
  status == TransferStatus::done ? start(Starter::engine) : finish(status);
  return true;
}

void Operation::start(Starter starter) {
  const auto jobs = plan_.jobs();
  is_left_to_caller_ = starter == Starter::caller && jobs.size() == 1 &&
                       (opener_ == nullptr || jobs[0]->copies_indices_at_start) &&
                       !has_notification_ && !plan_.has_late_signal() &&
                       !resources_.has_event_file();
  outcome_.store(TransferStatus::done, std::memory_order_relaxed);
  // The count includes this call, so that the operation cannot end while it runs.
  jobs_left_.store(jobs.size() + 1, std::memory_order_relaxed);
  for (CarrierJob* job : jobs) {
    job->may_block = starter == Starter::caller && opener_ == nullptr;
    start_job(*job);
  }
  end_job(TransferStatus::done);
}

void Operation::start_job(CarrierJob& job) {
  try {
    job.request->start();
  } catch (const std::exception& exception) {
    Diagnostics().guard([&] { cause_ = exception.what(); });
    end_job(TransferStatus::failed);
  }
}

void Operation::end_job(TransferStatus status) {
  if (status != TransferStatus::done) outcome_.store(status, std::memory_order_relaxed);
  // acq_rel carries every job's data and status to the thread of the last.
  if (jobs_left_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  // A copy into the mapped memory of a dead peer succeeds, but has delivered nothing.
  status = connection_->status();
  if (status == TransferStatus::done) status = outcome_.load(std::memory_order_relaxed);
  if (status != TransferStatus::done || (!has_notification_ && !plan_.has_late_signal()))
    return finish(status);
  if (is_cancelled()) return finish(TransferStatus::cancelled);
  if (!plan_.has_late_signal()) return connection_->notifications().post(*this);
  jobs_left_.store(1, std::memory_order_relaxed);
  start_job(plan_.take_late_signal());
}

void Operation::fail(const std::exception& exception) {
  const auto* const refusal = dynamic_cast<const Refusal*>(&exception);
  TransferStatus status = refusal != nullptr ? refusal->status : connection_->status();
  Diagnostics().guard([&] {
    const Error error = as_error(exception);
    cause_ =
        refusal != nullptr ? refusal->what() : fmt::format("{}. {}", error.what(), error.advice());
    if (status == TransferStatus::done &&
        std::string_view(error.what()) == stale_descriptor().what())
      status = TransferStatus::stale;
  });
  finish(status == TransferStatus::done ? TransferStatus::failed : status);
}

void Operation::finish(TransferStatus status) {
  if (std::exchange(holds_stream_, false)) stream_released_->raise();
  if (has_notification_) connection_->notifications().release(*this);
  PeerAccount& account = connection_->account();
  account.add(&PeerCounters::requests);
  if (status != TransferStatus::done) {
    account.add(&PeerCounters::failed);
  } else {
    account.add(plan_.is_write() ? &PeerCounters::bytes_written : &PeerCounters::bytes_read,
                plan_.bytes());
    if (has_notification_) account.add(&PeerCounters::notifications_sent);
  }
  deadline_.store(kNever, std::memory_order_relaxed);
  plan_.leave();
  Resources& resources = resources_;
  // Pairs with poll(), and publishes the data. The operation may be reused from here on.
  status_ = status;
  resources.finished.notify();
  resources.signal_event();
}

TransferStatus Operation::poll() {
  std::uint32_t turn = awaited_.load(std::memory_order_acquire);
  if (turn != 0 && completion_.load(std::memory_order_relaxed)->read() == turn &&
      awaited_.compare_exchange_strong(turn, 0)) {
    end_job(TransferStatus::done);
  }
  return status_;
}

void Operation::supervise(TimePoint now) {
  poll();
  if (now < deadline_.load(std::memory_order_relaxed)) return;
  connection_->fail(TransferStatus::timed_out, "did not finish a request in time");
  if (awaited_.exchange(0) != 0) end_job(TransferStatus::timed_out);
}

TransferStatus Operation::wait(Duration timeout) {
  const auto has_ended = [this] { return poll() != TransferStatus::pending; };
  if (has_ended() || timeout <= 0ns) return poll();
  const TimePoint deadline = deadline_after(timeout);
  const TimePoint start = Clock::now();
  for (TimePoint now = start; !has_ended() && now < deadline; now = Clock::now()) {
    const bool is_on_gpu = awaited_.load(std::memory_order_relaxed) != 0;
    // A GPU wakes nobody, so a sleep would add some 80 µs to its copy.
    if (now - start >= resources_.options.spin * (is_on_gpu ? 10 : 1)) break;
    if (!is_on_gpu || now - start >= resources_.options.spin) sched_yield();
  }
  while (!has_ended() && Clock::now() < deadline) {
    const bool is_on_gpu = awaited_.load(std::memory_order_relaxed) != 0;
    resources_.finished.wait_until(std::min(deadline, deadline_after(is_on_gpu ? 20us : 1s)),
                                   has_ended);
  }
  return poll();
}

int Operation::event_fd() {
  const int file = resources_.open_event_file();
  // It may have started before there was such a file, when only its caller would poll the GPU.
  if (awaited_.exchange(0) != 0) watch_.add(*plan_.jobs().front());
  return file;
}

std::shared_ptr<Lease> Operation::first_lease() {
  if (poll() != TransferStatus::done || plan_.parts().empty()) return nullptr;
  return plan_.parts().front()->lease.lock();
}

std::string Operation::transport() {
  const std::shared_ptr<Lease> lease = first_lease();
  return lease ? lease->transport : "";
}

std::string Operation::reason() {
  if (const std::shared_ptr<Lease> lease = first_lease())
    return lease->reason + (plan_.packs_short_pieces() ? "; short pieces were packed" : "");
  const TransferStatus status = poll();
  if (status == TransferStatus::pending || status == TransferStatus::done) return {};
  return cause_.empty() && status == connection_->status() ? connection_->describe_failure()
                                                           : cause_;
}

}  // namespace gpuwire::detail
