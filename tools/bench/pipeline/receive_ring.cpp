#include "bench/pipeline/receive_ring.h"

#include <cstring>
#include <numeric>

#include "base/host_device.h"
#include "base/thread.h"
#include "gpuwire/udp_header.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

class ReceiveRing::Source final : public PacketSource {
 public:
  Source(ReceiveRing& ring, std::size_t queue, const Pace& pace,
         std::span<const std::optional<int>> cores)
      : ring_(ring),
        first_(ring.queue_starts_[queue]),
        frames_(ring.queue_starts_[queue + 1] - first_),
        pace_(pace),
        seen_written_(ring.sender_.method().is_counter ? UINT64_MAX : frames_),
        writers_(ring.sender_.method().is_counter ? 0 : cores.size()) {
    for (std::size_t i = 0; Writer & writer : writers_) {
      writer.next = frames_ + i * kFramesAtATime;
      writer.thread = start_thread(
          "gw-nic", cores[i++],
          [this, &writer](const std::stop_token& stop) { write_headers(writer, stop); });
    }
  }

  SourceTraits traits() const override {
    const Placement& placement = ring_.spec_.placement;
    return {.memory = placement.kind,
            .gpu = placement.affinity,
            .header_bytes = ring_.sender_.samples_offset(),
            .buffers = frames_,
            .lossless = true};
  }

  std::size_t poll(std::span<SourcePacket> packets) override {
    const std::uint64_t polled = laps_ * frames_ + next_;
    std::size_t count = std::min(packets.size(), frames_ - next_);
    if (seen_written_ - polled < count) {
      seen_written_ = UINT64_MAX;
      for (const Writer& writer : writers_)  // Pairs with write_headers().
        seen_written_ = std::min(seen_written_, writer.next.load(std::memory_order_acquire));
      if (seen_written_ - polled < count) ring_.has_run_dry_ = true;
      count = std::min<std::uint64_t>(count, seen_written_ - polled);
    }
    if (pace_.packets_per_ns != 0) {
      const double arrived =
          static_cast<double>((Clock::now() - pace_.start).count()) * pace_.packets_per_ns -
          static_cast<double>(laps_ * ring_.is_sent_.size());
      while (count != 0 && ring_.numbers_[first_ + next_ + count - 1] > arrived) --count;
    }
    const std::uint32_t size = ring_.sender_.samples_offset() + ring_.sender_.stream().sample_bytes;
    std::size_t frame = first_ + next_;
    for (SourcePacket& packet : packets.first(count)) {
      packet = {ring_.head_of(frame), ring_.bodies_.data() + frame * ring_.body_stride_, size};
      ++frame;
    }
    if ((next_ += count) == frames_) {
      next_ = 0;
      ++laps_;
    }
    return count;
  }

  void release(std::size_t count) noexcept override {
    released_.store(released_.load(std::memory_order_relaxed) + count, std::memory_order_release);
  }

 private:
  static constexpr std::uint64_t kFramesAtATime = 256;

  /// The writers take turns. Frames count from the stream's start.
  struct alignas(64) Writer {
    std::atomic<std::uint64_t> next;  ///< The first of its frames that it has not written.
    std::jthread thread;
  };

  void write_headers(Writer& writer, const std::stop_token& stop) {
    constexpr std::size_t kFramesAhead = 12;
    while (!stop.stop_requested()) {
      const std::uint64_t first = writer.next.load(std::memory_order_relaxed);
      if (first + kFramesAtATime > released_.load(std::memory_order_acquire) + frames_) {
        std::this_thread::sleep_for(20us);
        continue;
      }
      std::uint64_t lap_start = first / frames_ * ring_.is_sent_.size();
      for (std::size_t i = 0, frame = first % frames_; i < kFramesAtATime; ++i) {
        std::byte* const payload = ring_.head_of(first_ + frame) + UdpHeader::kBytes;
        __builtin_prefetch(payload + kFramesAhead * ring_.head_stride_, 1);
        __builtin_prefetch(payload + kFramesAhead * ring_.head_stride_ + 32, 1);
        ring_.sender_.write_header(lap_start + ring_.numbers_[first_ + frame], payload);
        if (++frame != frames_) continue;
        frame = 0;
        lap_start += ring_.is_sent_.size();
      }
      writer.next.store(first + writers_.size() * kFramesAtATime, std::memory_order_release);
    }
  }

