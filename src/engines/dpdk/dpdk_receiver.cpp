#include <bit>
#include <thread>

#include "engines/dpdk/dpdk_link.h"

namespace gpuwire::detail {
namespace {

/// A port raises no interrupt, so after this long with no packet the worker naps between polls.
constexpr Duration kEagerFor = 1ms;
constexpr Duration kNap = 50us;

class DpdkReceiver final : public RxEngine {
 public:
  DpdkReceiver(const DpdkLink& link, std::size_t queue, const DpdkLink::Split* split)
      : link_(link), port_(link.port()), queue_(queue), split_(split) {
    views_.reserve(frames_.size());
    to_free_.reserve(frames_.size());
    returned_.reserve(link.setup().rx[queue].buffers);
  }

  Traits traits() const override {
    Traits traits{.time_source = link_.setup().stamps ? TimeSource::nic : TimeSource::worker};
    if (split_ != nullptr) {
      traits.lends_gpu = split_->gpu;
    } else {
      // The NIC's ring has up to half of them.
      traits.lending = {port_.memory_of(queue_), std::nullopt,
                        static_cast<std::uint32_t>(link_.setup().rx[queue_].buffers / 3)};
    }
    return traits;
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    release();
    for (;;) {
      // A driver may return fewer than it has, so only an empty poll shows that it is drained.
      bool drained = poll(queue_);
      for (std::size_t other = link_.sources(); queue_ == 0 && other < link_.setup().rx.size();
           ++other)
        drained &= poll(other);
      if (!views_.empty() || deadline == kAtOnce) return {views_, drained};
      const TimePoint now = Clock::now();
      if (now >= deadline) return {views_, drained};
      if (std::exchange(has_heard_, false)) eager_until_ = now + kEagerFor;
      if (now > eager_until_) std::this_thread::sleep_for(std::min<Duration>(kNap, deadline - now));
    }
  }

  void release() override {
    for (const DpdkFrame& frame : std::span(frames_).first(views_.size())) {
      if (frame.buffer != nullptr) to_free_.push_back(frame.buffer);
    }
    views_.clear();
    for (std::vector<void*>* buffers : {&to_free_, &returned_}) {
      if (!buffers->empty()) port_.free(*buffers);
      buffers->clear();
    }
  }

  void keep(std::span<const PacketView> views, std::uintptr_t* loans) override {
    for (const PacketView& view : views)
      *loans++ =
          reinterpret_cast<std::uintptr_t>(std::exchange(frames_[view.buffer - 1].buffer, nullptr));
  }
  void give_back(std::span<const std::uintptr_t> loans) override {
    for (const std::uintptr_t loan : loans) returned_.push_back(std::bit_cast<void*>(loan));
  }

  std::uint64_t kernel_drops() override {
    return queue_ == 0 ? drops_.get([&] { return port_.read_drops(); }) : 0;
  }
  void interrupt() override { drops_.end(); }

 private:
  /// Returns whether the queue has run dry.
  bool poll(std::size_t queue) {
    // Vector drivers deliver in multiples of up to this many.
    constexpr std::size_t kLeastRoom = 32;
    while (frames_.size() - views_.size() >= kLeastRoom) {
      const std::span<DpdkFrame> room = std::span(frames_).subspan(views_.size());
      const std::size_t count = port_.receive(queue, room);
      if (count == 0) return true;
      has_heard_ = true;
      for (const DpdkFrame& frame : room.first(count)) add_view(frame, queue == queue_);
    }
    return false;
  }

  void add_view(const DpdkFrame& frame, bool is_own_queue) {
    const bool is_split = split_ != nullptr && frame.is_queues_own;
    const std::uint32_t size = is_split ? frame.size : frame.head_size;
    // One with no body is described as split too, so that it shares the others' copies.
    PacketView& view = views_.emplace_back(
        is_split ? view_of_split(frame.head, split_->head_bytes,
                                 frame.body != nullptr ? frame.body : split_->bodies.data(), size)
                 : view_of_frame(frame.head, size, parse_ethernet(frame.head, size)));
    view.missing = frame.size - size;
    if (frame.is_queues_own && is_own_queue) view.buffer = views_.size();
    if (!frame.ticks || !link_.setup().stamps) return;
    view.time_ns = static_cast<std::int64_t>(
        link_.ticks_per_ns() == 1
            ? *frame.ticks
            : static_cast<std::uint64_t>(static_cast<double>(*frame.ticks) / link_.ticks_per_ns()));
    view.time_source = TimeSource::nic;
  }

  const DpdkLink& link_;
  DpdkPort& port_;
  const std::size_t queue_;
  const DpdkLink::Split* const split_;
  std::array<DpdkFrame, DpdkPort::kMostAtOnce> frames_;
  std::vector<PacketView> views_;
  std::vector<void*> to_free_;
  std::vector<void*> returned_;
  bool has_heard_ = false;
  TimePoint eager_until_;
  SlowCounter drops_;
};

}  // namespace

std::unique_ptr<RxEngine> make_dpdk_receiver(const DpdkLink& link, std::size_t queue,
                                             const DpdkLink::Split* split) {
  return std::make_unique<DpdkReceiver>(link, queue, split);
}

}  // namespace gpuwire::detail
