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

struct Refusal : std::runtime_error {
  Refusal(TransferStatus why, const std::string& cause) : runtime_error(cause), status(why) {}
  TransferStatus status;
};

[[noreturn, gnu::cold]] void refuse_range(const char* side, std::uint64_t offset,
                                          std::uint64_t bytes, std::uint64_t size) {
  throw Refusal(TransferStatus::out_of_range,
                fmt::format("{} bytes at offset {} lie outside a {} registration of {} bytes",
                            bytes, offset, side, size));
}

[[noreturn, gnu::cold]] void refuse_pair(const char* what, std::uint64_t local,
                                         std::uint64_t remote) {
  throw Refusal(TransferStatus::invalid,
                fmt::format("the local and remote {} differ: {} and {}", what, local, remote));
}

std::uint64_t add_or_saturate(std::uint64_t a, std::uint64_t b) {
  return a + std::min(b, UINT64_MAX - a);
}

inline void require_few(std::uint64_t pieces) {
  if (pieces <= Session::kMostPieces) return;
  throw Refusal(TransferStatus::invalid,
                fmt::format("a request has up to {} blocks", Session::kMostPieces));
}

/// Pieces are worked out this many at a time, and then checked and merged.
using PieceGroup = std::array<Piece, 128>;

/// One run of a BlockList, with the index of its first block.
struct NumberedRun : Blocks {
  bool has(std::uint64_t index) const { return index - start < count; }
  std::uint64_t offset_of(std::uint64_t index) const { return offset + (index - start) * stride; }

  std::uint64_t start;
};

NumberedRun find_run(std::span<const Blocks> runs, std::span<const std::uint64_t> starts,
                     std::uint64_t index) {
  if (index >= starts.back()) {
    throw Refusal(TransferStatus::out_of_range,
                  fmt::format("there is no block {} in a list of {}", index, starts.back()));
  }
  const auto number = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
  return {runs[number], starts[number]};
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
  awaited_mark_ = nullptr;
  cause_.clear();
  is_cancelled_ = false;
  outcome_ = TransferStatus::done;
}

BlockOperation::Part& BlockOperation::part_for(std::uint64_t local, std::uint64_t remote) {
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
    made.local_size = own->size;
    made.is_local_read_only = own->is_read_only;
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
  part.pieces.clear();
  part.bytes = 0;
  return part;
}

void BlockOperation::add_pieces(Part& part, std::span<const Piece> pieces) {
  const std::uint64_t remote_size = part.remote.identity.size;
  const Piece* const bad = part.add(pieces, part.local_size, remote_size);
  if (bad == nullptr) return;
  if (!fits(bad->local_offset, bad->bytes, part.local_size))
    refuse_range("local", bad->local_offset, bad->bytes, part.local_size);
  refuse_range("remote", bad->remote_offset, bad->bytes, remote_size);
}

template <class AddBlocks>
void BlockOperation::accept(bool is_write, const BlockRequestOptions& options,
                            const AddBlocks& add_blocks) {
  clear();
  is_write_ = is_write;
  Connection& connection = *remote_.connection;
  const TimePoint now = Clock::now();
  deadline_ = now + resources_.options.request_timeout;
  connection.fail_if_silent(now);
  try {
    has_notification_ = options.notification.has_value();
    if (options.notification.value_or("").size() > RemoteEngine::kLongestNotification) {
      throw Refusal(TransferStatus::invalid, fmt::format("a notification has up to {} bytes",
                                                         RemoteEngine::kLongestNotification));
    }
    notification_ = options.notification.value_or("");
    add_blocks();
    if (options.after) mark_stream(*options.after);
  } catch (const std::exception& exception) {
    const auto* const refusal = dynamic_cast<const Refusal*>(&exception);
    cause_ = exception.what();
    status_ = refusal != nullptr ? refusal->status : TransferStatus::failed;
    return;
  }

  // Pairs with RemoteState::close(): either that sees this pending, or this sees it closed.
  status_ = TransferStatus::pending;
  if (connection.status() != TransferStatus::done) return finish(connection.status());
  if (!is_prepared()) return remote_.opener.post(preparing_);
  // Launching a kernel takes the caller less time than waking a worker would.
  const bool is_quick = std::ranges::all_of(used_, &Part::batch) &&
                        std::ranges::none_of(batches_, [](const auto& entry) {
                          return entry.first.second == OtherMemory::pageable;
                        });
  if (is_quick || used_.empty() || awaited_mark_ != nullptr) return start_after_stream();
  remote_.workers.next().post(starting_);
}