  ReceiveRing& ring_;
  const std::size_t first_;
  const std::size_t frames_;
  const Pace pace_;
  alignas(64) std::size_t next_ = 0;
  std::uint64_t laps_ = 0;
  std::uint64_t seen_written_;
  alignas(64) std::atomic<std::uint64_t> released_{0};
  alignas(64) std::vector<Writer> writers_;
};

ReceiveRing::ReceiveRing(const Spec& spec, ExampleSender& sender)
    : spec_(spec),
      sender_(sender),
      is_split_(spec.placement.kind == MemoryKind::device),
      head_stride_(
          round_up(sender.samples_offset() + (is_split_ ? 0 : sender.stream().sample_bytes), 64U)),
      body_stride_(is_split_ ? round_up(sender.stream().sample_bytes, 64U) : 0) {
  const ExampleStream& stream = sender.stream();
  is_sent_.resize(spec.bytes / stream.sample_bytes / stream.packets_per_batch *
                  stream.packets_per_batch);
  if (sender.method().is_counter) sender.stage().method.sequence_number.modulus = is_sent_.size();
  Random random(1);
  std::vector<std::uint32_t> order(is_sent_.size());
  std::iota(order.begin(), order.end(), 0);
  // A stream has to begin in order for its clock to be learned.
  for (std::size_t first = 1024; first + spec.shuffle <= order.size(); first += spec.shuffle)
    random.shuffle(std::span(order).subspan(first, spec.shuffle));
  for (std::uint32_t queue = 0; queue < spec.queues; ++queue) {
    queue_starts_.push_back(numbers_.size());
    for (std::size_t turn = 0; turn < order.size(); ++turn) {
      if (turn / stream.packets_per_turn % spec.queues != queue) continue;
      is_sent_[order[turn]] = !random.happens(spec.loss);
      if (is_sent_[order[turn]])
        numbers_.insert(numbers_.end(), random.happens(spec.duplicate) ? 2 : 1, order[turn]);
    }
  }
  queue_starts_.push_back(numbers_.size());

  Placement host = spec.placement;
  if (is_split_) host.kind = MemoryKind::host_pinned;
  heads_ = Buffer(numbers_.size() * head_stride_, host);
  std::vector<std::byte> bodies(numbers_.size() * body_stride_);
  const UdpHeader header({.ipv4_src = "192.0.2.1", .ipv4_dst = "192.0.2.2", .udp_dst = 4096});
  for (std::size_t i = 0; i < numbers_.size(); ++i) {
    header.write(head_of(i), sender.samples_offset() - UdpHeader::kBytes + stream.sample_bytes);
    sender.write_header(numbers_[i], head_of(i) + UdpHeader::kBytes);
    std::memcpy(is_split_ ? &bodies[i * body_stride_] : head_of(i) + sender.samples_offset(),
                sender.samples(numbers_[i]).data(), stream.sample_bytes);
  }
  if (!is_split_) return;
  bodies_ = Buffer(bodies.size(), spec.placement);
  copy_now(bodies_.data(), bodies.data(), bodies.size(), spec.placement.gpu());
}

std::vector<std::shared_ptr<PacketSource>> ReceiveRing::make_sources(
    const Pace& pace, std::span<const std::optional<int>> cores) {
  std::vector<std::shared_ptr<PacketSource>> sources(spec_.queues);
  const std::size_t each = cores.size() / sources.size();
  for (std::size_t queue = 0; queue < sources.size(); ++queue)
    sources[queue] =
        std::make_shared<Source>(*this, queue, pace, cores.subspan(queue * each, each));
  return sources;
}

}  // namespace gpuwire::detail
