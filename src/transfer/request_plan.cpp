#include "transfer/request_plan.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

/// Pairs that a plan remembers beyond those of its last request.
constexpr std::size_t kMostUnusedParts = 1024;
/// Fewer take less time than a relay's further round trip.
constexpr std::uint64_t kLeastPackedPieces = 256;

/// The mean length of the first few messages that a route would make of a group by itself.
std::uint64_t sample_message_bytes(const Group& group, unsigned gathers, std::uint64_t enough) {
  constexpr std::uint64_t kSamples = 16;
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
  std::uint64_t remote_end = 0;
  unsigned pieces = gathers;
  for (Cursor cursor(&group, group.bytes); !cursor.empty(); ++pieces) {
    const Piece piece = cursor.take_piece(enough);
    if (pieces == gathers || piece.remote_offset != remote_end) {
      if (messages == kSamples) break;
      ++messages;
      pieces = 0;
    }
    remote_end = piece.remote_offset + piece.bytes;
    bytes += piece.bytes;
  }
  return bytes / std::max<std::uint64_t>(messages, 1);
}

}  // namespace

RequestPlan::RequestPlan(Operation& operation, LeaseSource& source, const TransferOptions& options)
    : operation_(operation), source_(source), pack_below_bytes_(options.pack_below_bytes) {
  used_.reserve(1);
  used_jobs_.reserve(2);
}

void RequestPlan::reserve(const std::shared_ptr<Lease>& lease, std::size_t pieces) {
  Part& part = find_part(lease->local->id, lease->remote.id);
  part.reserve(pieces);
  part.lease = lease;
  // On a lease that has ended it needs no job, since every request is refused.
  const auto use = lease->use();
  if (!use) return;
  find_job(*lease, false, true)->request->reserve(pieces);
  if (lease->route->packing && pack_below_bytes_ != 0 && pieces >= kLeastPackedPieces)
    find_job(*lease, true, true);
}

GroupList& RequestPlan::begin(bool is_write) {
  list_.clear();
  const bool forgets = parts_.size() > used_.size() + kMostUnusedParts;
  for (Part* part : used_) part->is_used = false;
  used_.clear();
  used_jobs_.clear();
  if (forgets) parts_.clear();
  is_write_ = is_write;
  packs_short_pieces_ = false;
  late_signal_job_ = nullptr;
  return list_;
}

RequestPlan::Part& RequestPlan::find_part(std::uint64_t local, std::uint64_t remote) {
  if (const auto known = parts_.find({local, remote}); known != parts_.end()) return known->second;
  const LeaseSource::PairDescription pair = source_.describe_pair(local, remote);
  Part& part = parts_[{local, remote}];
  part.local = *pair.local;
  part.remote = pair.remote;
  part.local_data = pair.local->data;
  part.has_gaps = pair.has_remote_gaps || has_gaps(pair.local->tensor, pair.local->size);
  part.has_remote_gaps = pair.has_remote_gaps;
  part.is_local_read_only = pair.local->is_read_only;
  part.is_remote_read_only = pair.is_remote_read_only;
  part.local_gpu = pair.local->usable_by();
  part.local_waiting = pair.local->waiting;
  return part;
}

RequestPlan::Part& RequestPlan::find_pair(std::uint64_t local, std::uint64_t remote) {
  Part& part = find_part(local, remote);
  if (part.is_used) return part;
  if (is_write_ ? part.is_remote_read_only : part.is_local_read_only)
    throw Refusal(TransferStatus::read_only, "the destination is a read-only registration");
  used_.push_back(&part);
  part.is_used = true;
  return part;
}

void RequestPlan::end_list(const std::optional<Signal>& signal) {
  list_.finish();
  signal_ = signal;
  if (!signal) return;
  if (!is_write_ || used_.empty())
    throw Refusal(TransferStatus::invalid, "only a write that names some memory can have a signal");
  signal_part_ = used_.front();
  if (signal->registration != 0 && source_.opener() != nullptr)
    signal_part_ = &find_pair(signal_part_->local.id, signal->registration);
  if (signal_part_->has_remote_gaps)
    throw Refusal(TransferStatus::invalid, "a signal cannot be in a view with gaps");
}

void RequestPlan::count_as_waiting() {
  for (const Part* part : used_) {
    // Pairs with TransferCore::remove(): either that sees this request, or this sees it closed.
    ++part->local_waiting->count;
    ++waiting_parts_;
    if (part->local_waiting->is_closed)
      throw Refusal(TransferStatus::stale, "a local registration has ended");
  }
}

void RequestPlan::end_waiting() {
  for (; waiting_parts_ != 0; --waiting_parts_) --used_[waiting_parts_ - 1]->local_waiting->count;
}

