#include <cstring>

#include "engines/common/send_progress.h"
#include "engines/ibverbs/raw_link.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kDepth = 1024;
constexpr std::size_t kSendChain = 64;

class RawSender final : public TxEngine {
 public:
  RawSender(const RawLink& link, const NetworkLink::Sink& sink)
      : link_(link),
        limit_(link.mtu),
        keys_(link.device, sink),
        pacing_mbps_(sink.pacing_mbps),
        heads_(std::size_t{kDepth} * kSentFromHost, {}),
        heads_key_(link.device, heads_.as<std::byte>(), MemoryKey::kRelaxed),
        completions_(link.device, kDepth) {
    open();
  }

  Traits traits() const override {
    return {
        .device_header_bytes = keys_.reaches_gpu() ? std::optional(kSentFromHost) : std::nullopt,
        .mac = link_.mac,
        .paces = paces_,
        .completion = Completion::on_reap};
  }

  void use_staging(std::span<std::byte> memory) override { keys_.add_staging(memory); }

  std::size_t send(std::span<const Packet> packets, const Dispatch& dispatch) override {
    packets = limit_.admit(packets, packets.size());
    std::size_t taken = 0;
    while (taken < packets.size()) {
      const std::size_t count = std::min(kSendChain, packets.size() - taken);
      if (progress_.in_flight() + count <= kDepth) {
        post(packets, taken, count, dispatch);
        taken += count;
      } else if (!poll()) {
        if (gives_up(dispatch)) break;
        wait(dispatch);
      }
    }
    return taken;
  }

  Reaped reap(const Dispatch& dispatch, bool waits) override {
    if (!progress_.has_finished() && progress_.in_flight() != 0 && !poll() && waits) wait(dispatch);
    return progress_.take_finished();
  }

  void explain(Diagnostics& diagnostics) override { limit_.explain(link_.name, diagnostics); }

 private:
  void open() {
    pair_ = link_.make_pair({.send_cq = completions_.get(),
                             .recv_cq = completions_.get(),
                             .cap = {.max_send_wr = kDepth, .max_send_sge = 2}});
    const ibv_packet_pacing_caps& able = link_.device.limits.packet_pacing_caps;
    const double kbps = pacing_mbps_ * 1000;
    if (kbps == 0 || ibv_is_qpt_supported(able.supported_qpts, IBV_QPT_RAW_PACKET) == 0 ||
        kbps < able.qp_rate_limit_min || kbps > able.qp_rate_limit_max)
      return;
    ibv_qp_rate_limit_attr rate{.rate_limit = static_cast<std::uint32_t>(kbps)};
    paces_ = ibv_modify_qp_rate_limit(pair_.get(), &rate) == 0;
  }

  void wait(const Dispatch& dispatch) {
    const SendProgress::Step step = progress_.next_step(gives_up(dispatch));
    if (step == SendProgress::Step::rest) completions_.rest(deadline_after(10ms));
    if (step != SendProgress::Step::take_back) return;
    // Only the end of the queue pair takes back what is posted.
    pair_.reset();
    while (poll()) {
    }
    progress_.settle(progress_.posted(), false);
    open();
  }

  /// Only the last of the chain asks for a completion.
  void post(std::span<const Packet> packets, std::size_t first, std::size_t count,
            const Dispatch& dispatch) {
    for (std::size_t i = 0; i < count; ++i) {
      const Packet& packet = packets[first + i];
      const bool is_last = i + 1 == count;
      const std::uint32_t head =
          dispatch.headers != nullptr ? std::min(packet.size, kSentFromHost) : 0;
      ibv_send_wr& request = chain_[i] = {.wr_id = progress_.posted() + i + 1,
                                          .next = is_last ? nullptr : &chain_[i + 1],
                                          .sg_list = parts_[i].data(),
                                          .opcode = IBV_WR_SEND,
                                          .send_flags = is_last ? unsigned{IBV_SEND_SIGNALED} : 0U};
      if (head != 0) {
        // The stream reuses its copy of the headers before the NIC has read them.
        std::byte* const kept = heads_.data() + request.wr_id % kDepth * kSentFromHost;
        std::memcpy(kept, dispatch.headers + (first + i) * dispatch.header_stride, head);
        request.sg_list[request.num_sge++] = {address_of(kept), head, heads_key_.lkey()};
      }
      if (head != packet.size)
        request.sg_list[request.num_sge++] = keys_.describe(packet.data + head, packet.size - head);
    }
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(pair_.get(), chain_.data(), &refused))
      refuse_verb(link_.device.on("post frames"), code);
    progress_.add_posted(count);
  }

  /// Returns whether it found a completion.
  bool poll() {
    std::array<ibv_wc, kDepth / kSendChain> room;
    const std::span<const ibv_wc> found = completions_.poll(room);
    for (const ibv_wc& completion : found) {
      progress_.settle(completion.wr_id, completion.status == IBV_WC_SUCCESS);
      if (completion.status == IBV_WC_SUCCESS || !pair_) continue;
      throw Error(Layer::device,
                  fmt::format("interface '{}': the NIC stopped a send queue: {}", link_.name,
                              verbs().wc_status_str(completion.status)),
                  "Look at the kernel's log.");
    }
    return !found.empty();
  }

  const RawLink& link_;
  FrameLimit limit_;
  SendKeys keys_;
  const double pacing_mbps_;
  bool paces_ = false;
  Buffer heads_;
  MemoryKey heads_key_;
  SendProgress progress_;
  CompletionQueue completions_;
  VerbsPtr<ibv_qp> pair_;
  std::array<ibv_send_wr, kSendChain> chain_{};
  std::array<std::array<ibv_sge, 2>, kSendChain> parts_{};
};

}  // namespace

std::unique_ptr<TxEngine> make_raw_sender(const RawLink& link, const NetworkLink::Sink& sink) {
  return std::make_unique<RawSender>(link, sink);
}

}  // namespace gpuwire::detail