void BlockOperation::submit(bool is_write, std::span<const Blocks> local,
                            std::span<const Blocks> remote, const BlockRequestOptions& options) {
  accept(is_write, options, [&] {
    if (local.size() != remote.size()) refuse_pair("lists' lengths", local.size(), remote.size());
    Part* part = nullptr;
    std::uint64_t count = 0;
    PieceGroup group;
    std::size_t held = 0;
    const auto add_group = [&] {
      if (held != 0) add_pieces(*part, {group.data(), std::exchange(held, 0)});
    };
    for (std::size_t i = 0; i < local.size(); ++i) {
      const Blocks own = local[i];
      const Blocks theirs = remote[i];
      if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
      if (own.count != theirs.count) refuse_pair("counts of blocks", own.count, theirs.count);
      require_few(count = add_or_saturate(count, own.count));
      if (part == nullptr || !part->joins(own, theirs)) {
        add_group();
        part = &part_for(own.registration, theirs.registration);
      }
      Piece piece{own.offset, theirs.offset, own.bytes};
      for (std::uint64_t left = own.count; left > 0;) {
        group[held++] = piece;
        if (held == group.size()) add_group();
        if (--left == 0) break;
        piece.local_offset = add_or_saturate(piece.local_offset, stride_of(own));
        piece.remote_offset = add_or_saturate(piece.remote_offset, stride_of(theirs));
      }
    }
    add_group();
  });
}

void BlockOperation::submit(bool is_write, const BlockSelection& local,
                            const BlockSelection& remote, const BlockRequestOptions& options) {
  accept(is_write, options, [&] {
    const std::size_t count = local.indices.size();
    if (count != remote.indices.size()) refuse_pair("lists' lengths", count, remote.indices.size());
    require_few(count);
    const std::span here = local.indices;
    const std::span there = remote.indices;
    Part* part = nullptr;
    PieceGroup group;
    for (std::size_t i = 0; i < count;) {
      const NumberedRun own = find_run(local.list.runs_, local.list.starts_, here[i]);
      const NumberedRun theirs = find_run(remote.list.runs_, remote.list.starts_, there[i]);
      if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
      if (part == nullptr || !part->joins(own, theirs))
        part = &part_for(own.registration, theirs.registration);
      const std::size_t end = std::min(count, i + group.size());
      Piece* next = group.data();
      for (; i < end && own.has(here[i]) && theirs.has(there[i]); ++i)
        *next++ = {own.offset_of(here[i]), theirs.offset_of(there[i]), own.bytes};
      add_pieces(*part, {group.data(), next});
    }
  });
}

void BlockOperation::mark_stream(CudaStream stream) {
  const std::optional<int> gpu = used_.empty() ? std::nullopt : used_.front()->local_gpu;
  if (!gpu) {
    throw Refusal(TransferStatus::invalid,
                  "a request can follow a stream only if its first block is GPU or pinned memory");
  }
  const GpuScope scope(gpu);
  GpuEvent& mark = stream_marks_[*gpu];
  mark.record(stream);
  awaited_mark_ = &mark;
}

bool BlockOperation::is_prepared() {
  for (auto& [key, batch] : batches_) batch.pieces = 0;
  bool has_all = true;
  for (const Part* part : used_) {
    const std::size_t pieces = part->pieces.size();
    has_all = has_all && !part->lease.expired() &&
              (part->batch != nullptr ? (part->batch->pieces += pieces) <= part->batch->capacity
                                      : part->request && pieces <= part->capacity);
  }
  return has_all;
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
  part.batch = route.gpu ? &batches_[{*route.gpu, route.other_memory}] : nullptr;
  if (part.batch != nullptr) {
    part.batch->pieces += part.pieces.size();
  } else if (!part.request || part.pieces.size() > part.capacity) {
    const std::size_t capacity = std::bit_ceil(part.pieces.size());
    part.request = route.make_request(part, capacity);
    part.capacity = capacity;
  }
}

