#include "reorder/gpu_mover.h"

#include "base/diagnostics.h"

namespace gpuwire::detail {

GpuMover::GpuMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
                   std::optional<CudaStream> stream)
    : Mover(pool, wait_policy, {MemoryKind::device, *pool->spec().placement.gpu()}),
      stream_(stream) {
  const Placement pinned{MemoryKind::host_pinned, *pool->spec().placement.gpu()};
  lists_ = Buffer(kLists * kListLength * sizeof(Move), pinned);
  job_ring_ = Buffer(16 * kMostJobs * sizeof(SideJob), pinned);
  conflict_ = Buffer(sizeof(std::uint32_t), pinned);
  joins_.reserve(kMostJobs);
  jobs_before_.reserve(kMostJobs);
  jobs_after_.reserve(kMostJobs);
  deliveries_.reserve(kMaxSpan);
  load_kernels(make_conversion(pool->format().types));
}

void GpuMover::start() {
  Mover::start();
  if (pool().format().types) load_kernels(make_conversion(pool().format().types));
}

void GpuMover::wait_for_work() noexcept {
  Diagnostics().guard([&] { stream_.synchronize(); });  // Whoever queued it has reported a failure.
}

bool GpuMover::order_after(const GpuEvent& last_use) {
  last_use.block(stream());
  return true;
}

void GpuMover::begin_list() {
  list_read_[list_].record(stream());
  list_ = (list_ + 1) % kLists;
  list_read_[list_].wait();
  launched_ = listed_ = 0;
}

std::span<const Move> GpuMover::take_moves() {
  const std::size_t first = std::exchange(launched_, listed_);
  return {list() + first, listed_ - first};
}

void GpuMover::add_job(const SideJob& job) {
  std::vector<SideJob>& jobs = job.kind == SideJob::Kind::compare ? jobs_after_
                               : job.kind == SideJob::Kind::join  ? joins_
                                                                  : jobs_before_;
  jobs.push_back(job);
  if (jobs.size() == kMostJobs) commit();
}

void GpuMover::launch_jobs(std::vector<SideJob>& jobs) {
  if (jobs.empty()) return;
  const std::span<SideJob> ring = job_ring_.as<SideJob>();
  if (jobs_in_ring_ + jobs.size() > ring.size()) {
    stream_.synchronize();
    jobs_in_ring_ = 0;
  }
  std::copy(jobs.begin(), jobs.end(), &ring[jobs_in_ring_]);
  launch_side_jobs(conversion(), &ring[jobs_in_ring_], static_cast<std::uint32_t>(jobs.size()),
                   conflict_.as<std::uint32_t>().data(), stream_.get());
  jobs_in_ring_ += jobs.size();
  jobs.clear();
}

void GpuMover::add_late_job(const SideJob& job) {
  jobs_after_.push_back(job);
  if (jobs_after_.size() == kMostJobs) launch_jobs(jobs_after_);
}

void GpuMover::finalize(const Delivery& delivery, const SlotSet& /*present*/) {
  deliveries_.push_back(delivery);
  if (deliveries_.size() == kMaxSpan) commit();
}

void GpuMover::commit() {
  launch_jobs(joins_);
  launch_jobs(jobs_before_);
  launch_listed();
  launch_jobs(jobs_after_);
  if (deliveries_.empty()) return;
  launch_deliveries(deliveries_);
  launch_jobs(jobs_after_);
  for (const Delivery& delivery : deliveries_) pool().publish(delivery, stream());
  deliveries_.clear();
}

void GpuMover::mark() {
  commit();
  GpuEvent& event = mark_events_[marks_ % kMarks];
  if (marks_ - passed_ == kMarks) {
    event.wait();
    ++passed_;
  }
  event.record(stream_.get());
  ++marks_;
}

std::uint64_t GpuMover::passed() {
  while (passed_ < marks_ && mark_events_[passed_ % kMarks].done()) ++passed_;
  return passed_;
}

void GpuMover::drain() {
  commit();
  stream_.synchronize();
  passed_ = marks_;
}

}  // namespace gpuwire::detail
