#include "plugin/ring.h"

#include <utility>

#include "base/thread.h"
#include "memory/gpu.h"
#include "send/burst_writer.h"

namespace gpuwire::detail {
namespace {

static_assert(sizeof(gpuwire_burst) == 64 && sizeof(gpuwire_stats) == 64);
static_assert(sizeof(gpuwire_packet) == sizeof(Packet) &&
              offsetof(gpuwire_packet, size) == offsetof(Packet, size) &&
              offsetof(gpuwire_packet, framing) == offsetof(Packet, framing));

constexpr std::size_t kSampleAt = 256;
constexpr Duration kNap = 20us;

Placement visible_to(std::optional<int> gpu) {
  return {gpu ? MemoryKind::host_pinned : MemoryKind::host, gpu.value_or(0), "a plug-in's queue"};
}

}  // namespace

Ring::Ring(std::optional<int> gpu, std::span<const std::byte> sample)
    : shared_(sizeof(Shared), visible_to(gpu)),
      own_(kSampleAt + sample.size(),
           {gpu ? MemoryKind::device : MemoryKind::host, gpu.value_or(0)}) {
  std::vector<std::byte> image(own_.size());
  std::copy(sample.begin(), sample.end(), image.begin() + kSampleAt);
  copy_now(own_.data(), image.data(), image.size(), gpu);
  shared().queue = {.struct_size = sizeof(gpuwire_queue),
                    .ring_size = kSize,
                    .ring = shared().ring.data(),
                    .tickets = own_.as<std::uint64_t>().data(),
                    .sample = sample.empty() ? nullptr : &own_.as<std::uint8_t>()[kSampleAt],
                    .sample_size = static_cast<std::uint32_t>(sample.size())};
}

Ring::Ring(RxQueue& queue, std::optional<int> gpu) : Ring(gpu, {}) {
  rx_ = &queue;
}

Ring::Ring(TxQueue& queue, std::optional<int> gpu, std::span<const std::byte> sample)
    : Ring(gpu, sample) {
  tx_ = &queue;
  const TxBurst probe = queue.acquire(0ns).value();
  if (sample.size() > probe.max_packet_size()) throw packets_too_long();
  sizes_ = Buffer(kSize * probe.capacity() * sizeof(std::uint32_t), visible_to(gpu));
}

void Ring::start() {
  thread_ = start_thread("gw-ring", {}, [this] { serve(); });
}

std::uint32_t* Ring::sizes_at(std::uint64_t ticket) const {
  const auto all = sizes_.as<std::uint32_t>();
  return &all[ticket % kSize * (all.size() / kSize)];
}

bool Ring::offer_received(gpuwire_burst& entry) {
  const auto& burst = received_[offered_ % kSize] = rx_->next(offered_ == returned_ ? 1ms : kNap);
  if (!burst) return false;
  entry.count = static_cast<std::uint32_t>(burst->size());
  entry.packets = reinterpret_cast<const gpuwire_packet*>(burst->packets().data());
  return true;
}

bool Ring::offer_buffers(gpuwire_burst& entry) {
  const auto& burst = filling_[offered_ % kSize] = tx_->acquire(offered_ == returned_ ? 1ms : kNap);
  if (!burst) return false;
  entry.count = static_cast<std::uint32_t>(burst->capacity());
  entry.stride = static_cast<std::uint32_t>(burst->stride());
  entry.max_packet_size = static_cast<std::uint32_t>(burst->max_packet_size());
  entry.buffers = reinterpret_cast<std::uint8_t*>(burst->data());
  entry.sizes = sizes_at(offered_);
  return true;
}

void Ring::take_back(const gpuwire_burst& entry) {
  received_[returned_ % kSize].reset();
  if (tx_ == nullptr) return;
  TxBurst burst = *std::exchange(filling_[returned_ % kSize], {});
  const std::uint32_t* const sizes = sizes_at(returned_);
  const std::size_t filled = entry.filled;
  // Buffers go out in order, so nothing can follow one that is refused.
  while (burst.size() < std::min(filled, burst.capacity()) &&
         burst.append(sizes[burst.size()]) != nullptr) {
  }
  refused_ += filled - burst.size();
  if (burst.size() != 0) tx_->send(std::move(burst));
}

void Ring::serve() {
  auto& ring = shared().ring;
  while (!stopping_) {
    // Pairs with the plug-in's release, after its last use of the buffers.
    for (; returned_ != offered_ &&
           std::atomic_ref(ring[returned_ % kSize].returned).load(std::memory_order_acquire) ==
               returned_ + 1;
         ++returned_) {
      take_back(ring[returned_ % kSize]);
    }
    const bool ended = rx_ != nullptr ? rx_->ended() : closed_.load();
    if (ended && returned_ == offered_) break;
    gpuwire_burst& entry = ring[offered_ % kSize];
    if (ended || offered_ - returned_ == kSize) {
      std::this_thread::sleep_for(kNap);
    } else if (rx_ != nullptr ? offer_received(entry) : offer_buffers(entry)) {
      // Pairs with the plug-in's acquiring load, and publishes the burst.
      std::atomic_ref(entry.offered).store(++offered_, std::memory_order_release);
    }
  }
  drained_ = !stopping_;
}

}  // namespace gpuwire::detail
