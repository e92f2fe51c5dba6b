#include "stream/sender.h"

#include <algorithm>
#include <cstring>

namespace gpuwire {
namespace detail {
namespace {

constexpr std::size_t kSlicePackets = 1024;
constexpr std::size_t kStagingBytes = std::size_t{2} << 20;
constexpr std::size_t kSourceMacAt = 6;

}  // namespace

Sender::Sender(const QueueConfig& config, std::shared_ptr<ChunkPool> chunks,
               std::unique_ptr<TxEngine> engine, Notes& notes)
    : queue_(*this),
      chunks_(std::move(chunks)),
      engine_(std::move(engine)),
      notes_(notes),
      traits_(engine_->traits()),
      stamps_source_(traits_.mac && std::count(config.offloads.begin(), config.offloads.end(),
                                               Offload::tx_eth_src) != 0),
      pacer_(config.pacing_mbps),
      slice_packets_(kSlicePackets) {
  const Placement& placement = chunks_->spec().placement;
  if (placement.kind != MemoryKind::device) return;
  const GpuScope scope(placement.gpu());
  staging_stride_ =
      std::min<std::size_t>(chunks_->stride(), traits_.device_header_bytes.value_or(UINT32_MAX));
  slice_packets_ = std::clamp<std::size_t>(kStagingBytes / staging_stride_, 1, kSlicePackets);
  staging_ =
      Buffer(slice_packets_ * staging_stride_, {MemoryKind::host_pinned, placement.affinity});
  staged_.resize(slice_packets_);
  stream_.emplace();
}

void Sender::run() {
  IndexQueue& queued = chunks_->filled();
  for (;;) {
    std::optional<std::uint32_t> index = queued.try_pop();
    if (!index || finished_ == 0) {
      if (!index) index = queued.pop(kNever);
      if (!index) break;
      pacer_.resume(Clock::now());
    }
    const std::uint64_t before = packets_.get();
    try {
      send_chunk(*index);
    } catch (const std::exception& exception) {
      notes_.fail(as_error(exception));
      close();
      abandon();
    }
    const std::uint64_t sent = packets_.get() - before;
    unsent_.add((*chunks_)[*index].count - sent);
    bursts_.add(sent != 0 ? 1 : 0);
    chunks_->release(*index);
    ++finished_;
    progress_.ring();
  }
  engine_->close(notes_);
}

void Sender::send_chunk(std::uint32_t index) {
  if (abandoned_) return;
  if (const GpuEvent* filling = chunks_->hold_of(index)) filling->wait();
  // The cap is on frame bytes, and a socket adds the headers.
  const std::size_t overhead = traits_.mac ? 0 : kPlainHeaderBytes;
  std::span<const Packet> rest = (*chunks_)[index].used();
  while (!rest.empty()) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    do {
      bytes += rest[count++].size + overhead;
    } while (count < std::min(rest.size(), slice_packets_) && bytes < pacer_.slice_bytes());
    const TimePoint due = pacer_.admit(bytes, Clock::now());
    if (alarm_.wait_until(due, [&] { return abandoned_.load(); })) return;

    const std::size_t sent = send_slice(rest.first(count));
    bytes = 0;
    for (const Packet& packet : rest.first(sent)) bytes += packet.size;
    packets_.add(sent);
    bytes_.add(bytes);
    rest = rest.subspan(std::min(sent + 1, count));  // Steps over one that was refused.
  }
}

std::size_t Sender::send_slice(std::span<const Packet> packets) {
  if (stream_) return send_from_device(packets);
  stamp_source(packets, const_cast<std::byte*>(packets.front().data), chunks_->stride());
  return engine_->send(packets, {});
}

void Sender::stamp_source(std::span<const Packet> packets, std::byte* first,
                          std::size_t stride) const {
  for (std::size_t i = 0; stamps_source_ && i < packets.size(); ++i) {
    if (packets[i].size < kEthernetBytes) continue;
    std::memcpy(first + i * stride + kSourceMacAt, traits_.mac->data(), traits_.mac->size());
  }
}

std::size_t Sender::send_from_device(std::span<const Packet> packets) {
  const GpuScope scope(chunks_->spec().placement.gpu());
  auto* first = const_cast<std::byte*>(packets.front().data);
  std::size_t width = 1;
  for (const Packet& packet : packets) width = std::max<std::size_t>(width, packet.size);
  cuda::copy_rows(staging_.data(), staging_stride_, first, chunks_->stride(),
                  std::min(width, staging_stride_), packets.size(), stream_->get());
  stream_->synchronize();
  stamp_source(packets, staging_.data(), staging_stride_);

  if (traits_.device_header_bytes) {
    if (stamps_source_ && width >= kEthernetBytes) {
      cuda::copy_rows(first + kSourceMacAt, chunks_->stride(), staging_.data() + kSourceMacAt,
                      staging_stride_, traits_.mac->size(), packets.size(), stream_->get());
      stream_->synchronize();
    }
    return engine_->send(packets, {staging_.data(), staging_stride_});
  }
  for (std::size_t i = 0; i < packets.size(); ++i) {
    staged_[i] = {staging_.data() + i * staging_stride_, packets[i].size};
  }
  return engine_->send(std::span(staged_).first(packets.size()), {});
}

void Sender::close() {
  chunks_->filled().close();
  chunks_->free().close();
}

void Sender::abandon() {
  abandoned_ = true;
  engine_->interrupt();
  alarm_.ring();
}

std::optional<TxBurst> Sender::acquire(Duration timeout) noexcept {
  if (chunks_->filled().closed()) return std::nullopt;
  const std::optional<std::uint32_t> index = chunks_->free().pop(deadline_after(timeout));
  if (!index) return std::nullopt;
  return TxBurst(chunks_, *index);
}

bool Sender::submit(TxBurst burst, std::optional<CudaStream> stream) noexcept {
  if (burst.pool_ != chunks_ || chunks_->filled().closed()) return false;
  try {
    if (stream) chunks_->hold_for(burst.chunk_, *stream);
  } catch (const Error&) {
    return false;
  }
  burst.pool_.reset();
  ++submitted_;
  chunks_->filled().push(burst.chunk_);
  return true;
}

bool Sender::flush(TimePoint deadline) {
  const std::uint64_t wanted = submitted_;
  return progress_.wait_until(deadline, [&] { return finished_ >= wanted; });
}

TxCounters Sender::counters() const {
  return {packets_.get(), bytes_.get(), bursts_.get(), unsent_.get()};
}

}  // namespace detail

std::optional<TxBurst> TxQueue::acquire(std::chrono::nanoseconds timeout) noexcept {
  return sender_->acquire(timeout);
}

bool TxQueue::send(TxBurst burst) noexcept {
  return sender_->submit(std::move(burst), std::nullopt);
}

bool TxQueue::send(TxBurst burst, CudaStream stream) noexcept {
  return sender_->submit(std::move(burst), stream);
}

bool TxQueue::flush(std::chrono::nanoseconds timeout) noexcept {
  return sender_->flush(detail::deadline_after(timeout));
}

TxCounters TxQueue::counters() const noexcept {
  return sender_->counters();
}

}  // namespace gpuwire
