#include <cstring>
#include <numeric>

#include "engines/common/slot_engine.h"
#include "engines/ibverbs/raw_link.h"
#include "memory/gpu.h"
#include "memory/supplied_memory.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostRing = 4096;
constexpr std::size_t kChain = 64;

/// In the order that the NIC needs them made.
struct RawQueue {
  RawQueue(const RawLink& link, const NetworkLink::Source& source, std::size_t longest,
           Diagnostics& diagnostics)
      : slots(link.device, source, longest, std::min(kNicRingBytes / longest, kMostRing),
              diagnostics) {}

  ReceiveSlots slots;
  Scatter scatter;
  MemoryKey batches_key;
  std::optional<int> batches_gpu;  ///< Set if they are in device memory.
  std::size_t depth = 0;           ///< The most buffers that are posted.
  std::optional<CompletionQueue> completions;
  std::uint64_t fields = 0;  ///< Of a completion.
  RawTarget target;
};

class RawReceiver final : public SlotEngine {
 public:
  RawReceiver(const RawLink& link, std::shared_ptr<RawQueue> queue, bool counts_drops)
      : SlotEngine(queue->slots.count()),
        link_(link),
        queue_(std::move(queue)),
        slots_(queue_->slots),
        counts_drops_(counts_drops),
        earlier_drops_(link.read_drops()),
        idle_(slots_.count()),
        aimed_at_(queue_->batches_key ? slots_.count() : 0) {
    const GpuScope scope(traits().lending.pinned_for);
    if (queue_->batches_key && (queue_->batches_gpu || slots_.split() != 0)) gathering_.emplace();
    std::iota(idle_.rbegin(), idle_.rend(), 0);
    post();
  }

  Traits traits() const override {
    Traits traits = slots_.traits();
    if (has_field(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK))
      traits.time_source = TimeSource::nic;
    traits.scatter = queue_->scatter;
    return traits;
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint deadline) override {
    release();
    for (poll(); views_.empty() && deadline != kAtOnce && Clock::now() < deadline; poll())
      queue_->completions->rest(deadline);
    return {views_, views_.size() < kViewsAtOnce};
  }

  void scatter_to(SlotTargets& targets) override { targets_ = &targets; }

  void gather(std::size_t index) override {
    PacketView& view = views_[index];
    if (!view.is_scattered) return;
    copy_back(view.buffer - 1, view.packet.size);
    redescribe(view, view_of_slot(view.buffer - 1, view.packet.size));
  }

  std::uint64_t kernel_drops() override {
    if (!counts_drops_) return 0;
    return drops_.get(
        [&] { return std::max(link_.read_drops(), earlier_drops_) - earlier_drops_; });
  }
  void interrupt() override { drops_.end(); }

 private:
  bool has_field(std::uint64_t field) const { return (queue_->fields & field) != 0; }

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

  PacketView view_of_slot(std::uint32_t slot, std::uint32_t size) const {
    const std::byte* const head = slots_.head(slot);
    return slots_.split() != 0 ? view_of_split(head, slots_.split(), slots_.body(slot), size)
                               : view_of_frame(head, size, parse_ethernet(head, size));
  }

  /// The NIC's flag covers only IPv4.
  ChecksumReport checksums_of(ibv_cq_ex* completion, const PacketView& view) const {
    if ((ibv_wc_read_wc_flags(completion) & IBV_WC_IP_CSUM_OK) != 0) return ChecksumReport::good;
    const bool checks =
        (link_.device.limits.orig_attr.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) != 0;
    return checks && view.key.has_ipv4 ? ChecksumReport::not_good : ChecksumReport::unchecked;
  }

  void describe(ibv_cq_ex* completion) {
    const auto slot = static_cast<std::uint32_t>(completion->wr_id);
    const std::uint32_t size = ibv_wc_read_byte_len(completion);
    --posted_;
    std::optional<PacketView> scattered;
    if (targets_ != nullptr && aimed_at_[slot] != nullptr) {
      targets_->note_used(aimed_at_[slot]);
      scattered = view_of_scattered(slots_.head(slot), aimed_at_[slot], size, *targets_);
      if (!scattered) copy_back(slot, size);
    }
    PacketView& view = views_.emplace_back(scattered ? *scattered : view_of_slot(slot, size));
    view.buffer = take(slot);
    verify_checksums(view, checksums_of(completion, view));
    if (has_field(IBV_WC_EX_WITH_FLOW_TAG)) view.nic_tag = ibv_wc_read_flow_tag(completion);
    if (!has_field(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)) return;
    view.time_ns = static_cast<std::int64_t>(ibv_wc_read_completion_wallclock_ns(completion));
    view.time_source = TimeSource::nic;
  }

  /// Puts the bytes that went to a batch where they would have gone without aiming.
  void copy_back(std::uint32_t slot, std::uint32_t size) {
    const std::uint32_t first = targets_->header_bytes;
    const std::uint32_t end = std::clamp(size, first, first + targets_->slot_bytes);
    const std::uint32_t split = slots_.split() != 0 ? std::clamp(slots_.split(), first, end) : end;
    const std::byte* const from = aimed_at_[slot];
    if (!gathering_) {
      std::memcpy(slots_.head(slot) + first, from, end - first);
      return;
    }
    const GpuScope scope(slots_.traits().lending.pinned_for);
    if (split != first)
      cuda::copy(slots_.head(slot) + first, from, split - first, gathering_->get());
    if (end != split)
      cuda::copy(slots_.body(slot), from + (split - first), end - split, gathering_->get());
    gathering_->synchronize();
  }

