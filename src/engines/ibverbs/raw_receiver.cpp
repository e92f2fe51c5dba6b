#include <numeric>

#include "engines/common/slot_engine.h"
#include "engines/ibverbs/raw_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kLeastSlots = 256;
constexpr std::size_t kMostSlots = 32768;
constexpr std::size_t kChain = 64;

/// In the order that the NIC needs them made.
struct RawQueue {
  RawQueue(const RawLink& link, const NetworkLink::Source& source, std::size_t longest,
           std::size_t count, Diagnostics& diagnostics)
      : slots(link.device, source, longest, count, diagnostics) {}

  ReceiveSlots slots;
  std::optional<CompletionQueue> completions;
  VerbsPtr<ibv_qp> pair;
  bool stamps = false;
};

class RawReceiver final : public SlotEngine {
 public:
  RawReceiver(const RawLink& link, std::shared_ptr<RawQueue> queue, bool counts_drops)
      : SlotEngine(queue->slots.count()),
        link_(link),
        queue_(std::move(queue)),
        counts_drops_(counts_drops),
        earlier_drops_(link.read_drops()) {
    std::vector<std::uint32_t> all(queue_->slots.count());
    std::iota(all.begin(), all.end(), 0);
    post(all);
  }

  Traits traits() const override {
    Traits traits = queue_->slots.traits(queue_->slots.count() / 2);
    if (queue_->stamps) traits.time_source = TimeSource::nic;
    return traits;
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    release();
    for (poll(); views_.empty() && deadline != kAtOnce && Clock::now() < deadline; poll())
      queue_->completions->rest(deadline);
    return {views_, views_.size() < kViewsAtOnce};
  }

  std::uint64_t kernel_drops() override {
    if (!counts_drops_) return 0;
    return drops_.get(
        [&] { return std::max(link_.read_drops(), earlier_drops_) - earlier_drops_; });
  }
  void interrupt() override { drops_.end(); }

 private:
  void poll() {
    ibv_cq_ex* const queue = queue_->completions->extended();
    ibv_poll_cq_attr none{};
    int code = ibv_start_poll(queue, &none);
    ibv_wc_status status = IBV_WC_SUCCESS;
    if (code == 0) {
      while ((status = queue->status) == IBV_WC_SUCCESS) {
        describe(queue);
        if (views_.size() == kViewsAtOnce || (code = ibv_next_poll(queue)) != 0) break;
      }
      ibv_end_poll(queue);
    }
    if (code != 0 && code != ENOENT) refuse_verb(link_.device.on("poll"), code);
    if (status == IBV_WC_SUCCESS) return;
    throw Error(Layer::device,
                fmt::format("interface '{}': the NIC stopped a receive queue: {}", link_.name,
                            verbs().wc_status_str(status)),
                "If its MTU has been raised, start again. Otherwise look at the kernel's log.");
  }

  void describe(ibv_cq_ex* completion) {
    const ReceiveSlots& slots = queue_->slots;
    const auto slot = static_cast<std::uint32_t>(completion->wr_id);
    const std::uint32_t size = ibv_wc_read_byte_len(completion);
    const std::byte* const head = slots.head(slot);
    PacketView& view = views_.emplace_back(
        slots.split() != 0 ? view_of_split(head, slots.split(), slots.body(slot), size)
                           : view_of_frame(head, size, parse_ethernet(head, size)));
    view.buffer = take(slot);
    if (!queue_->stamps) return;
    view.time_ns = static_cast<std::int64_t>(ibv_wc_read_completion_wallclock_ns(completion));
    view.time_source = TimeSource::nic;
  }

  void recycle(std::span<const std::uint32_t> slots) override { post(slots); }

  void post(std::span<const std::uint32_t> slots) {
    while (!slots.empty()) {
      const std::size_t count = std::min(slots.size(), kChain);
      for (std::size_t i = 0; i < count; ++i) {
        chain_[i] = {slots[i], i + 1 < count ? &chain_[i + 1] : nullptr, parts_[i].data(),
                     queue_->slots.describe(slots[i], queue_->slots.longest(), parts_[i])};
      }
      ibv_recv_wr* refused = nullptr;
      if (const int code = ibv_post_recv(queue_->pair.get(), chain_.data(), &refused))
        refuse_verb(link_.device.on("post receive buffers"), code);
      slots = slots.subspan(count);
    }
  }

  const RawLink& link_;
  std::shared_ptr<RawQueue> queue_;
  const bool counts_drops_;
  const std::uint64_t earlier_drops_;
  SlowCounter drops_;
  std::array<ibv_recv_wr, kChain> chain_{};
  std::array<ReceiveSlots::Parts, kChain> parts_{};
};

}  // namespace

std::unique_ptr<RxEngine> make_raw_receiver(const RawLink& link, const NetworkLink::Source& source,
                                            bool stamps, bool is_first, Diagnostics& diagnostics,
                                            std::shared_ptr<ibv_qp>& pair) {
  // A frame that overflows its buffer would stop the queue pair.
  const std::size_t longest = link.mtu + kFrameOverMtu;
  const ibv_device_attr& most = link.device.limits.orig_attr;
  const auto count =
      std::min<std::size_t>(std::clamp(source.buffer_bytes / longest, kLeastSlots, kMostSlots),
                            std::min(most.max_qp_wr, most.max_cqe));
  const auto queue = std::make_shared<RawQueue>(link, source, longest, count, diagnostics);
  try {
    if (stamps) {
      queue->completions.emplace(
          link.device, count,
          IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
    }
  } catch (const Error&) {
    // The stream says that its timestamps are the worker's.
  }
  queue->stamps = queue->completions.has_value();
  if (!queue->stamps) queue->completions.emplace(link.device, count, IBV_WC_EX_WITH_BYTE_LEN);
  queue->pair = link.make_pair({.send_cq = queue->completions->get(),
                                .recv_cq = queue->completions->get(),
                                .cap = {.max_recv_wr = static_cast<std::uint32_t>(count),
                                        .max_recv_sge = queue->slots.split() != 0 ? 2U : 1U}});
  pair = {queue, queue->pair.get()};
  return std::make_unique<RawReceiver>(link, queue, is_first);
}

}  // namespace gpuwire::detail
