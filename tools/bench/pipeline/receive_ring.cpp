#include "bench/pipeline/receive_ring.h"

#include <cstring>

#include "base/host_device.h"
#include "gpuwire/udp_header.h"
#include "memory/gpu.h"
#include "packet/frame.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {

class ReceiveRing::Source final : public PacketSource {
 public:
  Source(const ReceiveRing& ring, std::size_t queue, const Pace& pace)
      : ring_(ring),
        first_(ring.queue_starts_[queue]),
        end_(ring.queue_starts_[queue + 1]),
        next_(first_),
        pace_(pace) {}

  SourceTraits traits() const override {
    const Placement& placement = ring_.spec_.placement;
    return {.memory = placement.kind,
            .gpu = placement.affinity,
            .header_bytes = kHeaderBytes,
            .buffers = end_ - first_,
            .lossless = true};
  }

  std::size_t poll(std::span<SourcePacket> packets) override {
    std::size_t count = std::min({packets.size(), kMostPerPoll, end_ - next_});
    if (pace_.packets_per_ns != 0) {
      const double arrived =
          static_cast<double>((Clock::now() - pace_.start).count()) * pace_.packets_per_ns -
          static_cast<double>(laps_ * ring_.spec_.packets);
      while (count != 0 && ring_.counters_[next_ + count - 1] > arrived) --count;
    }
    const std::uint32_t size = kHeaderBytes + ring_.spec_.sample_bytes;
    for (SourcePacket& packet : packets.first(count)) {
      packet = {ring_.heads_.data() + next_ * ring_.head_stride_,
                ring_.bodies_.data() + next_ * ring_.body_stride_, size};
      ++next_;
    }
    if (next_ == end_) {
      next_ = first_;
      ++laps_;
    }
    return count;
  }

  void release(std::size_t /*count*/) noexcept override {}

 private:
  static constexpr std::size_t kMostPerPoll = 64;

  const ReceiveRing& ring_;
  const std::size_t first_;
  const std::size_t end_;
  alignas(64) std::size_t next_;
  std::uint64_t laps_ = 0;
  const Pace pace_;
};

ReceiveRing::ReceiveRing(const Spec& spec)
    : spec_(spec),
      is_split_(spec.placement.kind == MemoryKind::device),
      head_stride_(kHeaderBytes + (is_split_ ? 0 : round_up(spec.sample_bytes, 64U))),
      body_stride_(is_split_ ? round_up(spec.sample_bytes, 64U) : 0),
      is_lost_(spec.packets) {
  Random random(1);
  for (std::uint32_t queue = 0; queue < spec.queues; ++queue) {
    queue_starts_.push_back(counters_.size());
    for (std::uint32_t counter = queue; counter < spec.packets; counter += spec.queues) {
      is_lost_[counter] = random.happens(spec.loss);
      if (!is_lost_[counter])
        counters_.insert(counters_.end(), random.happens(spec.duplicate) ? 2 : 1, counter);
    }
  }
  queue_starts_.push_back(counters_.size());

  Placement host = spec.placement;
  if (is_split_) host.kind = MemoryKind::host_pinned;
  heads_ = Buffer(counters_.size() * head_stride_, host);
  std::vector<std::byte> bodies(counters_.size() * body_stride_);
  const UdpHeader header({.ipv4_src = "192.0.2.1", .ipv4_dst = "192.0.2.2", .udp_dst = 4096});
  for (std::size_t i = 0; i < counters_.size(); ++i) {
    std::byte* const head = heads_.data() + i * head_stride_;
    header.write(head, kHeaderBytes - UdpHeader::kBytes + spec.sample_bytes);
    store_be32(head + UdpHeader::kBytes, counters_[i]);
    write_samples(counters_[i],
                  {is_split_ ? &bodies[i * body_stride_] : head + kHeaderBytes, spec.sample_bytes});
  }
  if (!is_split_) return;
  bodies_ = Buffer(bodies.size(), spec.placement);
  copy_now(bodies_.data(), bodies.data(), bodies.size(), spec.placement.gpu());
}

std::vector<std::shared_ptr<PacketSource>> ReceiveRing::make_sources(const Pace& pace) const {
  std::vector<std::shared_ptr<PacketSource>> sources(spec_.queues);
  for (std::size_t queue = 0; auto& source : sources)
    source = std::make_shared<Source>(*this, queue++, pace);
  return sources;
}

void ReceiveRing::write_samples(std::uint32_t counter, std::span<std::byte> to) {
  Random random(counter);
  for (std::size_t at = 0; at < to.size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random.next();
    std::memcpy(&to[at], &word, std::min(sizeof word, to.size() - at));
  }
}

}  // namespace gpuwire::detail
