#include "send/burst_writer.h"

#include <cstring>
#include <utility>

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{2} << 20;

}  // namespace

Error packets_too_long() {
  return {Layer::config, "bench_tx makes packets that are too long for its queue",
          "Lower payload_size, or raise the region's buf_size."};
}

std::optional<TxBurst> wait_for_burst(TxQueue& queue, const std::function<bool()>& is_stopping) {
  // Stopping, it still waits once: the rest of a shuffled group would otherwise look like loss.
  for (;;) {
    const bool is_last_try = is_stopping();
    const TimePoint deadline = deadline_after(is_last_try ? 500ms : 20ms);
    std::optional<TxBurst> burst = queue.acquire(deadline - Clock::now());
    const bool has_closed = !burst && Clock::now() < deadline;
    if (burst || has_closed || is_last_try) return burst;
  }
}

BurstWriter::BurstWriter(Stream& stream, const std::string& interface, int queue,
                         std::function<bool()> is_stopping)
    : queue_(stream.tx(interface, queue)), is_stopping_(std::move(is_stopping)) {
  const InterfaceConfig& sender =
      *find_by(stream.config().interfaces, &InterfaceConfig::name, interface);
  config_ = *find_by(sender.tx.queues, &QueueConfig::id, queue);
  for (const std::string& name : config_.memory_regions) {
    const MemoryRegionConfig& region = *find_region(stream.config(), name);
    if (region.kind == MemoryKind::device) gpu_ = region.affinity;
  }
  if (!gpu_ && config_.memory_regions.size() == 1) return;
  const GpuScope scope(gpu_);
  stride_ = round_up<std::size_t>(longest_packet(stream.config(), sender, config_), 16);
  staging_ = Buffer(std::max(kStagingBytes, stride_), {.pin_for = gpu_});
  if (gpu_) stream_.emplace();
}

bool BurstWriter::acquire() {
  burst_ = wait_for_burst(queue_, is_stopping_);
  uploaded_ = 0;
  if (burst_) capacity_ = burst_->capacity();
  return burst_.has_value();
}

std::byte* BurstWriter::add(std::size_t size) {
  if (!burst_ && !acquire()) return nullptr;
  if (!is_in_place() && (burst_->size() - uploaded_ + 1) * stride_ > staging_.size()) upload();
  std::byte* buffer = burst_->append(size);
  if (buffer == nullptr) throw packets_too_long();
  ++size_;
  widest_ = std::max(widest_, size);
  return is_in_place() ? buffer : staging_.data() + (burst_->size() - 1 - uploaded_) * stride_;
}

void BurstWriter::upload() {
  const std::size_t count = burst_->size() - uploaded_;
  if (is_in_place() || count == 0) return;
  const GpuScope scope(gpu_);
  for (std::size_t segment = 0, at = 0; at < widest_; at += burst_->segment_size(segment++)) {
    const std::size_t width = std::min(widest_ - at, burst_->segment_size(segment));
    const std::size_t stride = burst_->stride(segment);
    std::byte* const to = burst_->data(segment) + uploaded_ * stride;
    if (burst_->memory(segment) == MemoryKind::device) {
      cuda::copy_rows(to, stride, staging_.data() + at, stride_, width, count, stream_->get());
      continue;
    }
    for (std::size_t i = 0; i < count; ++i)
      std::memcpy(to + i * stride, staging_.data() + at + i * stride_, width);
  }
  if (stream_) stream_->synchronize();
  uploaded_ += count;
  widest_ = 0;
}

TxBurst BurstWriter::take() {
  upload();
  size_ = 0;
  return *std::exchange(burst_, std::nullopt);
}

void BurstWriter::send() {
  if (size() != 0) queue_.send(take());
}

}  // namespace gpuwire::detail
