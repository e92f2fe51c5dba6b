#include <bit>
#include <cstring>
#include <thread>

#include "engines/dpdk/dpdk_link.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

/// A port raises no interrupt, so after this long with no packet the worker naps between polls.
constexpr Duration kEagerFor = 1ms;
constexpr Duration kNap = 50us;

class DpdkReceiver final : public RxEngine {
 public:
  DpdkReceiver(const DpdkLink& link, std::size_t queue, const Traits& traits)
      : link_(link),
        port_(link.port()),
        queue_(queue),
        layout_(link.setup().rx[queue]),
        traits_(traits),
        posted_bodies_(layout_.ring + DpdkPort::kMostAtOnce) {
    views_.reserve(frames_.size());
    to_free_.reserve(frames_.size());
    returned_.reserve(layout_.buffers);
    if (!scatters() || link.spec.source.scatter->placement.kind != MemoryKind::device) return;
    batches_gpu_ = link.spec.source.scatter->placement.affinity;
    const GpuScope scope(batches_gpu_);
    gathering_.emplace();
  }

  Traits traits() const override { return traits_; }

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
    while (scatters() && posted_bodies_ < layout_.ring + DpdkPort::kMostAtOnce &&
           port_.has_spare_body(queue_)) {
      port_.post_body(queue_,
                      targets_ != nullptr ? targets_->aim(posted_bodies_, 1).first : nullptr);
      ++posted_bodies_;
    }
  }

  void scatter_to(SlotTargets& targets) override { targets_ = &targets; }

  void gather(std::size_t index) override {
    if (views_[index].is_scattered) redescribe(views_[index], join(frames_[index]));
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
      for (const DpdkFrame& frame : room.first(count)) add_view(frame);
    }
    return false;
  }

  bool scatters() const { return !layout_.batches.empty(); }

  /// On a queue that scatters, a head has room for the whole frame.
  PacketView join(const DpdkFrame& frame) {
    const std::uint32_t in_body = std::min(frame.size - frame.head_size, layout_.body_bytes);
    std::byte* const after_head = frame.head + frame.head_size;
    if (in_body != 0 && gathering_) {
      const GpuScope scope(batches_gpu_);
      cuda::copy(after_head, frame.body, in_body, gathering_->get());
      gathering_->synchronize();
    } else {
      std::copy_n(frame.body, in_body, after_head);
    }
    const auto size =
        static_cast<std::uint32_t>(std::min<std::size_t>(frame.size, link_.setup().longest));
    std::copy_n(frame.tail, size - frame.head_size - in_body, after_head + in_body);
    return view_of_frame(frame.head, size, parse_ethernet(frame.head, size));
  }

  PacketView describe(const DpdkFrame& frame) {
    if (scatters() && frame.body != nullptr) {
      --posted_bodies_;
      if (targets_ == nullptr) return join(frame);
      targets_->note_used(frame.body);
      const auto scattered = view_of_scattered(frame.head, frame.body, frame.size, *targets_);
      return scattered ? *scattered : join(frame);
    }
    if (traits_.lending.split == 0)
      return view_of_frame(frame.head, frame.head_size,
                           parse_ethernet(frame.head, frame.head_size));
    // One with no body is described as split too, so that it shares the others' copies.
    return view_of_split(frame.head, layout_.split,
                         frame.body != nullptr ? frame.body : layout_.bodies.memory.data(),
                         frame.size);
  }

  void add_view(const DpdkFrame& frame) {
    if (!frame.is_queues_own && traits_.lending.is_for_every_packet) [[unlikely]] {
      throw Error(Layer::device, link_.spec.address + " receives into buffers of its own",
                  "Turn off its driver's zero-copy mode.");
    }
    PacketView& view = views_.emplace_back(describe(frame));
    view.missing = frame.size - view.packet.size;
    view.nic_tag = frame.mark;
    verify_checksums(view, frame.checksums);
    if (frame.is_queues_own) view.buffer = views_.size();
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
  const DpdkPort::Queue& layout_;
  const Traits traits_;
  SlotTargets* targets_ = nullptr;
  std::size_t posted_bodies_;
  std::optional<int> batches_gpu_;
  std::optional<GpuStream> gathering_;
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
                                             const RxEngine::Traits& traits) {
  return std::make_unique<DpdkReceiver>(link, queue, traits);
}

}  // namespace gpuwire::detail