  void recycle(std::span<const std::uint32_t> slots) override {
    // In order, so that packets which follow one another mostly lie side by side.
    idle_.insert(idle_.end(), slots.rbegin(), slots.rend());
  }

  void replenish() override { post(); }

  /// The header goes to the slot, the samples to the batch, and any more to the slot again.
  int aim(std::uint32_t slot, std::size_t ahead, ReceiveSlots::Parts& parts) {
    const int count = slots_.describe(slot, slots_.longest(), parts);
    if (targets_ == nullptr) return count;
    aimed_at_[slot] = nullptr;
    const std::uint32_t end = targets_->header_bytes + targets_->slot_bytes;
    if (end < slots_.split() || end > slots_.longest()) return count;
    aimed_at_[slot] = targets_->aim(ahead, 1).first;
    if (aimed_at_[slot] == nullptr) return count;
    const ibv_sge last = parts[count - 1];
    const auto rest = static_cast<std::uint32_t>(slots_.longest() - end);
    parts[0].length = targets_->header_bytes;
    parts[1] = {address_of(aimed_at_[slot]), targets_->slot_bytes, queue_->batches_key.lkey()};
    parts[2] = {last.addr + last.length - rest, rest, last.lkey};
    return rest != 0 ? 3 : 2;
  }

  void post() {
    while (const std::size_t count = std::min({idle_.size(), queue_->depth - posted_, kChain})) {
      for (std::size_t i = 0; i < count; ++i, idle_.pop_back()) {
        chain_[i] = {idle_.back(), i + 1 < count ? &chain_[i + 1] : nullptr, parts_[i].data(),
                     aim(idle_.back(), posted_++, parts_[i])};
      }
      const RawTarget& target = queue_->target;
      ibv_recv_wr* refused = nullptr;
      if (const int code = target.pair
                               ? ibv_post_recv(target.pair.get(), chain_.data(), &refused)
                               : ibv_post_wq_recv(target.work_queue.get(), chain_.data(), &refused))
        refuse_verb(link_.device.on("post receive buffers"), code);
    }
  }

  const RawLink& link_;
  std::shared_ptr<RawQueue> queue_;
  const ReceiveSlots& slots_;
  const bool counts_drops_;
  const std::uint64_t earlier_drops_;
  SlowCounter drops_;
  std::vector<std::uint32_t> idle_;  ///< Free, but not posted. The last goes first.
  std::size_t posted_ = 0;
  SlotTargets* targets_ = nullptr;
  std::vector<std::byte*> aimed_at_;  ///< By slot.
  std::optional<GpuStream> gathering_;
  std::array<ibv_recv_wr, kChain> chain_{};
  std::array<ReceiveSlots::Parts, kChain> parts_{};
};

void offer_scatter(const RawLink& link, const ScatterRequest& request, RawQueue& queue,
                   Diagnostics& diagnostics) {
  const ReceiveSlots& slots = queue.slots;
  if (slots.split() != 0 && request.header_bytes > slots.split()) return;
  const std::size_t depth = std::min(queue.depth, depth_for_scatter(slots.longest()));
  const Scatter scatter = allocate_batches(request, depth, 256, diagnostics);
  if (!scatter.batches) return;
  const std::span<std::byte> memory = scatter.batches->memory();
  if (request.placement.kind == MemoryKind::device) queue.batches_gpu = request.placement.affinity;
  queue.batches_key =
      queue.batches_gpu ? MemoryKey::of_gpu(link.device, memory, *queue.batches_gpu, kReceiveAccess)
                        : MemoryKey(link.device, memory, kReceiveAccess);
  if (!queue.batches_key) return;
  queue.scatter = scatter;
  queue.depth = depth;
}

/// With the most of the wanted fields that the NIC has. Without its clock, the stream says that its
/// timestamps are the worker's.
void make_completions(const RawLink& link, bool stamps, RawQueue& queue) {
  const std::uint64_t time = stamps ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK : 0;
  constexpr std::uint64_t kTag = IBV_WC_EX_WITH_FLOW_TAG;
  for (const std::uint64_t fields : {time | kTag, time, kTag}) {
    queue.fields = fields | IBV_WC_EX_WITH_BYTE_LEN;
    Diagnostics().guard([&] { queue.completions.emplace(link.device, queue.depth, queue.fields); });
    if (queue.completions) return;
  }
  queue.completions.emplace(link.device, queue.depth, queue.fields = IBV_WC_EX_WITH_BYTE_LEN);
}

}  // namespace

std::unique_ptr<RxEngine> make_raw_receiver(const RawLink& link, const NetworkLink::Source& source,
                                            bool stamps, bool is_first, Diagnostics& diagnostics,
                                            std::shared_ptr<RawTarget>& target) {
  // A frame that overflows its buffer would stop the queue.
  const auto queue =
      std::make_shared<RawQueue>(link, source, link.mtu + kFrameOverMtu, diagnostics);
  const ibv_device_attr& most = link.device.limits.orig_attr;
  queue->depth =
      std::min<std::size_t>(queue->slots.count(), std::min(most.max_qp_wr, most.max_cqe));
  if (source.scatter) offer_scatter(link, *source.scatter, *queue, diagnostics);
  make_completions(link, stamps, *queue);
  const std::uint32_t parts = queue->batches_key ? 3 : queue->slots.split() != 0 ? 2 : 1;
  queue->target = link.make_target(queue->completions->get(), queue->depth, parts);
  target = {queue, &queue->target};
  return std::make_unique<RawReceiver>(link, queue, is_first);
}

}  // namespace gpuwire::detail
