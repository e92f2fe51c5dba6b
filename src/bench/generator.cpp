#include "bench/generator.h"

#include <thread>
#include <utility>

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{2} << 20;
// On a paced queue, whatever is queued at the end of a run lengthens it. In seconds:
constexpr double kLongestBurst = 0.02;
constexpr double kLongestLead = 0.04;

}  // namespace

Error packets_too_long() {
  return {Layer::config, "bench_tx makes packets that are too long for its queue",
          "Lower payload_size, or raise the region's buf_size."};
}

Schedule::Schedule(const Impairment& impair) : impair_(impair), random_(impair.seed) {
  impair_.shuffle = std::max(impair_.shuffle, 1U);
  group_.reserve(2 * std::size_t{impair_.shuffle});
}

std::span<const std::uint64_t> Schedule::next_group() {
  group_.clear();
  for (const std::uint64_t end = next_ + impair_.shuffle; next_ < end; ++next_) {
    if (random_.happens(impair_.loss)) {
      ++left_out_;
      continue;
    }
    group_.push_back(next_);
    if (random_.happens(impair_.duplicate)) {
      ++doubled_;
      group_.push_back(next_);
    }
  }
  random_.shuffle(std::span(group_));
  return group_;
}

Generator::Generator(const Traffic& traffic, Stream& stream)
    : traffic_(traffic),
      queue_(stream.tx(traffic.section().interface_name, *traffic.section().queue_id)),
      schedule_(traffic.section().impair),
      burst_packets_(traffic.section().batch_size.value_or(UINT32_MAX)),
      last_buffers_(traffic.section().payload_period) {
  const BenchTx& section = traffic.section();
  const Config& config = stream.config();
  const QueueConfig& queue = *find_by(
      find_by(config.interfaces, &InterfaceConfig::name, section.interface_name)->tx.queues,
      &QueueConfig::id, *section.queue_id);
  if (queue.pacing_mbps != 0) seconds_per_packet_ = traffic.frame_size() * 8e-6 / queue.pacing_mbps;
  // A period relies on full bursts, so that each buffer keeps its payload.
  if (queue.pacing_mbps != 0 && section.payload_period == 0) {
    burst_packets_ = static_cast<std::size_t>(
        std::clamp(kLongestBurst / seconds_per_packet_, 1.0, static_cast<double>(burst_packets_)));
  }
  const MemoryRegionConfig& region = *find_region(config, queue.memory_regions.front());
  if (region.kind != MemoryKind::device) return;
  gpu_ = region.affinity;
  const GpuScope scope(gpu_);
  staging_ = Buffer(kStagingBytes, {MemoryKind::host_pinned, *gpu_});
  upload_stream_.emplace();
}

void Generator::run() {
  const GpuScope scope(gpu_);
  start_ = Clock::now();
  while (!stopping_) {
    for (const std::uint64_t number : schedule_.next_group()) {
      if (!add(number)) return;
    }
  }
  if (burst_) send();
}

bool Generator::acquire() {
  // Stopping, it still waits once: the rest of a group would otherwise look like loss.
  for (bool last_try = false; !burst_ && !last_try;) {
    last_try = stopping_;
    const TimePoint deadline = deadline_after(last_try ? 500ms : 20ms);
    burst_ = queue_.acquire(deadline - Clock::now());
    if (!burst_ && Clock::now() < deadline) break;  // The queue has closed.
  }
  return burst_.has_value();
}

bool Generator::add(std::uint64_t number) {
  if (!burst_ && !acquire()) return false;
  std::byte* buffer = burst_->append(traffic_.packet_size());
  if (buffer == nullptr) throw packets_too_long();
  if (gpu_) {
    if (staged_bytes_ + burst_->stride() > staging_.size()) upload();
    if (staged_bytes_ == 0) staged_for_ = buffer;
    buffer = staging_.data() + staged_bytes_;
    staged_bytes_ += burst_->stride();
  }
  const bool repeats =
      !last_buffers_.empty() &&
      std::exchange(last_buffers_[number % last_buffers_.size()], buffer) == buffer;
  traffic_.write(number, buffer, repeats);
  if (burst_->size() == std::min(burst_packets_, burst_->capacity())) send();
  return true;
}

void Generator::upload() {
  if (staged_bytes_ == 0) return;
  cuda::copy(staged_for_, staging_.data(), staged_bytes_, upload_stream_->get());
  upload_stream_->synchronize();
  staged_bytes_ = 0;
}

void Generator::send() {
  upload();
  queued_ += burst_->size();
  queue_.send(std::move(*burst_));
  burst_.reset();
  const TimePoint resume =
      start_ + from_seconds(static_cast<double>(queued_) * seconds_per_packet_ - kLongestLead);
  while (!stopping_ && Clock::now() < resume) {
    std::this_thread::sleep_until(std::min(resume, deadline_after(20ms)));
  }
}

}  // namespace gpuwire::detail
