#include "transfer/block_operation.h"

#include <fmt/core.h>
#include <sched.h>

#include <bit>

#include "base/diagnostics.h"
#include "transfer/remote_state.h"

namespace gpuwire::detail {
namespace {

/// Pairs that a spare operation remembers beyond those of its last request.
constexpr std::size_t kMostUnusedParts = 1024;

void add_pieces(RequestData& work, const BlockPairs& blocks, const BlockPairs::Group& group) {
  std::array<Piece, 64> pieces;
  for (std::size_t done = 0; done < group.count; done += pieces.size()) {
    const std::size_t count = std::min(pieces.size(), group.count - done);
    for (std::size_t i = 0, place = group.first + done; i < count; ++i, ++place) {
      pieces[i] = {group.local(blocks.local_indices()[place]),
                   group.remote(blocks.remote_indices()[place]), group.bytes};
    }
    // BlockPairs has checked them.
    work.add({pieces.data(), count}, UINT64_MAX, UINT64_MAX);
  }
}

}  // namespace

BlockOperation::BlockOperation(RemoteState& remote)
    : remote_(remote), resources_(remote.core->resources) {}

BlockOperation::~BlockOperation() = default;

void BlockOperation::clear() {
  const bool forgets = parts_.size() > used_.size() + kMostUnusedParts;
  for (Part* part : used_) part->is_used = false;
  used_.clear();
  if (forgets) parts_.clear();
  stream_wait_.clear();
  cause_.clear();
  is_cancelled_ = false;
  outcome_ = TransferStatus::done;
}

BlockOperation::Part& BlockOperation::find_pair(std::uint64_t local, std::uint64_t remote) {
  auto found = parts_.find({local, remote});
  if (found == parts_.end()) {
    const std::shared_ptr<const Region> own = remote_.core->find_region(local);
    const std::optional<DescribedRegion> theirs = remote_.find_region(remote);
    if (!own || !theirs) {
      throw Refusal(TransferStatus::stale,
                    own ? fmt::format("no descriptor from '{}' has listed registration {}",
                                      remote_.name, remote)
                        : fmt::format("this engine has no registration {}", local));
    }
    found = parts_.try_emplace({local, remote}).first;
    Part& made = found->second;
    made.operation = this;
    made.may_block = false;
    made.local_id = local;
    made.remote_id = remote;
    made.local_size = own->size;
    made.remote_size = theirs->identity.size;
    made.is_local_read_only = own->is_read_only;
    made.is_local_on_gpu = own->on_gpu();
    made.local_waiting = own->waiting;
    made.local_gpu = own->usable_by();
    made.remote = *theirs;
  }
  Part& part = found->second;
  if (part.is_used) return part;
  if (is_write_ ? part.remote.is_read_only != 0 : part.is_local_read_only)
    throw Refusal(TransferStatus::read_only, "the destination is a read-only registration");
  used_.push_back(&part);
  part.is_used = true;
  part.is_write = is_write_;
  part.block_count = part.block_bytes = 0;
  return part;
}

template <class Side>
void BlockOperation::accept(bool is_write, const Side& local, const Side& remote,
                            const BlockRequestOptions& options) {
  clear();
  is_write_ = is_write;
  Connection& connection = *remote_.connection;
  const TimePoint now = Clock::now();
  deadline_ = now + resources_.options.request_timeout;
  connection.fail_if_silent(now);
  bool is_ready = false;
  bool is_quick = false;
  try {
    has_notification_ = options.notification.has_value();
    if (options.notification.value_or("").size() > RemoteEngine::kLongestNotification) {
      throw Refusal(TransferStatus::invalid, fmt::format("a notification has up to {} bytes",
                                                         RemoteEngine::kLongestNotification));
    }
    notification_ = options.notification.value_or("");
    blocks_.assign(local, remote, *this);
    entering_.reserve(used_.size());
    entered_.reserve(used_.size());
    follow_streams(options);
    is_ready = is_prepared();
    is_quick = is_ready && is_quick_to_start();
    if (!is_quick) {
      blocks_.keep_indices();
      count_as_waiting();
    }
    if (has_notification_ && !connection.notifications().reserve(*this, 0, notification_)) {
      throw Refusal(TransferStatus::queue_full,
                    fmt::format("64 MiB of notifications are waiting for '{}'", remote_.name));
    }
  } catch (const std::exception& exception) {
    const auto* const refusal = dynamic_cast<const Refusal*>(&exception);
    cause_ = exception.what();
    return finish(refusal != nullptr ? refusal->status : TransferStatus::failed);
  }

  // Pairs with RemoteState::close(): either that sees this pending, or this sees it closed.
  status_ = TransferStatus::pending;
  if (connection.status() != TransferStatus::done) return finish(connection.status());
  if (!is_ready) return remote_.opener.post(preparing_);
  if (is_quick || stream_wait_.is_pending()) return start_after_stream();
  remote_.workers.next().post(starting_);
}

void BlockOperation::submit(bool is_write, std::span<const Blocks> local,
                            std::span<const Blocks> remote, const BlockRequestOptions& options) {
  accept(is_write, local, remote, options);
}

void BlockOperation::submit(bool is_write, const BlockSelection& local,
                            const BlockSelection& remote, const BlockRequestOptions& options) {
  accept(is_write, local, remote, options);
}

void BlockOperation::follow_streams(const BlockRequestOptions& options) {
  if (options.after && !used_.empty()) {
    const std::optional<int> gpu = used_.front()->local_gpu;
    if (!gpu) {
      throw Refusal(
          TransferStatus::invalid,
          "a request can follow a stream only if its first block is GPU or pinned memory");
    }
    stream_wait_.follow(*gpu, *options.after);
  }
  if (options.data_ready) return;
  for (const Part* part : used_) {
    if (part->is_local_on_gpu) stream_wait_.follow(*part->local_gpu, cuda::kDefaultStream);
  }
}

void BlockOperation::count_as_waiting() {
  for (const Part* part : used_) {
    // Pairs with TransferCore::remove(): either that sees this request, or this sees it closed.
    ++part->local_waiting->count;
    ++waiting_parts_;
    if (part->local_waiting->is_closed)
      throw Refusal(TransferStatus::stale, "a local registration has ended");
  }
}

void BlockOperation::end_waiting() {
  for (; waiting_parts_ != 0; --waiting_parts_) --used_[waiting_parts_ - 1]->local_waiting->count;
}

bool BlockOperation::is_prepared() {
  for (auto& [key, batch] : batches_) batch.blocks = 0;
  bool has_all = true;
  for (const Part* part : used_) {
    if (part->batch != nullptr) part->batch->blocks += part->block_count;
    has_all = has_all && !part->lease.expired() &&
              (part->batch != nullptr ? part->batch->has_room()
                                      : part->request && part->block_count <= part->capacity);
  }
  return has_all;
}

/// Launching a kernel takes the caller less time than waking a worker would.
bool BlockOperation::is_quick_to_start() const {
  return !stream_wait_.is_pending() && std::ranges::all_of(used_, [](const Part* part) {
    return part->batch != nullptr && !part->batch->may_block();
  });
}

void BlockOperation::prepare_part(Part& part) {
  std::shared_ptr<Lease> lease = part.lease.lock();
  if (!lease) {
    part.request.reset();
    part.lease = lease = remote_.lease_for(part.local_id, part.remote.identity);
  }
  const auto use = lease->use();
  if (!use) throw stale_descriptor();
  if (is_write_ && lease->is_remote_read_only) throw stale_descriptor();
  Route& route = *lease->route;
  part.batch = nullptr;
  if (route.gpu) {
    const std::pair key(*route.gpu, route.other_memory);
    part.batch = &batches_.try_emplace(key, key.first, key.second).first->second;
    part.batch->blocks += part.block_count;
  } else if (!part.request || part.block_count > part.capacity) {
    const std::size_t capacity = std::bit_ceil(part.block_count);
    part.pieces.reserve(capacity);
    part.request = route.make_request(part, capacity);
    part.capacity = capacity;
  }
}

void BlockOperation::prepare() {
  try {
    for (auto& [key, batch] : batches_) batch.blocks = 0;
    for (Part* part : used_) {
      if (is_cancelled_) return finish(TransferStatus::cancelled);
      prepare_part(*part);
    }
    for (auto& [key, batch] : batches_) batch.make_room(resources_.completion_flags);
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    cause_ = fmt::format("{}. {}", error.what(), error.advice());
    const bool is_stale = std::string_view(error.what()) == stale_descriptor().what();
    const TransferStatus of_peer = remote_.connection->status();
    return finish(of_peer != TransferStatus::done ? of_peer
                  : is_stale                      ? TransferStatus::stale
                                                  : TransferStatus::failed);
  }
  start_after_stream();
}

void BlockOperation::start_after_stream() {
  if (!stream_wait_.is_pending()) return start();
  remote_.core->watch->add(*this);
}

// Another thread has last entered or left each lease. Fetching them all first overlaps the misses.
TransferStatus BlockOperation::enter_leases() {
  for (const Part* part : used_) {
    if (const auto& lease = entering_.emplace_back(part->lease.lock())) lease->prefetch();
  }
  TransferStatus status = TransferStatus::done;
  for (std::size_t i = 0; i < used_.size(); ++i) {
    Lease* const lease = entering_[i].get();
    status = lease != nullptr ? lease->enter() : TransferStatus::stale;
    if (status != TransferStatus::done) break;
    entered_.push_back(lease);
    used_[i]->local_data = lease->local->data;
    used_[i]->remote_data = lease->route->mapped;
  }
  entering_.clear();
  if (!entered_.empty()) entered_.front()->add(*this);
  return status;
}

void BlockOperation::leave_leases() {
  for (const Lease* lease : entered_) lease->prefetch();
  if (!entered_.empty()) entered_.front()->remove(*this);
  for (Lease* lease : entered_) lease->leave();
  entered_.clear();
}

void BlockOperation::start() {
  // The count includes this call, so that the operation cannot end while it runs.
  parts_left_ = 1;
  remote_.connection->fail_if_silent(Clock::now());
  const TransferStatus entry = is_cancelled_ ? TransferStatus::cancelled : enter_leases();
  end_waiting();
  if (entry != TransferStatus::done) return end_part(entry);

  launch_batches();
  start_parts();
  end_part(TransferStatus::done);
}

void BlockOperation::launch_batches() {
  if (std::ranges::all_of(batches_, [](const auto& entry) { return entry.second.blocks == 0; }))
    return;
  try {
    for (auto& [key, batch] : batches_) batch.begin();
    for (const BlockPairs::Group& group : blocks_.groups()) {
      const Part& part = *static_cast<const Part*>(group.pair);
      if (part.batch == nullptr) continue;
      const GpuBatch::Side own{part.local_data, group.local, blocks_.local_indices() + group.first};
      const GpuBatch::Side theirs{part.remote_data, group.remote,
                                  blocks_.remote_indices() + group.first};
      part.batch->add(is_write_ ? theirs : own, is_write_ ? own : theirs, group.count, group.bytes);
    }
  } catch (const Error& error) {
    cause_ = error.what();
    outcome_ = TransferStatus::failed;
  }
  ++parts_left_;
  remote_.core->watch->add(*this);
}

void BlockOperation::start_parts() {
  double bytes = 0;
  for (Part* part : used_) {
    bytes += static_cast<double>(part->block_bytes);
    part->pieces.clear();
    part->bytes = 0;
  }
  for (const BlockPairs::Group& group : blocks_.groups()) {
    Part& part = *static_cast<Part*>(group.pair);
    if (part.batch == nullptr) add_pieces(part, blocks_, group);
  }
  is_starting_ = true;
  for (Part* part : used_) {
    if (part->bytes == 0) continue;
    part->share = static_cast<double>(part->bytes) / bytes;
    ++parts_left_;
    try {
      part->request->start();
    } catch (const std::exception&) {
      end_part(TransferStatus::failed);
    }
  }
  is_starting_ = false;
}

bool BlockOperation::poll_gpu() {
  const bool is_late = Clock::now() >= deadline_;
  if (!stream_wait_.is_pending()) {
    const bool arrived =
        std::ranges::all_of(batches_, [](const auto& entry) { return entry.second.done(); });
    if (!arrived && !is_late) return false;
    if (!arrived) supervise(deadline_);
    end_part(arrived ? TransferStatus::done : TransferStatus::timed_out);
    return true;
  }
  TransferStatus status = is_cancelled_ ? TransferStatus::cancelled
                          : is_late     ? TransferStatus::timed_out
                                        : remote_.connection->status();
  try {
    if (status == TransferStatus::done && !stream_wait_.poll()) return false;
  } catch (const Error&) {
    status = TransferStatus::failed;
  }
  if (status == TransferStatus::done) {
    start();
  } else {
    finish(status);
  }
  return true;
}

void BlockOperation::end_part(TransferStatus status) {
  if (status != TransferStatus::done) outcome_ = status;
  if (--parts_left_ != 0) return;
  leave_leases();
  // A copy into the mapped memory of a dead peer succeeds, but has delivered nothing.
  const TransferStatus of_peer = remote_.connection->status();
  status = of_peer != TransferStatus::done ? of_peer : outcome_.load();
  if (status != TransferStatus::done || !has_notification_) return finish(status);
  if (is_cancelled_) return finish(TransferStatus::cancelled);
  remote_.connection->notifications().post(*this);
}

void BlockOperation::supervise(TimePoint now) {
  if (now < deadline_) return;
  remote_.connection->fail(TransferStatus::timed_out, "did not finish a request in time");
}

void BlockOperation::finish(TransferStatus status) {
  end_waiting();
  if (has_notification_) remote_.connection->notifications().release(*this);
  Notifier& notifier = resources_.finished;
  // Pairs with poll(), and publishes the data. The operation may be reused from here on.
  status_ = status;
  notifier.notify();
}

TransferStatus BlockOperation::wait(Duration timeout) const {
  const auto ended = [this] { return poll() != TransferStatus::pending; };
  if (ended() || timeout <= 0ns) return poll();
  const TimePoint deadline = deadline_after(timeout);
  const TimePoint spin_until = std::min(deadline, deadline_after(resources_.options.spin));
  while (!ended() && Clock::now() < spin_until) sched_yield();
  resources_.finished.wait_until(deadline, ended);
  return poll();
}

std::string BlockOperation::transport() const {
  if (poll() != TransferStatus::done || used_.empty()) return {};
  const std::shared_ptr<Lease> lease = used_.front()->lease.lock();
  return lease ? lease->transport : "";
}

std::string BlockOperation::reason() const {
  const TransferStatus status = poll();
  if (status == TransferStatus::pending) return {};
  if (status != TransferStatus::done) {
    if (!cause_.empty()) return cause_;
    return status == remote_.connection->status() ? remote_.connection->describe_failure() : "";
  }
  const std::shared_ptr<Lease> lease = used_.empty() ? nullptr : used_.front()->lease.lock();
  return lease ? lease->reason : "";
}

}  // namespace gpuwire::detail