void BlockOperation::prepare() {
  try {
    for (auto& [key, batch] : batches_) batch.pieces = 0;
    for (Part* part : used_) {
      if (is_cancelled_) return finish(TransferStatus::cancelled);
      prepare_part(*part);
    }
    for (auto& [key, batch] : batches_) {
      if (batch.pieces <= batch.capacity) continue;
      const GpuScope scope(key.first);
      if (!batch.stream) batch.stream.emplace();
      batch.capacity = 0;
      batch.copy.emplace(resources_.completion_flags, key.first, key.second,
                         std::bit_ceil(batch.pieces));
      batch.capacity = std::bit_ceil(batch.pieces);
    }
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
  if (awaited_mark_ == nullptr) return start();
  remote_.core->watch->add(*this);
}

TransferStatus BlockOperation::enter_leases() {
  for (Part* part : used_) {
    const std::shared_ptr<Lease> lease = part->lease.lock();
    const TransferStatus status = lease ? lease->enter() : TransferStatus::stale;
    if (status != TransferStatus::done) return status;
    part->entered = lease.get();  // It lives until it has been left.
    if (part == used_.front()) lease->add(*this);
  }
  return TransferStatus::done;
}

void BlockOperation::leave_leases() {
  for (Part* part : used_) {
    if (part->entered == nullptr) break;
    if (part == used_.front()) part->entered->remove(*this);
    std::exchange(part->entered, nullptr)->leave();
  }
}

void BlockOperation::start() {
  // The count includes this call, so that the operation cannot end while it runs.
  parts_left_ = 1;
  remote_.connection->fail_if_silent(Clock::now());
  const TransferStatus entry = is_cancelled_ ? TransferStatus::cancelled : enter_leases();
  if (entry != TransferStatus::done) return end_part(entry);

  double bytes = 0;
  for (const Part* part : used_) bytes += static_cast<double>(part->bytes);
  launch_batches();
  is_starting_ = true;
  for (Part* part : used_) {
    if (part->batch != nullptr || part->bytes == 0) continue;
    part->share = static_cast<double>(part->bytes) / bytes;
    ++parts_left_;
    try {
      part->request->start();
    } catch (const std::exception&) {
      end_part(TransferStatus::failed);
    }
  }
  is_starting_ = false;
  end_part(TransferStatus::done);
}

void BlockOperation::launch_batches() {
  bool has_any = false;
  for (const Part* part : used_) {
    if (part->batch == nullptr) continue;
    part->batch->copy->add(part->pieces, part->entered->local->data, part->entered->route->mapped,
                           is_write_);
    has_any = has_any || !part->pieces.empty();
  }
  if (!has_any) return;
  for (auto& [key, batch] : batches_) {
    if (batch.pieces == 0) continue;
    try {
      const GpuScope scope(key.first);
      batch.copy->launch(batch.stream->get());
    } catch (const Error& error) {
      batch.copy->discard();
      cause_ = error.what();
      outcome_ = TransferStatus::failed;
    }
  }
  ++parts_left_;
  remote_.core->watch->add(*this);
}

bool BlockOperation::poll_gpu() {
  const bool is_late = Clock::now() >= deadline_;
  if (awaited_mark_ == nullptr) {
    const bool arrived = std::ranges::all_of(batches_, [](const auto& entry) {
      return entry.second.pieces == 0 || entry.second.copy->done();
    });
    if (!arrived && !is_late) return false;
    if (!arrived) supervise(deadline_);
    end_part(arrived ? TransferStatus::done : TransferStatus::timed_out);
    return true;
  }
  TransferStatus status = is_cancelled_ ? TransferStatus::cancelled
                          : is_late     ? TransferStatus::timed_out
                                        : remote_.connection->status();
  try {
    if (status == TransferStatus::done && !awaited_mark_->done()) return false;
  } catch (const Error&) {
    status = TransferStatus::failed;
  }
  awaited_mark_ = nullptr;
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
  resources_.control.post(static_cast<Connection::PendingNotification&>(*this));
}

void BlockOperation::send_notification() {
  remote_.connection->notify(*this, std::nullopt, notification_);
}

void BlockOperation::supervise(TimePoint now) {
  if (now < deadline_) return;
  remote_.connection->fail(TransferStatus::timed_out, "did not finish a request in time");
}

void BlockOperation::finish(TransferStatus status) {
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