void RequestPlan::leave() {
  end_waiting();
  for (Part* part : used_) {
    if (part->entered != nullptr) std::exchange(part->entered, nullptr)->leave();
  }
}

bool RequestPlan::try_to_enter(Part& part, bool may_wait) {
  std::shared_ptr<Lease> lease = part.lease.lock();
  if (!lease && !may_wait) return false;
  if (!lease) part.lease = lease = source_.lease_for(part.local.id, part.remote);
  if (const TransferStatus status = lease->enter(); status != TransferStatus::done)
    throw Refusal(status, status == TransferStatus::stale ? "a registration has ended" : "");
  part.entered = lease.get();
  part.route = lease->route.get();
  if (is_write_ && lease->is_remote_read_only)
    throw Refusal(TransferStatus::stale, stale_descriptor().what());
  return true;
}

bool RequestPlan::try_to_arrange(bool may_wait) {
  const bool is_arranged =
      std::ranges::all_of(used_, [&](Part* part) { return try_to_enter(*part, may_wait); }) &&
      try_to_make_jobs(may_wait) && try_to_place_signal(may_wait) &&
      std::ranges::all_of(used_jobs_, [&](const CarrierJob* job) {
        if (job->request->has_room()) return true;
        if (may_wait) job->request->make_room();
        return may_wait;
      });
  is_arranged ? end_waiting() : leave();
  return is_arranged;
}

bool RequestPlan::is_short(const Group& group) const {
  const std::optional<Packing>& packing = group.pair->route->packing;
  return packing && !packing->is_required && group.mean_piece_bytes() < pack_below_bytes_ &&
         sample_message_bytes(group, packing->gathers, pack_below_bytes_) < pack_below_bytes_;
}

CarrierJob* RequestPlan::find_job(Lease& lease, bool packs, bool may_wait) {
  Route* route = lease.route.get();
  if (packs || (route->packing && route->packing->is_required)) {
    if (!lease.has_tried_relay() && !may_wait) return nullptr;
    if (!lease.has_tried_relay()) lease.try_to_open_relay();
    if (lease.relay() != nullptr) route = lease.relay();
  }
  if (const auto known = jobs_.find(route->carrier); known != jobs_.end()) return &known->second;
  return may_wait ? &jobs_.try_emplace(route->carrier, operation_, *route).first->second : nullptr;
}

bool RequestPlan::try_to_make_jobs(bool may_wait) {
  const std::span<Group> groups = list_.groups();
  std::uint64_t short_pieces = 0;
  for (const Group& group : groups) {
    if (short_pieces < kLeastPackedPieces && is_short(group)) short_pieces += group.count;
  }
  used_jobs_.clear();
  for (Group& group : groups) {
    Lease& lease = *static_cast<const Part*>(group.pair)->entered;
    const bool packs = short_pieces >= kLeastPackedPieces && is_short(group);
    CarrierJob* const job = find_job(lease, packs, may_wait);
    if (job == nullptr) return false;
    packs_short_pieces_ |= packs && lease.relay() != nullptr;
    group.job = std::ranges::find(used_jobs_, job) - used_jobs_.begin();
    if (group.job == used_jobs_.size()) used_jobs_.push_back(job);
  }
  if (used_jobs_.size() > 1) std::ranges::sort(groups, {}, &Group::job);
  for (std::uint32_t number = 0; CarrierJob * job : used_jobs_)
    job->assign(is_write_, std::ranges::equal_range(groups, number++, {}, &Group::job));
  return true;
}

bool RequestPlan::try_to_place_signal(bool may_wait) {
  if (!signal_) return true;
  if (!holds_signal(signal_part_->entered->remote_alignment, signal_part_->remote.size,
                    signal_->remote_offset))
    throw Refusal(TransferStatus::out_of_range,
                  "the signal lies outside its registration, or not at a multiple of 8");
  CarrierJob* const job = find_job(*signal_part_->entered, false, may_wait);
  if (job == nullptr) return false;
  late_signal_job_ = job;
  if (used_jobs_.empty()) {
    used_jobs_.push_back(&take_late_signal());
  } else if (used_jobs_.size() == 1 && used_jobs_.front() == job && job->keeps_signal_last) {
    job->signal = signal_;
    job->signal_pair = signal_part_;
    late_signal_job_ = nullptr;
  }
  return true;
}

CarrierJob& RequestPlan::take_late_signal() {
  CarrierJob& job = *std::exchange(late_signal_job_, nullptr);
  job.assign(true, {});
  job.signal = signal_;
  job.signal_pair = signal_part_;
  return job;
}

}  // namespace gpuwire::detail
